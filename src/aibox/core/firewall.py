"""Which addresses a sandbox reaches under `net = "internet"`. Every runtime and the gateway go by this."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from aibox.core.host_rules import PRIVATE, WEB_PORTS, Network, Rule

Address = IPv4Address | IPv6Address
Opening = tuple[Network, int | None]  # with no port: every port and protocol

# Where clouds serve their credentials. A name could be pointed here, so only an address opens it.
METADATA = tuple(
    map(ip_network, ("169.254.0.0/16", "fe80::/10", "100.100.100.200", "168.63.129.16", "fd00:ec2::/32"))
)
_PORTS, _SOCKS_PORT = {"http": 80, "https": 443, "ws": 80, "wss": 443}, 1080
_NAT64 = ip_network("64:ff9b::/96")  # its last 32 bits are an IPv4 address, which a translator then reaches


@dataclass(frozen=True)
class Firewall:
    """Public addresses are open, and the rest closed. Entries are rules of host_rules.py, with no presets."""

    own: tuple[str, ...] = ()  # closed too: this machine's public addresses, and its IPv6 prefixes
    allow: tuple[str, ...] = ()  # the exceptions. A name stands for the addresses that it resolves to
    lent: tuple[str, ...] = ()  # more, from the variables of a run. They hold until the sandbox stops
    deny: tuple[str, ...] = ()  # wins over `allow`. A public name stays open, since only addresses are seen

    def closed(self) -> list[Network]:
        ranges = [*PRIVATE, *map(ip_network, self.own)]
        return ranges + [_translated(network) for network in ranges if network.version == 4]

    def denied(self) -> list[Opening]:
        rules = map(Rule.parse, self.deny)
        return [(rule.host, rule.port) for rule in rules if not isinstance(rule.host, str)]

    def openings(self, resolve: Callable[[str], Iterable[str]]) -> list[Opening]:
        """The exceptions, as addresses. `resolve` gives those of a name, which may start with `*.`."""
        found: list[Opening] = []
        denials = [*map(Rule.parse, self.deny)]
        for rule in map(Rule.parse, (*self.allow, *self.lent)):
            if not isinstance(rule.host, str):
                found.append((rule.host, rule.port))
                continue
            addresses = [it for it in map(_plain, resolve(rule.host)) if not _within(it, METADATA)]
            for port in [rule.port] if rule.port else WEB_PORTS:
                if not any(denial.covers(Rule(rule.host, port)) for denial in denials):
                    found += [(ip_network(address), port) for address in addresses]
        return found

    def permits(self, address: str, port: int, name: str = "") -> bool:
        """Whether one connection may be made. `name` is the one that resolved to `address`, if any."""
        target = _plain(address)

        def matches(openings: list[Opening]) -> bool:
            return any(target in network and only in (None, port) for network, only in openings)

        def resolve(pattern: str) -> list[str]:
            return [address] if Rule(pattern).covers(Rule(name)) else []

        return not matches(self.denied()) and (
            not _within(target, self.closed()) or matches(self.openings(resolve))
        )


def rules_for(urls: Iterable[str]) -> Iterator[Rule]:
    """What opens these servers, each on its one port."""
    for url in urls:
        with suppress(ValueError, KeyError):  # its own program has words for one that is no URL
            parts = urlsplit(url.strip())
            port = parts.port or (_SOCKS_PORT if parts.scheme.startswith("socks") else _PORTS[parts.scheme])
            yield replace(Rule.of(parts.hostname or "", port), port=port)


def is_metadata(host: str) -> bool:
    with suppress(ValueError):
        return _within(ip_address(host), METADATA)
    return False


def of_machine(interfaces: Iterable[tuple[str, str, int]]) -> tuple[str, ...]:
    """`Firewall.own`, from the name, address and prefix length of each of a machine's interfaces."""
    found = set()
    for name, text, prefix in interfaces:
        address = _plain(text)
        if not _within(address, PRIVATE) and (address.is_global or not name.startswith("lo")):
            # The local network has the rest of an IPv6 prefix, even where DHCP hands out single addresses.
            found.add(ip_network((address, min(prefix, 64) if address.version == 6 else 32), strict=False))
    return tuple(sorted(map(str, found)))


def _plain(text: str) -> Address:
    address = ip_address(text.partition("%")[0])
    return (address.ipv4_mapped if isinstance(address, IPv6Address) else None) or address


def _within(address: Address, networks: Iterable[Network]) -> bool:
    return any(address in network for network in networks)


def _translated(network: Network) -> Network:
    return ip_network((_NAT64[int(network.network_address)], _NAT64.prefixlen + network.prefixlen))
