"""Find out, by trying, whether an engine sees this machine's files.

Its address does not tell. A VM shares some folders, a local socket may lead to another machine, and that
machine may well have a folder of the same name.
"""

import os
import socket
import stat
import struct
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aibox.core import mounts as mount_table
from aibox.core.errors import AiboxError
from aibox.core.plan import Mount, Plan
from aibox.runtimes.docker import container, wire
from aibox.runtimes.docker.container import mount_spec
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.store.client import Reach, Store, Wiring
from aibox.store.inside.projects import SEEN, Prepared, prepare, prepare_if_seen

_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid
# Others, such as NFS and FUSE, may refuse root what they grant the user.
_LOCAL = (b"ext4", b"xfs", b"btrfs", b"zfs", b"f2fs", b"tmpfs", b"overlay")


@dataclass(frozen=True)
class FileSharing:
    engine: Engine
    image: str
    links: Path  # as for the sandbox's own container

    def prepare(self, plan: Plan, store: Store, uid: int, gid: int) -> Prepared:
        """Prepare the store for a plan whose folders the engine sees. Usually one helper does both."""
        request = (*plan.for_store, uid, gid)
        paths = tuple(mount.source for mount in _of_host(plan))
        if not paths or _has_our_mounts(self.engine, paths):
            return store.call(prepare, *request)
        if not self.engine.endpoint.machine.remote:
            changed = [os.stat(path).st_ctime_ns for path in paths]
            with suppress(AiboxError):  # `require` finds out why
                if done := store.stream(Wiring(reach=Reach(seen=paths)), prepare_if_seen, changed, *request):
                    return done
        self.require(plan)
        return store.call(prepare, *request)

    def require(self, plan: Plan) -> None:
        if not (mounts := _of_host(plan)):
            return
        seen = self._look(plan, mounts, [""] * len(mounts))
        # No copy has its original's time of last change. But a machine that was cloned from this one may.
        doubtful = [
            (mount, times)
            for mount, times in zip(mounts, seen, strict=True)
            if self.engine.endpoint.machine.remote or times[0] != _times(mount.source)[0]
        ]
        for mount, times in doubtful:
            if not self._is_same(plan, mount, modified=times[1]):
                raise self._blind(plan, f"has something else at {mount.source}")

    def _is_same(self, plan: Plan, mount: Mount, modified: str) -> bool:
        """A folder that the sandbox could write in anyway gets a marker, for a moment."""
        if stat.S_ISSOCK(os.stat(mount.source).st_mode):
            return not self.engine.endpoint.machine.remote
        if mount.mode == "rw" and os.path.isdir(mount.source) and os.access(mount.source, os.W_OK):
            with tempfile.NamedTemporaryFile(prefix=".aibox-", dir=mount.source) as marker:
                return bool(self._look(plan, [mount], [f"/{os.path.basename(marker.name)}"]))
        return modified == _times(mount.source)[1]

    def _look(self, plan: Plan, mounts: list[Mount], inner: list[str]) -> list[list[str]]:
        """The times of a path below each mount, as a container sees them. Missing ones are left out."""
        binds = [Mount(mount.source, f"{SEEN}/{at}", "ro") for at, mount in enumerate(mounts)]
        stat_times = ["stat", "--format=%.9Z %Y", *(f"{SEEN}/{at}{path}" for at, path in enumerate(inner))]
        config = self.engine.helper(
            self.image, stat_times, [mount_spec(bind, "", self.links) for bind in binds]
        )
        try:
            code, stdout, _ = self.engine.run(config)
        except EngineError as error:
            if "mount" not in error.reason.lower():
                raise
            named = (mount.source for mount in mounts if mount.source in error.reason)
            source = max(named, key=len, default=mounts[0].source)
            raise self._blind(plan, f"cannot mount {source}", error.reason) from error
        if code and not any(inner):
            raise self._blind(plan, f"cannot read {mounts[0].source}")
        return [line.split() for line in stdout.decode().splitlines()]

    def _blind(self, plan: Plan, problem: str, log: str = "") -> AiboxError:
        machine = self.engine.endpoint.machine
        if plan.sandbox.workspace:
            way = "Leave it out of `mounts` and `share` for this engine."
        else:
            way = "Send it a copy of the project with --workspace NAME or --copy."
        if not machine.remote:
            way += " If the engine runs in a VM on this machine, add the folder to its file sharing."
        return AiboxError(f"the engine at {machine.address} {problem}", f"Nothing was run. {way}", log=log)


def _has_our_mounts(engine: Engine, paths: tuple[str, ...]) -> bool:
    """On Linux, the kernel tells which process answers on a socket, and what is mounted where it runs."""
    if sys.platform != "linux" or engine.endpoint.machine.remote:
        return False
    with suppress(OSError, ValueError), wire.dial(engine.endpoint.socket, "") as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        connection.settimeout(wire.SLOW_S)
        connection.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
        _, [(_, _, sender)], _, _ = connection.recvmsg(4096, socket.CMSG_SPACE(_CREDENTIALS.size))
        process = Path(f"/proc/{_CREDENTIALS.unpack(sender)[0]}")
        if (process / "comm").read_bytes() != b"dockerd\n":  # it passes the request on, maybe to a VM
            return False
        ours, theirs = mount_table.current(), mount_table.parse((process / "mountinfo").read_bytes())
        places = [Path(os.path.realpath(path)) for path in paths]
        return [*map(str, places)] == [*paths] and all(
            point in ours and ours[point] == theirs.get(point) and ours[point].file_system in _LOCAL
            for point in {*ours, *theirs}
            if any(place.is_relative_to(point) or point.is_relative_to(place) for place in places)
        )
    return False


def _of_host(plan: Plan) -> list[Mount]:
    bound = (mount for mount in plan.mounts if not mount.stored and mount.mode != "hidden")
    return [mount for mount in bound if os.path.exists(mount.source) and not container.is_forwarded(mount)]


def _times(path: str) -> list[str]:
    info = os.stat(path)
    return ["{}.{:09}".format(*divmod(info.st_ctime_ns, 10**9)), str(info.st_mtime_ns // 10**9)]
