"""Companions that see that the gateway and firewall are up, and name their refusals. On the warm path."""

import os
import time
from binascii import crc32
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aibox.core.arguments import Options
from aibox.core.errors import Gone
from aibox.host.terminal import tell
from aibox.runtimes import entry
from aibox.runtimes.entry import Run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from aibox.runtimes.protocol import RunningSidecar

# Hosts: those of each preset, the agents' `telemetry_hosts`, and each agent's `startup_hosts`.
Known = tuple[dict[str, tuple[str, ...]], tuple[str, ...], dict[str, tuple[str, ...]]]

_LOOK_EVERY_S = 3
STARTUP_S = 20  # for so long, what an agent fetches by itself is not taken for the work's
_REJECTED = (
    "{} refused a request that went through aibox's gateway. If the key or login works outside aibox, "
    "hand it to the sandbox itself:\n  aibox config set inject_keys false"
)
# In the name of each variable that may name a server which the firewall lets through.
_PLACES = "BASE_URL API_BASE PROXY INDEX REGISTR MIRROR REPOURL GOSUMDB GOENV CARGO_HOME".split()  # noqa: SIM905


def places_named(options: Options) -> int:
    """A check of the launch cache: of the servers that variables name. Passwords are left out."""
    settings = [*(f"{name}={value}" for name, value in os.environ.items()), *options.env]
    named = (it for it in settings if any(word in it.partition("=")[0].upper() for word in _PLACES))
    return crc32(ascii(sorted(it.rpartition("@")[2] for it in named)).encode())


def is_served(_: Options, port: int) -> bool:
    """A check of the launch cache."""
    from aibox.host import network

    return network.is_served(port)


@contextmanager
def firewalled(run: Run, address: tuple[str, ...], sandbox: str) -> Iterator[None]:
    keeper, began = entry.sidecar(address), time.time()
    if not keeper.running():
        raise Gone("the firewall has stopped", "Nothing was run, and the network stays shut. Run it again.")
    await_answer = _ask_at_end(run, keeper, lambda: _question(sandbox, "seconds", began))
    with _kept_up(run, keeper):
        yield
    if (answer := await_answer()) and (refused := _parsed(answer)):
        from aibox.network import advice

        tell(advice.by_firewall([(host, port) for host, port, _ in refused], run.options.directory))


@contextmanager
def watched(run: Run, address: tuple[str, ...], sandbox: str, hinted: str, known: Known) -> Iterator[None]:
    """`hinted` is a file that exists once the user has been told how to go without the gateway."""
    gateway, began = entry.sidecar(address), time.time()
    if not gateway.running():
        raise Gone("the gateway has stopped", "Nothing was run. Run it again.")
    await_answer = _ask_at_end(run, gateway, lambda: _question(sandbox, "news", began))
    with _kept_up(run, gateway):
        yield
    if (answer := await_answer()) is None:
        tell("warning: the gateway stopped while the program ran. The next run starts a new one.")
    elif news := _parsed(answer):
        from aibox.network import advice
        from aibox.network.inside.messages import LogEntry

        presets, telemetry, at_start = known
        own = at_start.get(run.argv[0], ()) if run.argv else ()
        logged = (LogEntry(**fields) for fields in news.get("refused", ()))
        refused = (it for it in logged if it.host not in own or it.time > began + STARTUP_S)
        if words := advice.by_gateway(refused, run.options.directory, presets, telemetry):
            tell(words)
        if "rejected_by" in news and not os.path.exists(hinted):
            tell(_REJECTED.format(news["rejected_by"]))
            with suppress(OSError):
                open(hinted, "w").close()


@contextmanager
def _kept_up(run: Run, sidecar: "RunningSidecar") -> Iterator[None]:
    from threading import Thread

    running = True

    def keep_up() -> None:
        time.sleep(_LOOK_EVERY_S)
        while running:
            sidecar.revive()
            time.sleep(_LOOK_EVERY_S)

    run.on_start.append(Thread(target=keep_up, daemon=True).start)
    try:
        yield
    finally:
        running = False


def _ask_at_end(
    run: Run, sidecar: "RunningSidecar", question: Callable[[], bytes]
) -> Callable[[], bytes | None]:
    """In a thread, while the other companions end. Returns what waits for the answer."""
    from threading import Thread  # the program is loading by now

    answers: list[bytes | None] = []
    thread = Thread(target=lambda: answers.append(sidecar.ask(question())), daemon=True)
    run.on_end.append(thread.start)

    def await_answer() -> bytes | None:
        thread.join()
        return answers[0] if answers else None

    return await_answer


def _question(sandbox: str, key: str, began: float) -> bytes:
    """JSON, whose import is a fifth of a warm run on bubblewrap. A sandbox's id needs no escapes."""
    return f'{{"sandbox": "{sandbox}", "{key}": {time.time() - began:f}}}'.encode()


def _parsed(answer: bytes) -> "Any":
    if answer in (b"[]", b"{}", b'""'):
        return None
    import json

    return json.loads(answer)
