"""Start the engine at the first connection to its socket, and end it once it is idle.

usage: docker.listen UID GID, as root. The rest runs as that user, with the listening socket as its stdin.
Nothing here may run or follow what the sandbox or its containers can write: it is outside their namespaces.
"""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from select import select
from typing import NoReturn

from aibox.core import inside, processes
from aibox.environment.inside.engine import places

IDLE_S = 60  # with no container and no client
_LOOK_S = 1
_TRIES = 4
_STOP_S = 25  # for the containers to end, and their files to be given back
_CHILD, _CHILD_S = "/proc/self/exe --net=", 3  # the half of rootlesskit that is in the namespaces
_SANDBOX_GONE_S = 10  # its relay may be starting
_RELAY = ":0001 00000000:0000 0A "  # in /proc/net/tcp

# Python would hold ten times as much memory while it waits.
_WAIT = "vec($socket, 0, 1) = 1; select($socket, undef, undef, undef); exec @ARGV"
_ROOTLESSKIT = (
    "/usr/bin/rootlesskit",  # Ubuntu's AppArmor lets a program at this path make user namespaces
    *("--net=slirp4netns", "--mtu=65520", f"--cidr={places.OUTER_NETWORK}", "--port-driver=builtin"),
    *("--copy-up=/etc", "--copy-up=/run", "--propagation=rslave", "--pidns"),
    f"--state-dir={places.STATE}/rootlesskit",
)
_SETTINGS = {
    "kernel/apparmor_restrict_unprivileged_userns": (
        "1",
        "AppArmor restricts user namespaces. On the engine's machine, load Ubuntu's profile for rootlesskit: "
        "sudo apt install apparmor && sudo apparmor_parser -r /etc/apparmor.d/rootlesskit",
    ),
    "kernel/unprivileged_userns_clone": (
        "0",
        "User namespaces are off. On the engine's machine: sudo sysctl kernel.unprivileged_userns_clone=1",
    ),
    "user/max_user_namespaces": (
        "0",
        "User namespaces are off. On the engine's machine: sudo sysctl user.max_user_namespaces=15000",
    ),
}


def listen(args: list[str]) -> NoReturn:
    uid, gid = map(int, args)
    first = inside.NESTED_ROOT + 1
    Path("/etc/passwd").write_text(f"engine:*:{uid}:{gid}::{places.STATE}:/bin/sh\n")
    for name in ("subuid", "subgid"):
        Path("/etc", name).write_text(f"engine:{first}:{inside.NESTED_IDS - 1}\n")
    os.makedirs("/dev/net", exist_ok=True)
    os.mknod("/dev/net/tun", stat.S_IFCHR, os.makedev(10, 200))
    os.chmod("/dev/net/tun", 0o666)
    os.chmod("/tmp", 0o1777)  # it may be a new slice
    _own(places.STATE, uid, gid)
    _own(places.DATA, uid, gid)

    for path in (places.SOCKET, places.LOG):
        path.unlink(missing_ok=True)
    log = os.open(places.LOG, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o644)
    listener, usual = socket.socket(socket.AF_UNIX), os.umask(0o111)
    listener.bind(str(places.SOCKET))
    listener.listen(1024)
    os.umask(usual)
    os.write(2, b"listening\n")
    for source, number in ((listener.fileno(), 0), (log, 1), (log, 2)):
        os.dup2(source, number)

    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    # After a crash, the containers' files in the project are yet to be given back.
    _sleep(wake=any(places.BINDS.glob("*")))


def wake(_: list[str]) -> int:
    os.ftruncate(1, 0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        again, failures = False, 0
        # The host takes a sidecar with no child for asleep, which it is not between two starts.
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
            while failures < _TRIES and _run(again):  # the watcher may have killed it, even as it started
                again, failures = again or places.READY.exists(), 0 if places.READY.exists() else failures + 1
                time.sleep(0.2)
        if not places.READY.exists():
            _refuse_clients(failure(os.pread(1, 1 << 20, 0).decode(errors="replace"), Path("/proc/sys")))
        _sleep()
    return 0


def failure(log: str, settings: Path) -> str:
    """Why the engine did not start, and on a second line what to do."""
    cause = log.strip().rpartition("\n")[2]
    fix = f"Its log is {places.LOG}. Outside the sandbox, `aibox doctor` looks for the cause."
    for name, (forbidding, remedy) in _SETTINGS.items():
        with suppress(OSError):
            if "rootlesskit" in cause and (settings / name).read_text().strip() == forbidding:
                fix = remedy
    return f"the sandbox's Docker engine did not start: {cause}\n{fix}"


def _own(folder: Path, uid: int, gid: int) -> None:
    with suppress(FileExistsError):
        folder.mkdir()
    if (was := folder.lstat()).st_uid != uid:  # new, or from another user's backup
        for change in ((f"--from=:{was.st_gid}", f":{gid}"), (f"--from={was.st_uid}", str(uid))):
            subprocess.run(["chown", "-hR", *change, folder], check=True)


def _sleep(*, wake: bool = False) -> NoReturn:
    argv = [os.environ[places.GUEST], "docker.wake"]
    argv = argv if wake else ["/usr/bin/perl", "-e", _WAIT, *argv]
    os.execv(argv[0], argv)


def _run(again: bool) -> bool:
    """Returns whether the engine ended by itself. Raises KeyboardInterrupt if the sidecar is to end."""
    places.READY.unlink(missing_ok=True)
    shutil.rmtree(places.STATE / "rootlesskit", ignore_errors=True)
    argv = [*_ROOTLESSKIT, os.environ[places.GUEST], "docker.daemon", *["--resume"] * again]
    with subprocess.Popen(argv) as engine:
        began = used = seen = time.monotonic()
        try:
            while time.monotonic() - used < IDLE_S:
                with suppress(subprocess.TimeoutExpired):
                    engine.wait(_LOOK_S)
                    return True
                now = time.monotonic()
                if now - began > _CHILD_S and not any(_CHILD in one for one in _commands().values()):
                    engine.kill()  # it waits for ever for a child that was killed as it started
                used = now if _is_in_use() else used
                seen = now if _RELAY in Path("/proc/net/tcp").read_text() else seen
                if now - seen > _SANDBOX_GONE_S:  # it was stopped past aibox
                    raise KeyboardInterrupt
        finally:
            _signal_daemon()
            with suppress(subprocess.TimeoutExpired):
                engine.wait(_STOP_S)
            engine.kill()
    return False


def _commands() -> dict[int, str]:
    found = {}
    for pid in processes.pids():
        with suppress(OSError):  # it has just ended
            found[pid] = processes.Process(pid).command_line()
    return found


def _is_in_use() -> bool:
    if Path("/proc/net/unix").read_text(errors="replace").count(str(places.SOCKET)) > 1:
        return True
    return any("containerd-shim" in command for command in _commands().values())


def _signal_daemon() -> None:
    """Past rootlesskit, which would end at once, and take the containers with it."""
    for pid, command in _commands().items():
        if " docker.daemon" in command and "/loader " in command:
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM)


def _refuse_clients(message: str) -> None:
    """As the engine would, so that each client shows the message."""
    body = json.dumps({"message": message})
    head = f"HTTP/1.1 500 Failed\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    with socket.socket(fileno=os.dup(0)) as listener:
        while select([listener], [], [], 2)[0]:
            with suppress(OSError), listener.accept()[0] as client:
                client.settimeout(1)
                client.recv(1 << 16)
                client.sendall(f"{head}\r\nConnection: close\r\n\r\n{body}".encode())
