"""Which variables of a run are secrets, where each may go, and what the sandbox gets in its place."""

import hmac
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from aibox.config.folders import Folders
from aibox.context import Context
from aibox.core import inside, redact
from aibox.core.agent import Agent
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.host_rules import Rule
from aibox.core.plan import Plan
from aibox.dotfiles import tokens
from aibox.network.inside.messages import SHORTEST_SECRET, Secret
from aibox.network.inside.policy import is_loopback

PLACEHOLDER = "aibox-placeholder-"  # how each one starts
KEY_NAMES = r".*_(API_KEY|AUTH_TOKEN).*"
_KEY = re.compile(r"\w[!-~]{15,}")  # and no path, or number of milliseconds
# Where the variables that `share` fetches may go.
SHARED = {
    "GH_TOKEN": (
        *("github.com", "api.github.com", "uploads.github.com", "gist.github.com"),
        *("raw.githubusercontent.com", "npm.pkg.github.com"),
    )
}


@dataclass
class Withheld:
    secrets: tuple[Secret, ...] = ()
    env: dict[str, str] = field(default_factory=dict)  # what the run gets in place of what it wanted
    # The base URLs that /etc/hosts cannot lead to the gateway, by variable. The run gets them changed.
    rerouted: dict[str, str] = field(default_factory=dict)
    bases: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the hosts of each agent's base URLs


def withhold(
    context: Context, wanted: Mapping[str, str], plan: Plan, base_urls: Mapping[str, list[str]]
) -> Withheld:
    """`wanted` has the variables that the run would get with no gateway, from wherever they come.

    `base_urls` has those that each agent's own settings name, which get its keys too.
    """
    settings, withheld = context.settings, Withheld()
    values = _declared(context, wanted)
    hosts = {name: [*rules] for name, rules in settings.secrets.items()}
    for agent, api in ((name, api) for name, one in plan.agents.items() for api in one.apis):
        spare = _spare_keys(plan, agent, wanted) if api == plan.agents[agent].api else []
        keys = [name for name in (*api.keys, *spare) if settings.inject_keys and wanted.get(name, "").strip()]
        in_headers = _header_keys(plan.agents[agent], wanted) if settings.inject_keys else {}
        if api == plan.agents[agent].api or api.hosts:  # a cloud that is on gets the same headers
            keys += in_headers
        url = wanted.get(api.base_variable, "").strip()
        logs_in = settings.inject_keys and plan.agents[agent].login and api == plan.agents[agent].api
        if not (keys or context.options.capture or (logs_in and (not url or _is_base_url(url)))):
            continue
        places = api.hosts
        if url:
            rule = base_rule(api.base_variable, url)
            # One on a localhost port that this machine does not serve means a server in the sandbox.
            if not is_loopback(host_of(rule)) or (rule.port or 443) in plan.host_ports:
                places = (str(rule),)
                withheld.rerouted |= {} if has_hosts_entry(rule) else {api.base_variable: url}
        for url in base_urls.get(agent, ()):
            if _is_base_url(url):
                places += (str(base_rule(agent, url)),)
        if logs_in:
            withheld.bases[agent] = tuple(place for place in places if place not in api.hosts)
        for name in keys:
            values[name] = in_headers.get(name) or wanted[name]
            hosts.setdefault(name, []).extend(places)
    values = {name: text.strip() for name, text in values.items() if text.strip()}
    withheld.secrets, withheld.env = replaced(context, values, hosts, wanted)
    return withheld


def _spare_keys(plan: Plan, agent: str, wanted: Mapping[str, str]) -> list[str]:
    """Those that enter by an agent's prefix and that no record names, such as OPENAI_API_KEY_WORK."""
    named = {name for one in plan.agents.values() for api in one.apis for name in api.keys}
    own = (name for name in wanted.keys() - named if name.startswith(plan.agents[agent].variables))
    return sorted(name for name in own if re.fullmatch(KEY_NAMES, name) and _KEY.fullmatch(wanted[name]))


def _header_keys(agent: Agent, wanted: Mapping[str, str]) -> dict[str, str]:
    """Each by a name that no variable has. Other values stay, since a reply that repeats a key is masked."""
    variable, keys = agent.api.headers if agent.api else "", {}
    for number, line in enumerate(wanted.get(variable, "").splitlines(), 1):
        name, _, value = (part.strip() for part in line.partition(":"))
        key = re.sub(r"(?i)^(bearer|basic|token) +", "", value)
        if len(key) >= SHORTEST_SECRET and redact.is_secret_variable(name, value):
            keys[f"line {number} of {variable}"] = key
    return keys


def replaced(
    context: Context, values: Mapping[str, str], hosts: Mapping[str, Iterable[str]], env: Mapping[str, str]
) -> tuple[tuple[Secret, ...], dict[str, str]]:
    """The secrets, and the variables that hold one under any name, with the placeholder in its place."""
    secrets: dict[str, Secret] = {}
    cleaned = dict(env)
    for name, value in sorted(values.items(), key=lambda pair: -len(pair[1])):
        if not (value.isascii() and value.isprintable()):
            raise AiboxError(f"{name} has characters that no key has", "Nothing was run. Set it again.")
        placeholder = _placeholder(context, value)
        earlier = secrets.get(placeholder, Secret("", "", ()))
        secrets[placeholder] = Secret(
            placeholder, value, tuple(dict.fromkeys((*earlier.hosts, *hosts[name])))
        )
        if len(value) >= SHORTEST_SECRET:
            cleaned = {other: text.replace(value, placeholder) for other, text in cleaned.items()}
        if " " not in name:  # or else it is a part of a variable
            cleaned[name] = placeholder
    return tuple(secrets.values()), {name: text for name, text in cleaned.items() if text != env.get(name)}


def placeholders(context: Context) -> dict[str, str]:
    """Those of `secrets`, by variable, for the files that a sandbox is given."""
    values = _declared(context, context.settings.env)
    return {name: _placeholder(context, text.strip()) for name, text in values.items() if text.strip()}


def _declared(context: Context, wanted: Mapping[str, str]) -> dict[str, str]:
    """The values of `secrets`. A registry's token may be in its package manager's file."""
    stored = tokens.values(context)
    return {
        name: wanted.get(name) or os.environ.get(name) or stored.get(name, "")
        for name in context.settings.secrets
    }


def _placeholder(context: Context, value: str) -> str:
    """The same at each run, so that programs and files that have it go on working."""
    return PLACEHOLDER + derived(context.folders, f"{context.sandbox.id} {value}")[:24]


def base_rule(variable: str, url: str) -> Rule:
    """The host and port of a base URL. It has no port only for HTTPS on the usual one."""
    try:
        parts, rule = urlsplit(url), Rule.of_url(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        parts = None
    if (
        not parts
        or parts.username
        or not url.isascii()
        or " " in url
        or parts.scheme not in ("http", "https")
    ):
        raise AiboxError(
            f"{variable} is not a base URL that the gateway can pass requests to",
            "Nothing was run. Write it like https://llm.example.com/v1, with no password.",
        )
    if host_of(rule).startswith(inside.GATEWAY_ADDRESS):
        raise AiboxError(
            f"{variable} names {parts.hostname}, which is the gateway itself",
            "Nothing was run. Unset it, or name the real upstream.",
        )
    return replace(rule, port=None if (parts.scheme, port) == ("https", 443) else port)


def _is_base_url(url: str) -> bool:
    """The agent has its own words for one that is not."""
    with suppress(AiboxError):
        return bool(base_rule("", url))
    return False


def host_of(rule: Rule) -> str:
    return str(Rule(rule.host))


def has_hosts_entry(rule: Rule) -> bool:
    """Whether a line of /etc/hosts can lead there through the gateway. Else that takes proxy variables."""
    named = isinstance(rule.host, str) and "*" not in rule.host and not is_loopback(rule.host)
    return named and rule.port in (None, 443)


def derived(folders: Folders, text: str) -> str:
    """32 bytes in hex that only this installation can make, and that give nothing of `text` away."""
    return hmac.new(salt_file(folders).read_bytes(), text.encode(), "sha256").hexdigest()


def salt_file(folders: Folders) -> Path:
    path = folders.state / "route-salt"
    with folders.lock("route-salt"):
        if not path.exists():
            write_whole(path, os.urandom(32), 0o600)
    return path
