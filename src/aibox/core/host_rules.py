"""What an entry of the allowlist means: a rule for some hosts, or the name of a preset."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_interface, ip_network
from urllib.parse import urlsplit

from aibox.core.text import did_you_mean

Network = IPv4Network | IPv6Network

WEB_PORTS = (80, 443)
PRIVATE = tuple(
    map(
        ip_network,
        (
            *("0.0.0.0/8", "127.0.0.0/8", "::/127"),  # this machine
            *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10", "64:ff9b:1::/48"),
            *("169.254.0.0/16", "fe80::/10"),  # link-local, where clouds serve their metadata
            "100.64.0.0/10",  # carriers and Tailscale
            *("198.18.192.0/18", "198.19.0.0/16"),  # aibox's last resort for subnets, and OrbStack's
            *("192.0.0.0/24", "168.63.129.16/32"),  # more services of clouds
            *("224.0.0.0/3", "ff00::/8"),  # multicast and reserved
        ),
    )
)
# A last label that is a number would be read as an address by some programs, as in 127.1 or 0x7f000001.
_NAME = re.compile(r"(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*(?!(\d+|0x[0-9a-f]*)$)[a-z0-9_][a-z0-9_-]{0,62}")

# The hosts of the package managers come from their own settings.
PRESETS = {
    "npm": (),
    "pypi": (),
    "apt": (),
    "go": (),
    "cargo": (),
    "rubygems": (),
    "maven": (),
    "github": ("github.com", "*.github.com", "*.githubusercontent.com", "github.com:22"),
}
# Words that people type for a preset.
_ALIASES = {
    **dict.fromkeys(("pip", "uv", "python"), "pypi"),
    "yarn": "npm",
    "gh": "github",
    "debian": "apt",
}
# Only a near miss of these is an error in a saved list. The other presets came later, so a saved list may
# hold a bare host name that resembles one.
_RESERVED = ("npm", "pypi", "apt", "github")
_MORE_ALIASES = {
    "golang": "go",
    **dict.fromkeys(("rust", "crates"), "cargo"),
    **dict.fromkeys(("ruby", "gem", "gems", "bundler"), "rubygems"),
    **dict.fromkeys(("java", "mvn", "gradle"), "maven"),
}


@dataclass(frozen=True)
class Rule:
    host: str | Network  # a name, `*.name`, or addresses
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Rule":
        """Raises ValueError, with words that can follow the name of a setting."""
        if "://" in text:
            url = urlsplit(text)
            number = url.port or {"ssh": 22, "git": 9418}.get(url.scheme, WEB_PORTS[0])
            meant = cls(_host(url.hostname or ""), None if number in WEB_PORTS else number)
            raise ValueError(f"should be a host, not a URL: write {meant}")
        parts = re.fullmatch(r"\[(.+)\](?::(\d{1,9}))?|([^:]+):(\d{1,9})", text := text.strip())
        host, port = (parts[1] or parts[3], parts[2] or parts[4]) if parts else (text, None)
        if port and not 0 < int(port) < 65536:
            raise ValueError("should have a port from 1 to 65535")
        return cls(_host(host), int(port) if port else None)

    @classmethod
    def of(cls, host: str, port: int) -> "Rule":
        """The rule that people would write to allow one connection."""
        rule = cls(_host(host.strip("[]")), None if port in WEB_PORTS else port)
        if "*" in host or "/" in host or not 0 < port < 65536:
            raise ValueError("should name one host")
        return rule

    @classmethod
    def of_url(cls, url: str) -> "Rule":
        parts = urlsplit(url)
        return cls.of(parts.hostname or "", parts.port or WEB_PORTS[0])

    def covers(self, other: "Rule") -> bool:
        """Whether all of the other's hosts are among this one's. No port stands for every port."""
        if self.port not in (None, other.port):
            return False
        if isinstance(self.host, str) or isinstance(other.host, str):
            mine, theirs = str(self.host), str(other.host)
            return mine == theirs or (mine.startswith("*.") and theirs.endswith(mine[1:]))
        return other.host.network_address in self.host and other.host.broadcast_address in self.host

    def __str__(self) -> str:
        host = self.host
        text = str(host if isinstance(host, str) or host.num_addresses > 1 else host.network_address)
        if self.port is None:
            return text
        return f"[{text}]:{self.port}" if ":" in text else f"{text}:{self.port}"


def entry(text: str) -> str:
    """An entry of `allow_hosts` or `deny_hosts` in its canonical spelling. Raises ValueError."""
    if (word := text.strip().lower()) in PRESETS:
        return word
    if word.isalpha() and did_you_mean(_ALIASES.get(word, word), _RESERVED):
        raise _no_preset(word)
    return str(Rule.parse(text))


def new_entry(text: str) -> str:
    """As `entry`, for what is typed now: a bare word is far more often a wrong preset than a host."""
    if is_bare(word := text.strip().lower()) and word not in PRESETS:
        raise _no_preset(word)
    return entry(text)


def is_name(host: object) -> bool:
    """Whether it is one host's name in its canonical spelling, and so no address, pattern or path."""
    return isinstance(host, str) and len(host) <= 253 and "*" not in host and bool(_NAME.fullmatch(host))


def is_bare(text: str) -> bool:
    return text.replace("-", "").replace("_", "").isalnum()


def nearest_preset(word: str) -> str:
    """A sentence that suggests it, or nothing."""
    return did_you_mean((_ALIASES | _MORE_ALIASES).get(word, word), PRESETS)


def _no_preset(word: str) -> ValueError:
    if word == "localhost":
        return ValueError("is the sandbox itself. For this machine, write host.docker.internal:PORT")
    return ValueError(f"should be a preset. {nearest_preset(word)}For a host of that name, write {word}:443")


def _host(text: str) -> str | Network:
    try:
        network = ip_network(text.partition("%")[0] if ":" in text else text, strict=False)
    except ValueError:
        return _name(text)
    if "/" in text and ip_interface(text).ip != network.network_address:  # a typo would open a whole range
        raise ValueError(f"should be one address, or a range from its start: {network}")
    if network.prefixlen == 0:
        raise ValueError('should not be every address: for that, use net = "open"')
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        return _host(f"{mapped}/{network.prefixlen - 96}")
    return network


def _name(text: str) -> str:
    try:
        name = text.lower().removesuffix(".").encode("idna").decode()
    except UnicodeError:
        name = ""
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError("should be like example.com, *.example.com, example.com:8443 or 10.1.2.0/24")
    return name
