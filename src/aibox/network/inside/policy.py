"""Where the gateway may connect for a sandbox, and by which way."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from ipaddress import ip_address

from aibox.core.host_rules import WEB_PORTS, Rule
from aibox.network.inside.messages import Policy, Reason, Refusal

_parsed = lru_cache(4096)(Rule.parse)
_LOCAL_ENDINGS = (
    ".local",
    ".localdomain",
    ".internal",
    ".intranet",
    ".private",
    ".corp",
    ".home",
    ".lan",
    ".arpa",
)
_WORDS = {
    "unlisted": "is not on the allowlist",
    "denied": "is denied",
    "private": "leads to a private address",
}


def listed(entries: Iterable[str], host: str, port: int, usual: tuple[int, ...] = WEB_PORTS) -> bool:
    """`usual` has the ports of an entry that names none. With none of those, that is every port."""
    wanted = replace(Rule.of(host, port), port=port)
    rules = map(_parsed, entries)
    return any(rule.covers(wanted) and (rule.port or not usual or port in usual) for rule in rules)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def permitted(policy: Policy, host: str, port: int, secure: bool) -> list[str]:
    """The addresses to connect to, which may be none if the name is for a proxy to find. Raises Refusal."""
    if listed(policy.deny, host, port, ()):
        raise _refusal(host, port, "denied")
    lent = listed(policy.lent, host, port)
    # No name is looked up until it is known to be allowed, since a DNS query is itself a way out.
    if policy.net in ("none", "allowlist") and not (lent or listed(policy.allow, host, port)):
        raise _refusal(host, port, "unlisted")
    if is_loopback(host) and lent:
        return resolve(policy, host, port)
    if policy.net == "open" and proxy_for(policy, host, port, secure):
        return []

    firewall = replace(policy.firewall, lent=(*policy.firewall.lent, *policy.lent))
    if policy.net == "allowlist":  # there, only an address opens a private address
        ranges = tuple(entry for entry in policy.allow if not isinstance(_parsed(entry).host, str))
        firewall = replace(firewall, allow=ranges, lent=policy.lent)
    addresses = resolve(policy, host, port)
    if not addresses and policy.net == "internet" and proxy_for(policy, host, port, secure):
        is_named = listed((*firewall.allow, *firewall.lent), host, port)
        if not is_named and _seems_private(policy, host, port):
            raise _refusal(host, port, "private")
    for address in addresses:
        if listed(policy.deny, address, port, ()):
            raise _refusal(host, port, "denied")
        # The gateway's loopback is this machine's, which a sandbox reaches under no `net`.
        reached = policy.net == "open" or firewall.permits(address, port, host)
        if not reached or (is_loopback(address) and not lent):
            raise _refusal(host, port, "private", address)
    return addresses


def _seems_private(policy: Policy, host: str, port: int) -> bool:
    """For a name that only the proxy can resolve. To refuse all would close networks with no public DNS.

    So it goes by the ending, or by our DNS, which would know a public name in a domain that it knows.
    """
    labels = host.split(".")
    domains = (".".join(labels[-count:]) for count in (2, 3) if count < len(labels))
    return (
        len(labels) == 1 or host.endswith(_LOCAL_ENDINGS) or any(resolve(policy, it, port) for it in domains)
    )


def resolve(policy: Policy, host: str, port: int) -> list[str]:
    names = [host]
    if host == "localhost" or host.endswith(".localhost"):
        names = ["127.0.0.1", "::1"]
    if is_loopback(host) and policy.host_name:
        names.append(policy.host_name)
    found: list[str] = []
    for name in names:
        with suppress(OSError):
            found += [str(entry[4][0]) for entry in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)]
    return list(dict.fromkeys(found))


def proxy_for(policy: Policy, host: str, port: int, secure: bool) -> str | None:
    """The URL of the company's proxy, unless `no_proxy` exempts the host."""
    proxies = policy.proxies
    url = proxies.get("https_proxy" if secure else "http_proxy") or proxies.get("all_proxy")
    if not url or is_loopback(host):
        return None
    for entry in re.split(r"[,\s]+", proxies.get("no_proxy", "")):
        with suppress(ValueError):  # each program has its own dialect, and skips what it cannot read
            name = entry.lstrip("*.")
            if entry == "*" or listed([name], host, port, ()) or listed([f"*.{name}"], host, port, ()):
                return None
    return url


def _refusal(host: str, port: int, reason: Reason, address: str | None = None) -> Refusal:
    return Refusal(
        403,
        f"the gateway refused this request: {host}, port {port}, {_WORDS[reason]}. "
        "On the host, `aibox net log` shows why, and `aibox net allow HOST` allows it.",
        refused=reason,
        address=address,
    )
