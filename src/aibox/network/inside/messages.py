"""What the host and the gateway tell each other. Each message is one line of JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from aibox.core.firewall import Firewall

Json = dict[str, Any]
Reason = Literal["unlisted", "denied", "private"]

SHORTEST_SECRET = 8  # a shorter one could be a part of any text by chance
UNTAGGED = "-"  # in place of the tag of a run that is captured
PROXY_PORTS = {
    "http": 80,
    "https": 443,
    **dict.fromkeys(("socks", "socks4", "socks4a", "socks5", "socks5h"), 1080),
}

# Why a request that was allowed did not get through. `net log --json` shows the codes.
FAILURES = {
    "ERR_DNS_FAIL": "no such host",
    "ERR_CONNECT_FAIL": "nothing answers there",
    "ERR_CANNOT_FORWARD": "the company's proxy does not pass it on",
    "ERR_SECURE_CONNECT_FAIL": "its certificate is not trusted",
    "ERR_READ_ERROR": "it hung up",
}


@dataclass(frozen=True)
class Policy:
    """Where the gateway connects for a sandbox. Entries are rules of core/host_rules.py."""

    net: str = "none"
    allow: tuple[str, ...] = ()  # the allowlist
    deny: tuple[str, ...] = ()  # wins over all else
    lent: tuple[str, ...] = ()  # the hosts of base URLs: allowed too, at any address
    firewall: Firewall = field(default_factory=Firewall)  # the addresses that `internet` reaches
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)  # the company's, as variables
    host_name: str | None = None  # this machine, where the gateway's loopback is a virtual machine's


@dataclass(frozen=True)
class Secret:
    placeholder: str
    value: str = field(repr=False)
    hosts: tuple[str, ...]  # rules. Only one that names a port other than 443 gets it without TLS


@dataclass(frozen=True)
class Hook:
    """A function that stands between a sandbox and some hosts. See `exchange.Handler`."""

    function: str  # MODULE:NAME
    hosts: tuple[str, ...]
    options: Json = field(default_factory=dict)
    on_demand: bool = False  # most sandboxes have no secret for its hosts. See `tenant.demand`
    any_host: bool = False  # a sandbox may demand it for others too

    @property
    def key(self) -> tuple[str, str]:
        return self.function, self.hosts[0]


@dataclass(frozen=True)
class Grant:
    """All that the gateway does for one sandbox."""

    policy: Policy = field(default_factory=Policy)
    secrets: tuple[Secret, ...] = ()
    hooks: tuple[Hook, ...] = ()
    certificates: tuple[str, ...] = ()  # more authorities to trust, as PEM
    model_paths: tuple[str, ...] = ()  # how the paths of model requests end
    password: str = field(default="", repr=False)  # tells its programs from others on a shared loopback

    @classmethod
    def from_json(cls, table: Json) -> Self:
        policy, fields = _tuples(table["policy"]), _tuples(table)
        policy["firewall"] = Firewall(**_tuples(policy["firewall"]))
        fields["policy"] = Policy(**policy)
        fields["secrets"] = tuple(Secret(**_tuples(one)) for one in table["secrets"])
        fields["hooks"] = tuple(Hook(**_tuples(one)) for one in table["hooks"])
        return cls(**fields)

    def after(self, earlier: "Grant") -> Self:
        """With what the programs of earlier runs may still be using."""
        lent = tuple(dict.fromkeys((*self.policy.lent, *earlier.policy.lent)))
        secrets = {one.placeholder: one for one in self.secrets}
        kept = (one for one in earlier.secrets if one.placeholder not in secrets)
        bases = {hook.key: hook.hosts for hook in earlier.hooks}  # their options are always the latest
        hooks = tuple(
            replace(hook, hosts=tuple(dict.fromkeys((*hook.hosts, *bases.get(hook.key, ())))))
            for hook in self.hooks
        )
        policy = replace(self.policy, lent=lent)
        return replace(self, policy=policy, secrets=(*self.secrets, *kept), hooks=hooks)


@dataclass(frozen=True)
class LogEntry:
    """A request or a tunnel that the gateway was asked for. It has no path or header, which may be secret."""

    time: float
    method: str
    host: str
    port: int
    refused: Reason | None
    sent_bytes: int
    received_bytes: int
    address: str | None = None  # the private one that the name led to
    error: str | None = None  # a key of FAILURES


class Refusal(Exception):
    """The gateway answers this itself. The other fields are those of a LogEntry."""

    def __init__(
        self,
        status: int,
        why: str,
        *,
        refused: Reason | None = None,
        address: str | None = None,
        error: str | None = None,
    ) -> None:
        super().__init__(why)
        self.status, self.refused, self.address, self.error = status, refused, address, error


def _tuples(table: Json) -> Json:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}
