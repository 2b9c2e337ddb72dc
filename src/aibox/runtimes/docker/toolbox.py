"""The toolbox on Docker: a volume that all namespaces share, and that containers mount read-only.

inside/toolbox_volume.py has its layout. Only a container can read a volume, and that is too slow for every
command. So each namespace also has an empty volume, whose labels say what is installed.
"""

import json
from datetime import datetime
from functools import cached_property

from aibox.config import authorities
from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.runtimes.docker import images
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.images import Images
from aibox.runtimes.toolbox import Contents, changer, guest
from aibox.runtimes.toolbox import current as current

VOLUME = "aibox.toolbox"  # with a dot, which no namespace has
MOUNT: Json = {
    "Type": "volume",
    "Source": VOLUME,
    "Target": inside.TOOLBOX,
    "ReadOnly": True,
    "VolumeOptions": {"NoCopy": True},
}


class Toolbox:
    def __init__(self, engine: Engine, builder: Images, folders: Folders, settings: Settings) -> None:
        self._engine, self._builder, self._folders, self._settings = engine, builder, folders, settings
        self._marker = f"{engine.namespace}-toolbox"
        self._version: str | None = None

    @property
    def guest(self) -> str:
        """Inside a container: the `aibox-guest` of this very aibox, whatever another one installs later."""
        return guest(self.ensure())

    def ensure(self) -> str:
        """Make this aibox the namespace's current version, and return that version's id."""
        self._version = self._version or self.installed()
        if not self._version:
            with self._folders.lock("toolbox"):
                self._version = self.installed() or self._install(self._interpreter())
        return self._version

    def installed(self) -> str | None:
        labels = (self._engine.get(f"/volumes/{self._marker}") or {}).get("Labels") or {}
        version = str(labels.get("aibox.version"))
        valid = labels.get("aibox.volume") == self._volume_identity()
        return version if valid and version.startswith(self._contents.digest) else None

    def renew(self) -> None:
        """Take the interpreter from today's base image, with its security fixes."""
        with self._folders.lock("toolbox"):
            self._version = self._install(self._interpreter(fresh=True))

    def clear(self) -> None:
        """Delete the versions that no namespace has, and that no running program can have started with."""
        api = self._engine.api
        markers = api.volumes(filters={"label": "aibox.role=toolbox"})["Volumes"] or []
        users = api.containers(all=True, filters={"volume": VOLUME})
        found = (self._engine.get(f"/containers/{item['Id']}/json") for item in users)
        starts = (one["State"]["StartedAt"] for one in found if one and one["State"]["Running"])
        self._change(
            self._interpreter(),
            action="clear",
            namespaces=[item["Labels"].get("aibox.namespace") for item in (*markers, *users)],
            running_since=min((datetime.fromisoformat(start).timestamp() for start in starts), default=None),
        )

    def _interpreter(self, *, fresh: bool = False) -> str:
        """The id of the image that holds it."""
        if not fresh and (found := self._builder.id_of(images.interpreter().tag)):
            return found
        trusted = authorities.agreed(self._folders, self._settings.ca_certs)
        source = images.trusting(images.base(self._settings.node_version), trusted)
        return self._builder.derive(images.interpreter(), source, fresh=fresh)

    @cached_property
    def _contents(self) -> Contents:
        return Contents(images.interpreter().tag)

    def _volume_identity(self) -> str:
        """Changes when the volume is deleted and made again."""
        return str((self._engine.get(f"/volumes/{VOLUME}") or {}).get("CreatedAt"))

    def _install(self, image: str) -> str:
        python = image.rpartition(":")[2][:12]
        version = self._contents.version(python)
        self._engine.delete(f"/volumes/{self._marker}", force=1)  # first, in case this is killed half way
        self._change(image, **self._contents.request(self._engine.namespace, python))
        labels = {"aibox.version": version, "aibox.volume": self._volume_identity()}
        marker = {"Name": self._marker, "Labels": self._engine.labels("toolbox") | labels}
        self._engine.post("/volumes/create", marker)
        return version

    def _change(self, image: str, **request: object) -> None:
        program = changer("/python")
        config = self._engine.helper(image, program, [MOUNT | {"ReadOnly": False}])
        code, _, stderr = self._engine.run(config, json.dumps(request).encode())
        if code:
            raise AiboxError(
                f"cannot write aibox's own programs to the volume {VOLUME}",
                "Nothing was run. Check that Docker has disk space left, then try again.",
                log=stderr.decode(errors="replace").strip().rpartition("\n")[2],
            )
