"""The toolbox as a volume that containers mount read-only. inside/toolbox_volume.py has its layout."""

import hashlib
import inspect
import time
from base64 import b64encode

from aibox.core import inside
from aibox.host import launch_cache
from aibox.runtimes import shipped
from aibox.runtimes.inside import toolbox_volume

_TICK_NS = 2 * 10**9  # of the coarsest file systems' clocks


class Contents:
    """This aibox's files. `recipe` names how their interpreter is built."""

    def __init__(self, recipe: str) -> None:
        key = str(shipped.PACKAGE), recipe
        if not (known := launch_cache.recall("toolbox", key)):  # every command that runs a job comes here
            began, sources = time.time_ns() - _TICK_NS, shipped.files().values()
            digest = hashlib.sha256(recipe.encode())
            for place, data in _read().items():
                digest.update(f"{place}\0{len(data)}\0".encode() + data)
            known, inputs = {"digest": digest.hexdigest()[:12]}, {*sources, *(one.parent for one in sources)}
            launch_cache.remember("toolbox", key, known, [*map(str, inputs)], began)
        self.digest: str = known["digest"]

    def version(self, python: str) -> str:
        return f"{self.digest}-{python}"

    def request(self, namespace: str, python: str) -> dict[str, object]:
        """What has `changer` install them, with the interpreter of that id."""
        version, argv = self.version(python), _python(f"{inside.TOOLBOX}/pythons/{python}")
        library = f"{inside.TOOLBOX}/versions/{version}/lib"
        files = _read() | {
            # Real paths, so that a running program keeps its version.
            "bin/aibox-guest": shipped.launcher(*argv, "-I", "-S", library),
            "libexec/python3": shipped.launcher(*argv),
        }
        encoded = {place: b64encode(data).decode() for place, data in files.items()}
        return {
            "action": "install",
            "namespace": namespace,
            "python": python,
            "version": version,
            "files": encoded,
        }


def changer(python: str) -> list[str]:
    """The command that changes the volume, with the interpreter in that folder. It reads a request."""
    return [*_python(python), "-I", "-S", "-c", inspect.getsource(toolbox_volume), inside.TOOLBOX]


def current(namespace: str) -> str:
    """Inside a container: the link to the namespace's version, which an upgrade replaces."""
    return f"{inside.TOOLBOX}/current/{namespace}"


def guest(version: str) -> str:
    return f"{inside.TOOLBOX}/versions/{version}/bin/aibox-guest"


def _read() -> dict[str, bytes]:
    return {place: path.read_bytes() for place, path in shipped.files().items()}


def _python(folder: str) -> list[str]:
    """The command that starts an interpreter with its own libc, and not the image's."""
    return [f"{folder}/bin/loader", "--library-path", f"{folder}/lib", f"{folder}/bin/python3"]
