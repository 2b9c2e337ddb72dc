"""`aibox net`."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, ClassVar

import typer

from aibox.config import change, lineage, load, model
from aibox.config.load import Config
from aibox.config.model import INHERITED
from aibox.config.toml_reader import read_text
from aibox.console.options import Json, context_of
from aibox.console.output import Item, Report, short
from aibox.console.terminal import in_red
from aibox.context import Context
from aibox.core import host_rules
from aibox.core.errors import AiboxError, UsageError
from aibox.core.host_rules import PRESETS, Rule
from aibox.core.text import one_line, size
from aibox.host.paths import resolved
from aibox.network import firewall, gateway, planning
from aibox.network.inside.messages import FAILURES, LogEntry, Reason
from aibox.network.planning import users_registries

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="See and change what a sandbox reaches, of private networks or under the allowlist.",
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

    Without --follow, it also shows the private addresses that were tried. With it,
    --json prints one object on a line for each request.
    """
    context = context_of(cli)
    entries: Iterable[LogEntry] = gateway.log(context, follow=follow)
    if not follow and (refused := firewall.log(context.runtime, context.sandbox)):
        entries = sorted([*entries, *refused], key=lambda logged: logged.time)
    items = (_item(context, logged) for logged in entries)
    if json and not follow:
        LogReport(requests=list(items)).print()
        return
    item = None
    for item in items:
        print(LogReport(requests=[item]).json() if json else _line(item), flush=follow)
    if item is None and any(found.sandbox == context.sandbox for found in context.runtime.find()):
        context.ui.say("Nothing is logged for this sandbox. Only what goes through the gateway is.")
    elif item is None:
        context.ui.say(f"There is no sandbox {context.sandbox.name}. `aibox status` lists them.")


@app.command()
def allow(cli: typer.Context, names: Hosts) -> None:
    """Let this project's sandboxes reach a host, at once and from now on."""
    context = context_of(cli)
    _confirm(context, "Allowed", entries := _allow(context, names))
    if local := [entry for entry in entries if entry not in PRESETS and planning.is_local(entry)]:
        context.ui.warn(
            "a sandbox's localhost is its own. To reach this machine's: "
            f"aibox config set --project host_ports {Rule.parse(local[0]).port or 'PORT'}"
        )


@app.command()
def deny(cli: typer.Context, names: Hosts) -> None:
    """Refuse a host, whatever else allows it. Open connections through the gateway are cut."""
    context = context_of(cli)
    _confirm(context, "Denied", _deny(context, names))


def _confirm(context: Context, verb: str, entries: list[str]) -> None:
    context.ui.say(f"{verb} {', '.join(entries)} for {short(context.project.path)}.")
    if context.settings.net == "internet":
        names = [entry for entry in entries if entry in PRESETS or isinstance(Rule.parse(entry).host, str)]
        if verb == "Denied" and names:
            context.ui.warn("public hosts are refused by name only under `--net allowlist`.")
        elif wide := [name for name in names if name.startswith("*.")]:
            context.ui.warn(f"{wide[0]} counts only under `--net allowlist`. Here, name a host or a range.")
    elif context.settings.net != "allowlist":
        context.ui.say(
            "The lists count only in runs with `--net internet` or `--net allowlist`. "
            "To make the latter this project's default: aibox config set --project net allowlist"
        )


def _item(context: Context, logged: LogEntry) -> RequestItem:
    fields = asdict(logged)
    fields["time"], reason = datetime.fromtimestamp(logged.time, UTC), fields.pop("refused")
    return RequestItem(**fields, sandbox=context.sandbox.name, allowed=not reason, reason=reason)


def _line(item: RequestItem) -> str:
    moved = f"{size(item.sent_bytes)} out, {size(item.received_bytes)} in"
    detail = {
        None: f"failed: {FAILURES.get(item.error, item.error)}" if item.error else moved,
        "unlisted": "not on the allowlist",
        "denied": "denied",
        "private": f"leads to a private address{f', {item.address}' if item.address else ''}",
    }[item.reason]
    verdict = "allowed" if item.allowed else in_red("refused", sys.stdout)
    request = one_line(f"{item.method:7} {item.host}:{item.port}")
    return f"{item.time.astimezone():%Y-%m-%d %H:%M:%S}  {verdict}  {request:44}  {detail}"


def _allow(context: Context, hosts: Sequence[str]) -> list[str]:
    entries = checked(hosts)
    with context.folders.lock("hosts"):
        config = _reread(context)
        own = _own(context, config, "deny_hosts")
        elsewhere = _denied_elsewhere(context, config)
        still_denied = {entry: "this project's table" for entry in own if entry not in entries} | elsewhere
        for entry in entries:
            if wider := next((denied for denied in still_denied if _covers(denied, entry)), None):
                raise AiboxError(
                    f"{entry} stays refused while {wider} is in deny_hosts, in {still_denied[wider]}",
                    "Nothing was changed. Take that out with `aibox config edit`, then try again.",
                )
        # Adding comes first: an entry in both lists is denied, so a kill in between leaves nothing open.
        # A copy of the inherited list would keep a host that is later taken out there.
        allowed = _own(context, config, "allow_hosts") or [INHERITED] * bool(config.saved.get("allow_hosts"))
        _save(context, "allow_hosts", allowed, [*allowed, *entries])
        _save(context, "deny_hosts", own, [entry for entry in own if entry not in entries])
        _amend(context, allow=entries)
    return entries


def _deny(context: Context, hosts: Sequence[str]) -> list[str]:
    entries = checked(hosts)
    with context.folders.lock("hosts"):
        config = _reread(context)
        denied, allowed = _own(context, config, "deny_hosts"), _own(context, config, "allow_hosts")
        _save(context, "deny_hosts", denied, [*denied, *entries])
        _save(context, "allow_hosts", allowed, [entry for entry in allowed if entry not in entries])
        _amend(context, deny=entries)
    return entries


def checked(hosts: Iterable[str]) -> list[str]:
    entries = []
    for host in hosts:
        try:
            entries.append(host_rules.new_entry(host))
        except ValueError as error:
            presets = f"The presets are {', '.join(PRESETS)}."
            raise UsageError(f"{host!r} {error}", f"Nothing was changed. {presets}") from error
    return list(dict.fromkeys(entries))


def _covers(wider: str, entry: str) -> bool:
    rules = map(Rule.parse, planning.default_registries(wider) if wider in PRESETS else [wider])
    return wider == entry or (entry not in PRESETS and any(rule.covers(Rule.parse(entry)) for rule in rules))


def _reread(context: Context) -> Config:
    """The config as it is now that we hold the lock."""
    context.require_project()
    return load.load(context.folders, context.project.path, context.options)


def _own(context: Context, config: Config, key: str) -> list[str]:
    """A list as the project's own table has it."""
    own = [table for name, table in config.tables.items() if resolved(name) == context.project.path]
    written: list[str] = next((table[key] for table in reversed(own) if key in table), [])
    return [*model.checked({key: written})[key]]


def _denied_elsewhere(context: Context, config: Config) -> dict[str, str]:
    """The entries that the project's own table cannot take back, and where each stands."""
    file = context.folders.config_file
    tables = {f"the top of {file}": load.parse(read_text(file), file)[0]} | {
        f'[projects."{name}"]': table
        for name, table in config.tables.items()
        if config.lineage.includes(resolved(name))
    }
    return {
        host_rules.entry(it): place for place, table in tables.items() for it in table.get("deny_hosts", ())
    }


def _save(context: Context, key: str, old: list[str], new: list[str]) -> None:
    if (new := list(dict.fromkeys(new))) != old:
        change.set_value(context.folders, key, new, context.project.path)


def _amend(context: Context, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
    try:
        if not (sidecars := context.runtime.sidecars):
            return
        found = [item.sandbox for item in context.runtime.find() if item.running]
    except AiboxError as error:
        context.ui.warn(f"saved, but no running sandbox was told: {error.message}")
        return
    for sandbox in found:
        # A denial holds for the project's subfolders and worktrees too.
        if sandbox.project != context.project and not (
            deny and lineage.trace(context.folders, sandbox.project.path).includes(context.project.path)
        ):
            continue
        with context.folders.changing(sandbox):
            firewall.amend(context.runtime, sandbox, allow, deny)
            gateway.amend(sidecars, sandbox, allow, deny, users_registries(context, context.settings.env))
