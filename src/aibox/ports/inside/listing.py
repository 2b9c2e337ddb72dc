"""Print the open ports as JSON, each with the command line of the program that holds it.

usage: aibox-guest ports.listing [--all]

Without `--all`, only the ports of programs that this user can see count: the network may be the host's.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from aibox.core import inside
from aibox.ports.inside import sockets
from aibox.ports.inside.sockets import Listener


def main(args: list[str]) -> int:
    listeners = sockets.listeners()
    commands = holders(listeners)
    if "--all" in args:
        for uid in {one.uid for one in listeners if str(one.port) not in commands} - {os.getuid()}:
            commands = _seen_by(uid) | commands
        commands = {str(one.port): "" for one in listeners} | commands
    json.dump(commands, sys.stdout)
    return 0


def holders(listeners: list[Listener]) -> dict[str, str]:
    """Of several processes with one socket, the first is the server, and the rest are its workers."""
    ports = {f"socket:[{one.inode}]": str(one.port) for one in listeners}
    commands: dict[str, str] = {}
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):  # it has ended, or is another user's
            for port in {ports[file] for file in _open_files(pid) if file in ports}:
                words = Path(f"/proc/{pid}/cmdline").read_bytes()[:1000]
                commands.setdefault(port, words.replace(b"\0", b" ").decode(errors="replace"))
    return commands


def _open_files(pid: int) -> list[str]:
    files = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            files.append(os.readlink(descriptor))
    return files


def _seen_by(uid: int) -> dict[str, str]:
    """In a container, even root sees the open files of its own processes alone."""
    argv = ["sudo", "-n", "-u", f"#{uid}", inside.GUEST, "ports.listing"]
    try:
        return dict(json.loads(subprocess.run(argv, capture_output=True, timeout=5).stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return {}
