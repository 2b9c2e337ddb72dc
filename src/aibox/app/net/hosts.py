"""`net allow` and `net deny`: change a project's lists, in its config and in its running gateways."""

from collections.abc import Iterable, Sequence

from aibox.app.net.planning import users_registries
from aibox.config import change, lineage, load
from aibox.config.load import Config
from aibox.config.toml_reader import read_text
from aibox.context import Context
from aibox.core import egress
from aibox.core.errors import AiboxError, UsageError
from aibox.core.host_rules import Rule
from aibox.host import registries
from aibox.host.paths import resolved


def allow(context: Context, hosts: Sequence[str]) -> list[str]:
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
        allowed = [*map(egress.entry, config.saved.get("allow_hosts", ()))]
        _save(context, "allow_hosts", allowed, [*allowed, *entries])
        _save(context, "deny_hosts", own, [entry for entry in own if entry not in entries])
        _amend(context, allow=entries)
    return entries


def deny(context: Context, hosts: Sequence[str]) -> list[str]:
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
            entries.append(egress.new_entry(host))
        except ValueError as error:
            presets = f"The presets are {', '.join(egress.PRESETS)}."
            raise UsageError(f"{host!r} {error}", f"Nothing was changed. {presets}") from error
    return list(dict.fromkeys(entries))


def _covers(wider: str, entry: str) -> bool:
    rules = map(Rule.parse, registries.built_in(wider) if wider in egress.PRESETS else [wider])
    return wider == entry or (
        entry not in egress.PRESETS and any(rule.covers(Rule.parse(entry)) for rule in rules)
    )


def _reread(context: Context) -> Config:
    """The config as it is now that we hold the lock."""
    context.require_project()
    return load.load(context.folders, context.project.path, context.options)


def _own(context: Context, config: Config, key: str) -> list[str]:
    """A list as the project's own table has it."""
    own = [table for name, table in config.tables.items() if resolved(name) == context.project.path]
    return [*map(egress.entry, next((table[key] for table in reversed(own) if key in table), []))]


def _denied_elsewhere(context: Context, config: Config) -> dict[str, str]:
    """The entries that the project's own table cannot take back, and where each stands."""
    file = context.folders.config_file
    tables = {f"the top of {file}": load.parse(read_text(file), file)[0]} | {
        f'[projects."{name}"]': table
        for name, table in config.tables.items()
        if config.lineage.includes(resolved(name))
    }
    return {egress.entry(it): place for place, table in tables.items() for it in table.get("deny_hosts", ())}


def _save(context: Context, key: str, old: list[str], new: list[str]) -> None:
    if (new := list(dict.fromkeys(new))) != old:
        change.put(context.folders, key, new, context.project.path)


def _amend(context: Context, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
    try:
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
            if (gateway := context.runtime.gateway(sandbox)) and gateway.running():
                gateway.amend(allow, deny, users_registries(context, context.settings.env))
