"""Run a program in a sandbox that is ready. The warm path comes this way, so nothing slow is imported."""

import os
import sys
from collections.abc import Callable, Sequence

from aibox.core.arguments import Options
from aibox.core.calls import Call

# The name of a runtime, then whatever its `enter` module needs. Plain strings, so that it can be cached.
Entrance = tuple[str, ...]
Streams = tuple[int, int, int]
# From each read of the user's terminal, what the program gets. Then the same for the program's output.
Filters = tuple[Callable[[bytes], bytes], Callable[[bytes], bytes]]
UNFILTERED: Filters = (bytes, bytes)
# What answers one type of request on the channel, and how many a minute may have. The call takes the Run
# first and the request's fields last. It runs in a thread, which may have signals blocked.
Handler = tuple[Call, int]
# The host's steps while a program loads. It changes nothing before their end, nor if one raises.
Gate = Sequence[Callable[[], object]]

START_FOLDER = "AIBOX_START_FOLDER"  # aibox-enter goes there

_last_typed = bytearray()

TYPE_CHECKING = False  # on the warm path, where `typing` is too slow to import
if TYPE_CHECKING:
    from aibox.runtimes.protocol import Live, RunningSidecar


class Run:
    """One use of a sandbox, as its companions see it. They may change it until the program starts."""

    def __init__(
        self, project: str, entrance: Entrance, options: Options, argv: list[str], env: dict[str, str]
    ) -> None:
        self.project, self.entrance, self.options = project, entrance, options
        self.argv, self.env = argv, env  # empty if aibox uses the sandbox itself, as `cp` does
        self.program_id = ""  # of a detached program, once it runs
        self.gate: list[Callable[[], object]] = []
        self.on_start: list[Callable[[], object]] = []  # called once the program runs: no thread comes sooner
        self.on_end: list[Callable[[], object]] = []  # called before any companion ends
        self.handlers: dict[str, Handler] = {}  # by the type of request. With none, the run has no channel
        self.afterwards: dict[str, Callable[[], None]] = {}  # what handlers leave until the terminal is free


def run(
    entrance: Entrance,
    argv: list[str],
    env: dict[str, str],
    streams: Streams | None = None,
    started: Callable[[], None] = lambda: None,
    filters: Filters = UNFILTERED,
    gate: Gate = (),
) -> int:
    """Run a program in the project folder, and return its exit code. Raises Gone if it cannot be started.

    Without `streams` it is the user's program: it gets their terminal and signals, and ends with this
    process. `started` is called once it runs, and from then on this process may have threads. What comes from
    a terminal or goes to one passes `filters`. With `streams` it is a command of aibox's own, which any
    thread may run.
    """
    module, (typed, shown) = f"aibox.runtimes.{entrance[0]}.enter", filters
    __import__(module)

    def noted(keys: bytes) -> bytes:
        _last_typed[:] = keys[-1:]
        return typed(keys)

    code: int = sys.modules[module].run(entrance[1:], argv, env, streams, started, (noted, shown), gate)
    return code


def last_key_was_ctrl_c() -> bool:
    """While a program has the terminal, that key raises a signal only in the sandbox."""
    return _last_typed == b"\x03"


def call(
    entrance: Entrance, argv: list[str], env: dict[str, str] | None = None, feed: bytes = b""
) -> tuple[int, bytes, bytes]:
    """Run a command of aibox's own, and return its exit code, stdout and stderr. Trust none of them."""
    from tempfile import TemporaryFile

    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        os.pwrite(stdin.fileno(), feed, 0)
        code = run(entrance, argv, env or {}, (stdin.fileno(), stdout.fileno(), stderr.fileno()))
        stdout.seek(0)
        stderr.seek(0)
        return code, stdout.read(), stderr.read()


def sidecar(address: tuple[str, ...]) -> "RunningSidecar":
    """The sidecar that had this `address`. It may have ended since."""
    module = f"aibox.runtimes.{address[0]}.sidecar_client"
    __import__(module)
    client: RunningSidecar = sys.modules[module].SidecarClient(*address[1:])
    return client


def live(entrance: Entrance) -> "Live":
    """The sandbox behind an entrance, for a process that has no runtime. It may have ended since."""
    module = f"aibox.runtimes.{entrance[0]}.live"
    __import__(module)
    sandbox: Live = sys.modules[module].LiveSandbox(*entrance[1:])
    return sandbox


class Watchdog:
    """A forked process that calls `hang_up` when the block or this process ends, unless it was cancelled."""

    def __init__(self, hang_up: Callable[[], None], *, keep_stdout: bool = False) -> None:
        watched, self._held = os.pipe()
        if os.fork():
            os.close(watched)
            return
        try:
            os.setsid()
            # Whoever reads our output, or waits for our locks, must not wait for this process.
            os.dup2(watched, 0)
            os.closerange(2 if keep_stdout else 1, 256)
            if not os.read(0, 1):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                hang_up()
        finally:
            os._exit(0)

    def cancel(self) -> None:
        try:
            os.write(self._held, b".")
        except BrokenPipeError:
            return

    def __enter__(self) -> "Watchdog":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._held)
