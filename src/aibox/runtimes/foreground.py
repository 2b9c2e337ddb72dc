"""Run a program in a container so that it feels like a child of the user's shell. On the warm path."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from select import select

from aibox.core import inside
from aibox.core.arguments import AGENT_NAMES
from aibox.core.errors import AiboxError
from aibox.host import terminal
from aibox.runtimes import stdin
from aibox.runtimes.entry import Filters, Gate, Watchdog

TYPE_CHECKING = False  # `typing` is too slow to import
if TYPE_CHECKING:
    from aibox.runtimes.protocol import Exec, ExecTarget

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_CTRL_Z = b"\x1a"


def run(
    target: "ExecTarget",
    argv: list[str],
    env: dict[str, str],
    started: Callable[[], None],
    filters: Filters,
    gate: Gate = (),
) -> int:
    name = os.urandom(6).hex()
    env = env | {"AIBOX_RUN": name}
    tty, at, reading = terminal.is_ours(), argv.index(inside.ENTER) + 1, f"{inside.RUN}/{name}.reading"
    # An agent in a pipeline needs that stdin too: given a pipe, it waits for more of its prompt.
    as_job = os.isatty(0) and not tty and (not terminal.in_foreground() or argv[at] in AGENT_NAMES)
    if as_job:
        argv = [*argv[:at], inside.GUEST, "background.job", reading, *argv[at:]]
    source: AbstractContextManager[int] = nullcontext(0)
    # Agents and aibox's own programs read it all, and an agent loads before its gate opens.
    if stdin.can_sample() and not (argv[at] in AGENT_NAMES or argv[at].startswith(inside.BIN)):
        env["AIBOX_STDIN"], source = name, stdin.as_read(lambda: _count_read(target, name))
    elif not tty and stdin.is_pipelines_terminal():
        source = stdin.in_lines(filters[0])
    # A terminal has one stream for both outputs, so `2>file` needs a way of its own.
    if tty and not os.isatty(2):
        env["AIBOX_STDERR"] = f"{inside.RUN}/{name}.stderr"
    # With none they travel apart, which would mix up the order of their lines in one file.
    elif not tty and os.fstat(1).st_ino and os.path.sameopenfile(1, 2):
        env["AIBOX_STDERR"] = "stdout"
    if size := terminal.size() if tty else None:
        env["AIBOX_SIZE"] = "rows {} cols {}".format(*size)
    program = target.program(argv, env, size)

    saved = terminal.SavedMode()
    signalled: set[int] = set()

    def forward(number: int, _: object) -> None:
        signalled.add(number)
        _send(target, name, signal.Signals(number))

    def resuming(keys: bytes) -> bytes:
        """At Ctrl-Z a program such as `top` stops itself, and inside no shell is there for `fg`."""
        if keys == _CTRL_Z:
            from threading import Timer

            (timer := Timer(terminal.POLL_S, _send, (target, name, signal.SIGCONT))).daemon = True
            timer.start()
        return filters[0](keys)

    def hang_up() -> None:
        saved.rescue()
        _send(target, name, signal.SIGHUP)

    with Watchdog(hang_up, keep_stdout=bool(saved)) as watchdog:
        program.start()
        try:
            for step in gate:
                step()
        except BaseException:
            program.abandon()
            watchdog.cancel()
            raise
        program.await_announcement()
        for forwarded in _FORWARDED:
            signal.signal(forwarded, forward)
        started()
        try:
            if tty:
                signal.signal(signal.SIGWINCH, lambda *_: program.resize(*terminal.size()))
                if terminal.size() != size:  # while it waited at the gate
                    program.resize(*terminal.size())
                with terminal.RawMode():
                    _carry_with_terminal(program, target, env.get("AIBOX_STDERR"), (resuming, filters[1]))
            else:
                if as_job:
                    from threading import Thread

                    Thread(target=_stop_on_read, args=(target, reading, signalled), daemon=True).start()
                with _woken_by_signals(), source as stream:
                    program.carry(stream, 1, 2, filters)
        except BrokenPipeError:
            _send(target, name, signal.SIGPIPE)
            return 141
        code = program.wait()
        saved.restore(code)
        watchdog.cancel()
    return code


@contextmanager
def _woken_by_signals() -> Iterator[None]:
    """After a stop any thread may get a signal, but its handler runs only once the main one wakes."""
    if terminal.find() is None and not stdin.can_sample():  # such a run is spared `threading`
        yield
        return
    from threading import Thread, get_ident

    (caught, catching), main = os.pipe(), get_ident()

    def wake() -> None:
        while number := os.read(caught, 1):
            if number[0] != signal.SIGURG:
                signal.pthread_kill(main, signal.SIGURG)
        os.close(caught)

    os.set_blocking(catching, False)
    signal.signal(signal.SIGURG, lambda *_: None)
    before = signal.set_wakeup_fd(catching)
    Thread(target=wake, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        os.close(catching)


def _carry_with_terminal(
    program: "Exec", target: "ExecTarget", stderr_pipe: str | None, filters: Filters
) -> None:
    if stderr_pipe is None:
        program.carry(0, 1, 2, filters)
        return
    from threading import Thread

    reader = target.as_root([f"{inside.BIN}/aibox-drain", stderr_pipe])
    reader.start()
    thread = Thread(target=reader.carry, args=(None, 2, 2), daemon=True)
    thread.start()
    program.carry(0, 1, 2, filters)
    thread.join(2)  # a child in the background may keep the pipe open


def _count_read(target: "ExecTarget", name: str) -> int | None:
    """How much the program read of the sample of its stdin. None if that cannot be told."""
    from tempfile import TemporaryFile

    with suppress(AiboxError, OSError, ValueError), TemporaryFile() as said:
        reader = target.as_root([inside.GUEST, "stdin.report", name])
        reader.start()
        reader.carry(None, said.fileno(), said.fileno())
        return max(int(os.pread(said.fileno(), 16, 0)), 0)
    return None


def _stop_on_read(target: "ExecTarget", pipe: str, signalled: set[int]) -> None:
    """Stop as a local job does once it reads, until `fg`. After `kill %1` it must go on, to end."""
    told, telling = os.pipe()
    try:
        with open(os.devnull, "wb") as nowhere:
            while not select([told], [], [], 0)[0]:  # it gives up on a program that is slow to start
                reader = target.as_root([f"{inside.BIN}/aibox-drain", pipe])
                reader.start()
                reader.carry(None, telling, nowhere.fileno())
    except (AiboxError, OSError):
        return  # the sandbox has stopped
    if os.read(told, 1) == b"r":
        while not (terminal.in_foreground() or signalled):
            os.kill(0, signal.SIGTTIN)
            for _ in range(4):  # in steps, since one passes while stopped
                time.sleep(terminal.POLL_S)


def _send(target: "ExecTarget", name: str, sent: signal.Signals) -> None:
    try:
        # By name, since macOS numbers them differently.
        sender = target.as_root([f"{inside.BIN}/aibox-signal", name, sent.name.removeprefix("SIG")])
        sender.start()
        with open(os.devnull, "wb") as nowhere:
            sender.carry(None, nowhere.fileno(), nowhere.fileno())
    except (AiboxError, OSError):
        return  # the sandbox has stopped, and the program with it
