"""The part of a Plan that says what may leave a sandbox, and by which way."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aibox.core import proxies
from aibox.core.text import did_you_mean
from aibox.guest.gateway import NAME, PROXY_PORT
from aibox.guest.gateway.messages import Route
from aibox.guest.gateway.rules import Rule

Registries = Mapping[str, list[str]]  # the URLs that the user's own settings add to each preset

# The hosts of the package managers come from their own settings.
PRESETS = {
    "npm": (),
    "pypi": (),
    "apt": (),
    "github": ("github.com", "*.github.com", "*.githubusercontent.com", "github.com:22"),
}
_MEANT = {"pip": "pypi", "uv": "pypi", "python": "pypi", "yarn": "npm", "gh": "github", "debian": "apt"}


@dataclass(frozen=True)
class Egress:
    allow: tuple[str, ...] = ()  # rules and presets. They count only on an internal network
    deny: tuple[str, ...] = ()
    base_hosts: tuple[str, ...] = ()  # allowed too, as those of this run's base URLs
    registries: Registries = field(default_factory=dict)
    proxies: Mapping[str, str] = field(default_factory=dict, repr=False)  # the company's
    routes: tuple[Route, ...] = ()  # of the model requests that the gateway relays
    inject_keys: bool = False
    captured: Mapping[str, str] = field(default_factory=dict)  # the agent of each route to capture


def entry(text: str) -> str:
    """An entry of `allow_hosts` or `deny_hosts` in its one spelling. Raises ValueError."""
    if (word := text.strip().lower()) in PRESETS:
        return word
    if word.isalpha() and (nearest := did_you_mean(_MEANT.get(word, word), PRESETS)):
        raise ValueError(f"should be a preset. {nearest}For a host of that name, write {word}:443")
    return str(Rule.parse(text))


def through_gateway() -> dict[str, str]:
    """The variables that show programs the only way out."""
    url = f"http://{NAME}:{PROXY_PORT}"
    ways = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
    return proxies.variables(ways, NAME) | {"AIBOX_GATEWAY": url}
