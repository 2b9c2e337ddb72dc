"""`aibox net`."""

import json
import sys
from datetime import datetime
from typing import Annotated, ClassVar

import typer

from aibox.app.net import hosts
from aibox.console.options import Json, context_of
from aibox.console.output import Item, Report, short
from aibox.console.terminal import in_red
from aibox.context import Context
from aibox.core.egress import PRESETS
from aibox.core.errors import Unsupported
from aibox.core.text import one_line, size
from aibox.guest.gateway.messages import Crossing, Reason, in_words

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="See and change what a sandbox reaches under `--net allowlist`. `aibox plan` shows the lists.",
)

Hosts = Annotated[
    list[str],
    typer.Argument(
        metavar="HOST...",
        help=f"A name, *.example.com, host:port, an address or range, or a preset: {', '.join(PRESETS)}.",
        autocompletion=lambda: [*PRESETS],
    ),
]


class RequestItem(Item):
    time: datetime
    sandbox: str
    allowed: bool
    reason: Reason | None
    method: str
    host: str
    port: int
    address: str | None
    error: str | None
    sent_bytes: int
    received_bytes: int


class LogReport(Report):
    command: ClassVar[str] = "net log"
    requests: list[RequestItem]


@app.command()
def log(
    cli: typer.Context,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C.")] = False,
    json: Json = False,
) -> None:
    """Show what this sandbox's gateway allowed and refused. A tunnel shows once it has closed.

    With --follow, --json prints one object on a line for each request.
    """
    context = context_of(cli)
    if not (gateway := context.runtime.gateway(context.sandbox)):
        raise Unsupported(
            f"the {context.runtime.name} runtime has no gateway, and so no `net log`",
            "Use `--runtime docker`.",
        )
    items = (_item(context, crossing) for crossing in gateway.log(follow=follow))
    if json and not follow:
        LogReport(requests=list(items)).print()
        return
    item = None
    for item in items:
        print(_json_line(item) if json else _line(item), flush=follow)
    if item is None and any(found.sandbox == context.sandbox for found in context.runtime.find()):
        context.ui.say("Nothing is logged for this sandbox. Only `--net allowlist` keeps a log.")
    elif item is None:
        context.ui.say(f"There is no sandbox {context.sandbox.name}. `aibox status` lists them.")


@app.command()
def allow(cli: typer.Context, names: Hosts) -> None:
    """Let this project's sandboxes reach a host, at once and from now on."""
    context = context_of(cli)
    _confirm(context, "Allowed", hosts.allow(context, names))


@app.command()
def deny(cli: typer.Context, names: Hosts) -> None:
    """Refuse a host, whatever else allows it. Open connections through the gateway are cut."""
    context = context_of(cli)
    _confirm(context, "Denied", hosts.deny(context, names))


def _confirm(context: Context, verb: str, entries: list[str]) -> None:
    context.ui.say(f"{verb} {', '.join(entries)} for {short(context.project.path)}.")
    if not context.runtime.gateway(context.sandbox):
        context.ui.warn(f"the {context.runtime.name} runtime has no allowlist: that counts only on Docker.")
    elif context.settings.net != "allowlist":
        context.ui.say(
            "The lists count only in runs with `--net allowlist`. "
            "To make that this project's default: aibox config set --project net allowlist"
        )


def _item(context: Context, crossing: Crossing) -> RequestItem:
    return RequestItem(
        **vars(crossing),
        sandbox=context.sandbox.name,
        allowed=not crossing.refused,
        reason=crossing.refused,
    )


def _json_line(item: RequestItem) -> str:
    return json.dumps({"schema": 1, "requests": [item.model_dump(mode="json")]})


def _line(item: RequestItem) -> str:
    moved = f"{size(item.sent_bytes)} out, {size(item.received_bytes)} in"
    detail = {
        None: f"failed: {in_words(item.error)}" if item.error else moved,
        "unlisted": "not on the allowlist",
        "denied": "denied",
        "private": f"leads to a private address{f', {item.address}' if item.address else ''}",
    }[item.reason]
    verdict = "allowed" if item.allowed else in_red("refused", sys.stdout)
    request = one_line(f"{item.method:7} {item.host}:{item.port}")
    return f"{item.time.astimezone():%Y-%m-%d %H:%M:%S}  {verdict}  {request:44}  {detail}"
