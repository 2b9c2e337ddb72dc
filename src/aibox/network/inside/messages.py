"""What the host and the gateway tell each other. Each message is one line of JSON."""

from dataclasses import dataclass, field
from typing import Literal

Reason = Literal["unlisted", "denied", "private"]

NAME = "aibox-gateway"  # as the sandbox knows it
PROXY_PORT = 3128
RELAY_PORT = 3129
CONTROL = "/run/gateway/control"  # a socket that only the host reaches, through the engine


@dataclass(frozen=True)
class Policy:
    """What Squid lets through. Entries are those of core/host_rules.py."""

    inside: str | None = None  # the sandbox's internal subnet. Without one, Squid serves the relay alone
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()  # wins over `allow`
    proxies: dict[str, str] = field(default_factory=dict, repr=False)  # the company's, as variables


@dataclass(frozen=True)
class Key:
    header: str
    placeholder: str  # the header's whole value, as the sandbox sends it
    value: str = field(repr=False)  # and as the upstream gets it


@dataclass(frozen=True)
class Route:
    """Requests to the relay whose path starts with `/token` go to `upstream`, and nowhere else."""

    token: str
    upstream: str
    keys: tuple[Key, ...] = ()
    detours: dict[str, str] = field(default_factory=dict)  # by a header that marks them, and with no key


@dataclass(frozen=True)
class LogEntry:
    """A request or a tunnel that Squid was asked for: one line of the log."""

    time: float
    method: str
    host: str
    port: int
    refused: Reason | None
    sent_bytes: int
    received_bytes: int
    address: str | None = None  # the private one that the name led to
    error: str | None = None  # why one that was allowed did not get through, in Squid's code


def in_words(code: str) -> str:
    """One of Squid's codes for a request that was allowed, and failed."""
    return {
        "ERR_DNS_FAIL": "no such host",
        "ERR_CONNECT_FAIL": "nothing answers there",
        "ERR_CANNOT_FORWARD": "the company's proxy does not pass it on",
        "ERR_SECURE_CONNECT_FAIL": "its certificate is not trusted",
        "ERR_READ_TIMEOUT": "it did not answer in time",
        "ERR_READ_ERROR": "it hung up",
        "ERR_ZERO_SIZE_OBJECT": "it hung up",
        "ERR_AIBOX_REFUSED": "the allowlist refuses it",
    }.get(code, code)
