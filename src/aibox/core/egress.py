"""The part of a Plan that says what may leave a sandbox, and by which way."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aibox.core import variables
from aibox.core.host_rules import Rule
from aibox.core.text import did_you_mean
from aibox.network.inside.messages import NAME, PROXY_PORT, Route

Registries = Mapping[str, list[str]]  # the URLs that the user's own settings add to each preset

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
_MEANT = {
    **dict.fromkeys(("pip", "uv", "python"), "pypi"),
    "yarn": "npm",
    "gh": "github",
    "debian": "apt",
}
# A saved list may hold a bare host that resembles one of the other presets, and must go on loading.
_RESERVED = ("npm", "pypi", "apt", "github")
_TOOLS = {
    "golang": "go",
    **dict.fromkeys(("rust", "crates"), "cargo"),
    **dict.fromkeys(("ruby", "gem", "gems", "bundler"), "rubygems"),
    **dict.fromkeys(("java", "mvn", "gradle"), "maven"),
}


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
    if word.isalpha() and did_you_mean(_MEANT.get(word, word), _RESERVED):
        raise _no_preset(word)
    return str(Rule.parse(text))


def new_entry(text: str) -> str:
    """As `entry`, for what is typed now: a bare word is far more often a wrong preset than a host."""
    if is_bare(word := text.strip().lower()) and word not in PRESETS:
        raise _no_preset(word)
    return entry(text)


def is_bare(text: str) -> bool:
    return text.replace("-", "").replace("_", "").isalnum()


def nearest_preset(word: str) -> str:
    """A sentence that suggests it, or nothing."""
    return did_you_mean((_MEANT | _TOOLS).get(word, word), PRESETS)


def _no_preset(word: str) -> ValueError:
    return ValueError(f"should be a preset. {nearest_preset(word)}For a host of that name, write {word}:443")


def through_gateway() -> dict[str, str]:
    """The variables that show programs the only way out."""
    url = f"http://{NAME}:{PROXY_PORT}"
    ways = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
    return variables.variables(ways, NAME) | {"AIBOX_GATEWAY": url}
