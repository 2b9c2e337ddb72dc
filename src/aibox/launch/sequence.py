"""The one sequence of a launch, from a launch cache to the program's exit code. On the warm path."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from aibox.access import secrets
from aibox.core import calls, inside, variables
from aibox.core.arguments import Invocation
from aibox.core.calls import Call
from aibox.host import terminal
from aibox.host.launch_cache import LaunchCache
from aibox.runtimes import entry
from aibox.runtimes.entry import Run

_CHANNEL_DELAY_S = 0.1  # it costs an exec, which a program that ends at once is spared
_CHANNEL_CLOSE_S = 1  # the longest that a run waits for its channel to end
_SCRIPT_DELAY_S = 1  # a script's program seldom asks for anything, so a brief one is spared threads too
_MOST_SCRIPT_DELAY_S = 10


def launch(cache: LaunchCache, invocation: Invocation, start_folder: str) -> int:
    """Raises Gone if the program was not started. The caller holds the sandbox's `using` lock."""
    options = invocation.options
    planned = cache.env | secrets.fetch(cache.fetched)
    env = variables.for_run(planned, cache.prefixes, dict(os.environ), options)
    if start_folder != cache.project:
        env[entry.START_FOLDER] = start_folder
    run = Run(cache.project, cache.entrance, options, invocation.argv(cache.env["SHELL"]), env)
    run.handlers |= cache.handlers
    if (is_agent := run.argv[0] in cache.agents) and inside.CHECKPOINTS in env:
        env[inside.CHECKPOINTS] = inside.CHECKPOINT_TAKEN
    is_script = not (options.detach or os.isatty(0) or is_agent)
    began = time.monotonic()

    with accompanied(run, cache.companions), _channel(run) as open_channel, ExitStack() as alarm:

        def begin_threads(*_: object) -> None:
            for call in (open_channel, *run.on_start):
                call()

        def started() -> None:
            if not is_script:
                begin_threads()
                return
            signal.signal(signal.SIGALRM, begin_threads)
            # Where entering is slow, so is the program's own start, and the channel would cost as much again.
            signal.alarm(min(_SCRIPT_DELAY_S + int(time.monotonic() - began), _MOST_SCRIPT_DELAY_S))
            alarm.callback(signal.alarm, 0)

        if not options.detach:
            code = entry.run(run.entrance, run.argv, run.env, None, started, _filters(run), run.gate)
            alarm.close()
            for step in list(run.afterwards.values()):
                step()
            return code
        from aibox.detached import start

        for call in run.gate:
            call()
        return start.detached(run, started=started)


def _filters(run: Run) -> entry.Filters:
    """They load at the gate, when the host would only be waiting."""
    if terminal.find() is None:
        return entry.UNFILTERED
    loaded: list[Callable[[bytes], bytes]] = []

    def load() -> None:
        from aibox.desktop import keys

        mark = f"{inside.CHANNEL}={run.env[inside.CHANNEL]}"
        loaded.extend(keys.of_run(run.entrance, run.project, run.options, mark))

    run.gate.append(load)
    return lambda typed: loaded[0](typed), lambda shown: loaded[1](shown)


@contextmanager
def accompanied(run: Run, companions: Iterable[Call]) -> Iterator[None]:
    """Keep the companions going for as long as the block runs."""
    with ExitStack() as stack:
        for companion in companions:
            stack.enter_context(calls.make(companion, run))
        yield
        for call in run.on_end:
            call()


@contextmanager
def deferred(run: Run, companion: Call) -> Iterator[None]:
    """A companion that imports and enters another at the gate, when the host would only be waiting."""
    with ExitStack() as stack:
        run.gate.append(lambda: stack.enter_context(calls.make(companion, run)))
        yield


@contextmanager
def notice(_: Run, line: str) -> Iterator[None]:
    """A companion that only says a line first."""
    terminal.tell(line)
    yield


@contextmanager
def _channel(run: Run) -> Iterator[Callable[[], None]]:
    """Gives what opens the channel. It is closed before the watcher looks, which would see a program."""
    timer = over = None

    def connect() -> None:
        from aibox.launch import channel

        channel.connect(run, over)

    def open_soon() -> None:
        nonlocal timer, over
        if run.handlers:
            from threading import Event, Timer

            timer, over = Timer(_CHANNEL_DELAY_S, connect), Event()
            timer.daemon = True
            timer.start()

    if run.handlers:
        run.env[inside.CHANNEL] = f"{inside.RUN}/{os.urandom(6).hex()}.channel"
    try:
        yield open_soon
    finally:
        if timer and over:
            timer.cancel()
            over.set()
            if timer.is_alive():
                timer.join(_CHANNEL_CLOSE_S)
