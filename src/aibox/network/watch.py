"""A companion that sees that the gateway is up, and names what it refused during a run. On the warm path."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from aibox.core.errors import Gone
from aibox.host.terminal import tell
from aibox.runtimes import entry
from aibox.runtimes.entry import Run

TYPE_CHECKING = False  # `dataclasses` is too slow to import
if TYPE_CHECKING:
    from aibox.network.inside.messages import LogEntry

MOST_NAMED = 10


@contextmanager
def watched(run: Run, address: tuple[str, ...]) -> Iterator[None]:
    gateway = entry.sidecar(address)
    # One that was restarted counts as stopped too, since it has lost its rules and keys.
    if (before := gateway.ask(b"")) is None:
        raise Gone("the gateway has stopped", "Nothing was run, and the network stays shut. Run it again.")
    yield
    advice = ""
    if (after := gateway.ask(b"%d" % json.loads(before)["count"])) is None:
        advice = "warning: the gateway stopped while the program ran. The next run starts a new one."
    elif refused := json.loads(after)["refused"]:
        from aibox.network.inside.messages import LogEntry

        advice = refusals((LogEntry(**fields) for fields in refused), run.options.directory)
    if advice:
        tell(advice)


def refusals(refused: "Iterable[LogEntry]", directory: str | None = None) -> str:
    """Name the refused hosts, but for those that the user has denied, and so knows of."""
    import shlex

    from aibox.core.text import harmless

    needs: dict[str, str] = {}  # the entry that would let it through, by what was refused
    for logged in refused:
        with suppress(ValueError):  # a sandbox chose this name, and the user may paste it into a shell
            name = _entry(logged.host, logged.port)
            if logged.refused == "unlisted":
                needs[name] = name
            elif logged.address:
                address = _entry(logged.address, logged.port)
                needs[f"{name} (at the private address {logged.address})"] = address
    if not needs:
        return ""
    named = list(needs)[:MOST_NAMED]
    more = f" and {len(needs) - len(named)} more (see `aibox net log`)" * (len(needs) > len(named))
    command = ["aibox", *(["-C", directory] if directory else []), "net", "allow"]
    command += dict.fromkeys(needs[name] for name in named)
    return harmless(
        f"The allowlist refused {', '.join(named)}{more}. To allow what you trust:\n  {shlex.join(command)}"
    )


def _entry(host: str, port: int) -> str:
    from aibox.core.host_rules import Rule, is_bare

    rule = str(Rule.of(host, port))
    return f"{rule}:{port}" if is_bare(rule) else rule
