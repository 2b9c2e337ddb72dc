"""Start one run's `bwrap` in a sandbox's namespaces. On the warm path, so it imports little."""

import fcntl
import os
import signal
from collections.abc import Callable
from contextlib import suppress

from aibox.core import debug, inside
from aibox.core.errors import Gone
from aibox.core.processes import Process

AS_IS = "--preserve-credentials"
NS_GET_USERNS = 0xB701


class Target:
    """A bwrap entrance, taken apart. `init` is a pid, and `seccomp` a filter in hex.

    `nsenter` is empty, unless runs are to join the init's network.
    """

    def __init__(self, bwrap: str, nsenter: str, init: str, birth: str, seccomp: str, *options: str) -> None:
        self.bwrap, self.nsenter, self.init, self.birth = bwrap, nsenter, int(init), birth
        self.seccomp, self.options = bytes.fromhex(seccomp), options


class Run:
    """`pid` is that of `bwrap`, which waits outside. `program` and its mount namespace are inside."""

    def __init__(
        self,
        target: Target,
        argv: list[str],
        env: dict[str, str],
        streams: tuple[int, int, int],
        *,
        own_session: bool,
        lead: Callable[[Callable[[], int]], int] | None = None,
        gate: int | None = None,
    ) -> None:
        """`lead` starts `bwrap` from another process, whose id it returns, and which then stands for it.

        `gate` is the pipe on which the program waits for the host's word.
        """
        reports, reporting = os.pipe()
        self._reports = open(reports, "rb")  # noqa: SIM115
        # No command line shows the options, and no variable (LD_PRELOAD, say) acts on `bwrap` itself.
        options_in, options_out = os.pipe()
        handed = {"--json-status-fd": reporting, "--args": options_in}
        joined: dict[str, int] = {}  # for nsenter, as `handed` is for bubblewrap
        try:
            with open(options_out, "wb", buffering=0) as pipe:
                handed["--seccomp"] = piped(target.seccomp)
                _open_namespaces(target, handed, joined)
                places = [f"{option}=/proc/{os.getpid()}/fd/{file}" for option, file in joined.items()]
                files = dict(enumerate(streams)) | {file: file for file in handed.values()}
                if gate is not None:
                    number = min({*range(3, 10)} - {*files})  # dash can name no higher one
                    files[number], env = gate, env | {inside.GATE: str(number)}
                argv = [target.bwrap, "--args", str(options_in), "--", *argv]
                if places:
                    argv = [target.nsenter, *places, AS_IS, *argv]

                def spawn() -> int:
                    return _spawn(argv, files, own_group=own_session or bool(lead))

                self.pid = lead(spawn) if lead else spawn()
                os.close(handed.pop("--args"))

                options = [*target.options, *(word for pair in handed.items() for word in map(str, pair))]
                options += ["--new-session"] * own_session
                for name, value in env.items():
                    options += ["--setenv", name, value]
                os.close(handed.pop("--json-status-fd"))
                unsent = os.fsencode("\0".join(options) + "\0")
                with suppress(BrokenPipeError):  # it has failed, and `outcome` says so
                    while unsent:
                        unsent = unsent[pipe.write(unsent) :]
            with debug.Timed("bwrap: start a program"):
                first = self._reports.readline()
        except BaseException:
            self._reports.close()
            raise
        finally:
            for file in (*handed.values(), *joined.values()):
                os.close(file)
        self.program, self.mounts = _number(first, b"child-pid"), _number(first, b"mnt-namespace")

    def outcome(self, status: int) -> int:
        """The program's exit code, given the wait status of `bwrap`."""
        with self._reports:
            os.set_blocking(self._reports.fileno(), False)
            ran = b"exit-code" in (self._reports.read() or b"")
        if os.WIFSIGNALED(status):
            return 128 + os.WTERMSIG(status)
        if not ran:
            raise Gone(
                "bubblewrap could not set up the sandbox",
                "Nothing was run. `aibox doctor` looks for the cause.",
            )
        return os.WEXITSTATUS(status)


def is_alive(pid: int, birth: str) -> bool:
    try:
        return Process(pid).birth == birth
    except OSError:
        return False


def still_runs(_: object, pid: str, birth: str) -> bool:
    """As a check of the launch cache."""
    return is_alive(int(pid), birth)


def piped(data: bytes) -> int:
    """A file to read `data` from. It must be small enough for a pipe to hold."""
    outlet, inlet = os.pipe()
    os.write(inlet, data)
    os.close(inlet)
    return outlet


def _spawn(argv: list[str], files: dict[int, int], *, own_group: bool) -> int:
    return os.posix_spawn(
        argv[0],
        argv,
        {},
        file_actions=_only(files),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        **({"setpgroup": 0} if own_group else {}),  # type: ignore[arg-type]
    )


def _open_namespaces(target: Target, handed: dict[str, int], joined: dict[str, int]) -> None:
    try:
        for kind in ("user", "pid"):
            handed[f"--{kind}ns"] = os.open(f"/proc/{target.init}/ns/{kind}", os.O_RDONLY)
        if target.nsenter:
            joined["--net"] = os.open(f"/proc/{target.init}/ns/net", os.O_RDONLY)
            joined["--user"] = fcntl.ioctl(joined["--net"], NS_GET_USERNS)
        # Checked last, so that these cannot be the namespaces of another process that got the init's pid.
        if Process(target.init).birth != target.birth:
            raise ProcessLookupError
    except OSError as error:
        raise Gone("the sandbox is not running", "Run the command again.") from error


def _only(files: dict[int, int]) -> list[tuple[int, ...]]:
    """Give each number its file, and close all others: a folder that the shell left open is a way out."""
    others = {int(name) for name in os.listdir("/proc/self/fd")} - {*files}
    return [
        *((os.POSIX_SPAWN_DUP2, file, number) for number, file in files.items()),
        *((os.POSIX_SPAWN_CLOSE, file) for file in others),
    ]


def _number(report: bytes, key: bytes) -> int:
    """From a flat JSON object, without the import. 0 if `bwrap` failed before it had one."""
    value = report.partition(b'"%b":' % key)[2].replace(b",", b" ").split()
    return int(value[0]) if value else 0
