"""The host's view of a sandbox's processes, from /proc. On the warm path, so it imports little."""

import os


class Process:
    """Raises OSError if there is no such process, or if it has ended and only waits to be collected."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        fields = self.read("stat").rpartition(b") ")[2].split()
        if not fields or fields[0] in b"ZX":
            raise ProcessLookupError(pid)
        self.group, self.session, self.started = int(fields[2]), int(fields[3]), int(fields[19])

    @property
    def birth(self) -> str:
        """Tells it from every other process that has had its pid, or will."""
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
            return f"{boot.read().decode().strip()}/{self.started}"

    def read(self, name: str) -> bytes:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return file.read()

    def holds(self, device: int) -> bool:
        """Whether it has this device open."""
        try:
            return any(file.stat().st_rdev == device for file in list(os.scandir(f"/proc/{self.pid}/fd")))
        except OSError:
            return False

    def signal(self, number: int) -> None:
        try:
            os.kill(self.pid, number)
        except ProcessLookupError:
            return


def namespace(pid: int, kind: str) -> int:
    return os.stat(f"/proc/{pid}/ns/{kind}").st_ino


def within(kind: str, wanted: int) -> list[Process]:
    """The live processes in a namespace, oldest first."""
    found = []
    for name in os.listdir("/proc"):
        try:
            if name.isdigit() and namespace(int(name), kind) == wanted:
                found.append(Process(int(name)))
        except OSError:
            continue  # another user's, or it has just ended
    return sorted(found, key=lambda process: (process.started, process.pid))
