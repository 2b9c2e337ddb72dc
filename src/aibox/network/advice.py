"""Name what a run was refused, with the command that allows it."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from aibox.core.firewall import is_metadata
from aibox.core.host_rules import Rule, is_bare
from aibox.core.text import harmless
from aibox.network.inside.messages import LogEntry

MOST_NAMED = 10


def by_gateway(
    refused: Iterable[LogEntry],
    directory: str | None = None,
    presets: Mapping[str, Sequence[str]] | None = None,
    quiet: Sequence[str] = (),
) -> str:
    """`presets` are given under the allowlist. Denied hosts are left out, since the user knows of them."""
    needs: dict[str, str] = {}
    for logged in refused:
        with suppress(ValueError):  # a sandbox chose this name, and the user may paste it into a shell
            rule = Rule.of(logged.host, logged.port)
            name = _entry(rule, logged.port)
            if logged.refused == "unlisted" and not _listed(rule, quiet):
                needs[name] = next(
                    (it for it, hosts in (presets or {}).items() if _listed(rule, hosts)), name
                )
            elif logged.address:
                address = Rule.of(logged.address, logged.port)
                exact = str(address if presets else Rule(address.host, logged.port))
                needs[f"{name} (at the private address {logged.address})"] = exact
            elif logged.refused == "private":
                needs[f"{name} (which only your proxy knows)"] = name
    return _advice(f"The {'allowlist' if presets else 'gateway'} refused", needs, directory)


def by_firewall(refused: Iterable[tuple[str, int]], directory: str | None = None) -> str:
    needs = {}
    for host, port in refused:
        name = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if is_metadata(host):
            needs[f"{name} (link-local, where clouds keep their credentials)"] = ""
        else:
            needs[name] = name if port else ""
    return _advice("This machine and private networks are closed. The sandbox tried", needs, directory)


def _advice(opening: str, needs: dict[str, str], directory: str | None) -> str:
    """`needs` has the entry that would let each through, if one is to be suggested."""
    if not needs:
        return ""
    named = list(needs)[:MOST_NAMED]
    more = f" and {len(needs) - len(named)} more (see `aibox net log`)" * (len(needs) > len(named))
    command = ["aibox", *(["-C", directory] if directory else []), "net", "allow"]
    entries = dict.fromkeys(needs[name] for name in named if needs[name])
    how = f" To allow what you trust:\n  {shlex.join([*command, *entries])}" if entries else ""
    return harmless(f"{opening} {', '.join(named)}{more}.{how}")


def _entry(rule: Rule, port: int) -> str:
    return f"{rule}:{port}" if is_bare(str(rule)) else str(rule)


def _listed(rule: Rule, entries: Iterable[str]) -> bool:
    return any(entry.port == rule.port and entry.covers(rule) for entry in map(Rule.parse, entries))
