"""The kits' steps of a launch: one before the sandbox is built, and one once it runs."""

from aibox.agents import install
from aibox.app.kits import choosing, memory
from aibox.context import Context
from aibox.core.errors import Declined
from aibox.core.kit import Kit
from aibox.core.plan import Plan
from aibox.core.text import one_line
from aibox.guest import services
from aibox.host.launch_cache import LaunchCache
from aibox.runtimes import entry


def approve(context: Context, plan: Plan) -> None:
    """A kit can widen a sandbox, so one that a sandbox could have written needs the user's word."""
    for kit in plan.image.kits:
        if not kit.exposed or (before := memory.approved(context, kit)) == kit.digests:
            continue
        grants = f"It {'; '.join(kit.grants) or 'adds nothing'}."
        if before is None and kit.reference in choosing.named(context):
            context.ui.say(f"Applying the kit {kit.reference}. {grants}")
        else:
            _ask(context, f"The kit {kit.reference} {_news(kit, before)}. {grants} Apply it?")
        memory.approve(context, kit)


def finish(context: Context, plan: Plan, ticket: LaunchCache) -> None:
    """Only now are the kits remembered, so that one which fails to build does not block the next run."""
    memory.remember(context, plan.sandbox, choosing.own(context))
    for name in dict.fromkeys(name for kit in plan.image.kits for name in kit.agents):
        ticket.agents |= install.provide(context, ticket.entrance, name)
    if wanted := [name for kit in plan.image.kits for name in kit.services]:
        ticket.env[services.VARIABLE] = " ".join(ticket.env)
        # Any program would wait for them, but this one shows why.
        with context.ui.step(f"Starting {', '.join(wanted)}"):
            said = entry.call(ticket.entrance, ["true"], ticket.env)[2]
        for line in said.decode(errors="replace").splitlines():
            context.ui.say(line)


def _news(kit: Kit, before: dict[str, str] | None) -> str:
    if before is None:
        return "has files outside aibox's config folder, where a sandbox may write"
    changed = sorted({name for name, _ in before.items() ^ kit.digests.items()})
    shown = ", ".join(map(one_line, changed[:8])) + ", ..." * (len(changed) > 8)
    return f"has changed since you agreed to it ({shown})"


def _ask(context: Context, question: str) -> None:
    try:
        context.ui.confirm(question)
    except Declined as declined:
        hint = (
            "Nothing was run. Read the kit, then agree in a terminal, or with `aibox create --yes` and the "
            "same options. To go on without it: --kit none"
        )
        raise Declined(declined.message, hint) from declined
