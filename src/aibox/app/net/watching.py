"""Stay by the gateway while a program runs, and tell the user afterwards what it saw."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from aibox.app.net import capture
from aibox.context import Context
from aibox.core.egress import is_bare
from aibox.core.host_rules import Rule
from aibox.core.plan import Plan
from aibox.guest.gateway.messages import Crossing

MOST_NAMED = 10


@contextmanager
def watched(context: Context, plan: Plan) -> Iterator[None]:
    """Surround a program in a sandbox that is ready."""
    egress, directory = plan.egress, context.options.capture
    if egress.inject_keys and not any(route.keys for route in egress.routes):
        context.ui.warn(
            "inject_keys is on, but no API key is set. A subscription login does live in the sandbox."
        )
    gateway = context.runtime.gateway(plan.sandbox)
    if not (gateway and (directory or plan.net == "allowlist") and gateway.running()):
        yield
        return

    project, agents = plan.sandbox.project.path, egress.captured
    with (
        capture.into(directory, project, agents) if directory else nullcontext() as captured,
        gateway.watch(list(agents), captured.take if captured else None) as seen,
    ):
        yield
    if captured:
        context.ui.say(captured.summary())
    if advice := refusals(seen.refused, context.options.directory):
        context.ui.say(advice)
    if seen.cut_short:
        context.ui.warn("the gateway stopped while the program ran. The next run starts a new one.")


def refusals(refused: Iterable[Crossing], directory: str | None = None) -> str:
    """Name the refused hosts, but for those that the user has denied, and so knows of."""
    needs: dict[str, str] = {}  # the entry that would let it through, by what was refused
    for crossing in refused:
        with suppress(ValueError):  # a sandbox chose this name, and the user may paste it into a shell
            name = _entry(crossing.host, crossing.port)
            if crossing.refused == "unlisted":
                needs[name] = name
            elif crossing.address:
                address = _entry(crossing.address, crossing.port)
                needs[f"{name} (at the private address {crossing.address})"] = address
    if not needs:
        return ""
    named = list(needs)[:MOST_NAMED]
    more = f" and {len(needs) - len(named)} more (see `aibox net log`)" * (len(needs) > len(named))
    command = ["aibox", *(["-C", directory] if directory else []), "net", "allow"]
    command += dict.fromkeys(needs[name] for name in named)
    return (
        f"The allowlist refused {', '.join(named)}{more}. To allow what you trust:\n  {shlex.join(command)}"
    )


def _entry(host: str, port: int) -> str:
    entry = str(Rule.of(host, port))
    return f"{entry}:{port}" if is_bare(entry) else entry
