"""`net allow` and `net deny`: change a project's lists, in its config and in its running gateways."""

import os
from collections.abc import Iterable, Sequence

from aibox.app.context import Context
from aibox.config import change, load
from aibox.config.typed_files import read_text
from aibox.core import egress
from aibox.core.errors import AiboxError, UsageError
from aibox.core.text import did_you_mean
from aibox.guest.gateway.rules import Rule
from aibox.host import registries
from aibox.host.folder_names import resolved


def allow(context: Context, hosts: Sequence[str]) -> list[str]:
    entries = _entries(hosts)
    with context.folders.lock("hosts"):
        still_denied = [entry for entry in _saved(context, "deny_hosts") if entry not in entries]
        for entry in entries:
            if wider := next((denied for denied in still_denied if _covers(denied, entry)), None):
                raise AiboxError(
                    f"{entry} stays refused while {wider} is in deny_hosts",
                    "Nothing was changed. Take that out with `aibox config edit`, then try again.",
                )
        _move(context, entries, to="allow_hosts", out_of="deny_hosts")
        _amend(context, allow=entries)
    return entries


def deny(context: Context, hosts: Sequence[str]) -> list[str]:
    entries = _entries(hosts)
    with context.folders.lock("hosts"):
        _move(context, entries, to="deny_hosts", out_of="allow_hosts")
        _amend(context, deny=entries)
    return entries


def _entries(hosts: Iterable[str]) -> list[str]:
    entries = []
    for host in hosts:
        try:
            entries.append(egress.entry(host))
        except ValueError as error:
            presets = f"{did_you_mean(host, egress.PRESETS)}The presets are {', '.join(egress.PRESETS)}."
            raise UsageError(f"{host!r} {error}", f"Nothing was changed. {presets}") from error
    return list(dict.fromkeys(entries))


def _covers(wider: str, entry: str) -> bool:
    rules = map(Rule.parse, egress.PRESETS.get(wider, [wider]))
    return entry not in egress.PRESETS and any(rule.covers(Rule.parse(entry)) for rule in rules)


def _saved(context: Context, key: str) -> list[str]:
    """The project's list as the file has it, without what a variable says for one shell."""
    file = context.folders.config_file
    top, projects = load.parse(read_text(file), file)
    own = [table for name, table in projects.items() if resolved(name) == context.project.path]
    return [*map(egress.entry, next((table[key] for table in reversed([top, *own]) if key in table), []))]


def _move(context: Context, entries: list[str], *, to: str, out_of: str) -> None:
    """Adding comes first: an entry in both lists is denied, so a kill in between leaves nothing open."""
    context.require_project()
    target, source = _saved(context, to), _saved(context, out_of)
    for key, old, new in (
        (to, target, list(dict.fromkeys([*target, *entries]))),
        (out_of, source, [entry for entry in source if entry not in entries]),
    ):
        if new != old:
            change.put(context.folders, key, new, context.project.path)


def _amend(context: Context, allow: Sequence[str] = (), deny: Sequence[str] = ()) -> None:
    try:
        found = [item.sandbox for item in context.runtime.find() if item.sandbox.project == context.project]
    except AiboxError as error:
        context.ui.warn(f"saved, but no running sandbox was told: {error.message}")
        return
    for sandbox in found:
        with context.folders.changing(sandbox):
            if (gateway := context.runtime.gateway(sandbox)) and gateway.running():
                gateway.amend(allow, deny, registries.configured({**os.environ, **context.settings.env}))
