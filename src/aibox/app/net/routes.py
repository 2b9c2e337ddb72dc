"""Send the agents' model requests through the gateway's relay, to add a key or to capture them."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from aibox.agents.inside.records import AGENTS
from aibox.context import Context
from aibox.core import variables
from aibox.core.agent import Api
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.host_rules import Rule
from aibox.guest.gateway import NAME, RELAY_PORT
from aibox.guest.gateway.messages import Key, Route

APIS = {name: agent.api for name, agent in AGENTS.items()}
PLACEHOLDER = "aibox-placeholder-for-a-key-that-the-gateway-holds"
_SHORTEST = 8  # a shorter key could be a part of any other value by chance


@dataclass
class Relayed:
    routes: tuple[Route, ...] = ()
    env: dict[str, str] = field(default_factory=dict)  # what the run gets in place of what it wanted
    captured: dict[str, str] = field(default_factory=dict)


def plan(context: Context, wanted: dict[str, str]) -> Relayed:
    """`wanted` has the variables that the run would get without a relay, from wherever they come."""
    relayed, capture = Relayed(), context.options.capture
    for agent, api in APIS.items():
        secrets = _secrets(api, wanted) if context.settings.inject_keys else {}
        if not (secrets or capture):
            continue
        own = wanted.get(api.base_variable, "").strip()
        upstream = _upstream(api.base_variable, own) if own else api.upstream
        keys = tuple(
            Key(header, prefix + PLACEHOLDER, prefix + secrets[name])
            for name, header, prefix in api.keys
            if name in secrets
        )
        token = os.urandom(16).hex() if capture else _token(context, upstream, keys)
        relayed.routes += (Route(token, upstream, keys, {} if own else dict(api.detours)),)
        relayed.captured |= {token: agent} if capture else {}
        relayed.env |= {
            name: text for name, text in api.env.items() if name not in wanted and (capture or not own)
        }
        relayed.env |= _without(secrets, wanted | relayed.env)
        relayed.env[api.base_variable] = f"http://{NAME}:{RELAY_PORT}/{token}"
    if relayed.env:
        relayed.env[variables.PINNED] = " ".join(relayed.env)
    return relayed


def _secrets(api: Api, wanted: dict[str, str]) -> dict[str, str]:
    secrets = {key.name: text for key in api.keys if (text := wanted.get(key.name, "").strip())}
    for name, text in secrets.items():
        if not (text.isascii() and text.isprintable()):
            raise AiboxError(f"{name} has characters that no key has", "Nothing was run. Set it again.")
    return secrets


def _without(secrets: dict[str, str], env: dict[str, str]) -> dict[str, str]:
    """The variables that hold a key, under any name, with the placeholder in its place."""
    cleaned = dict.fromkeys(secrets, PLACEHOLDER)
    for secret in secrets.values():
        for name, text in (env | cleaned).items():
            if len(secret) >= _SHORTEST and secret in text and name not in secrets:
                cleaned[name] = text.replace(secret, PLACEHOLDER)
    return cleaned


def _upstream(variable: str, url: str) -> str:
    try:
        parts, host = urlsplit(url), Rule.of_url(url).host
    except ValueError:
        parts = None
    plain = (
        parts and not (parts.username or parts.query or parts.fragment) and url.isascii() and " " not in url
    )
    if not (parts and plain and parts.scheme in ("http", "https")):
        raise AiboxError(
            f"{variable} is not a base URL that the gateway can pass requests to",
            "Nothing was run. Write it like https://llm.example.com/v1, with no password and no query.",
        )
    if isinstance(host, str):
        itself = host in (NAME, "localhost") or host.endswith(".localhost")
    else:
        address = host.network_address
        itself = address.is_loopback or address.is_unspecified
    if itself:
        raise AiboxError(
            f"{variable} names {parts.hostname}, which to the gateway is the gateway itself",
            "Nothing was run. Unset it, or name the real upstream. This machine is host.docker.internal.",
        )
    return parts.geturl().rstrip("/")


def _token(context: Context, upstream: str, keys: tuple[Key, ...]) -> str:
    """The same at each run, so that a new gateway serves the programs of the old. It gives no key away."""
    import hmac

    path = context.folders.state / "route-salt"
    with context.folders.lock("route-salt"):
        if not path.exists():
            write_whole(path, os.urandom(32), 0o600)
    facts = "\n".join([context.sandbox.id, upstream, *(key.header + key.value for key in keys)])
    return hmac.new(path.read_bytes(), facts.encode(), "sha256").hexdigest()[:32]
