"""The variables of one run. Nothing else of the host's environment enters a sandbox."""

from aibox.core.arguments import Options
from aibox.core.errors import UsageError

# In a plan's variables: the names of those that `-e` may not change, since they stand in for keys.
PINNED = "AIBOX_PINNED"
# Each names a file of certificate authorities.
CA_FILES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")
# These go with the registries that variables name, and hold no secret.
PACKAGE_RULES = (
    *("npm_config_ignore_scripts", "NPM_CONFIG_IGNORE_SCRIPTS", "PIP_TRUSTED_HOST", "UV_INSECURE_HOST"),
    *("UV_INDEX_STRATEGY", "UV_EXCLUDE_NEWER", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"),
)
# These differ from one terminal to the next, so they are read at each run.
_TERMINAL = (
    *("TERM", "COLORTERM", "COLORFGBG", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "VTE_VERSION"),
    *("NO_COLOR", "FORCE_COLOR", "LANG", "LANGUAGE", "TZ"),
)
_AUTHOR = ("GIT_AUTHOR_", "GIT_COMMITTER_")
# The words by which an opt-out of telemetry is recognised.
_TRACKING = ("TELEMETRY", "ANALYTICS", "DO_NOT_TRACK", "OTEL_SDK_DISABLED", "CHECKPOINT_DISABLE")
_NEGATIONS = frozenset(("NO", "NOT", "DISABLE", "DISABLED", "OPTOUT", "OUT"))

HOST_NAME = "AIBOX_HOST"  # a runtime sets this variable if `localhost` in its sandboxes is not the host
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_LOCAL = ("localhost", ".localhost", "127.0.0.1", "0.0.0.0", "::1")


def for_run(
    planned: dict[str, str], prefixes: tuple[str, ...], host: dict[str, str], options: Options
) -> dict[str, str]:
    """The host's terminal, agent, opt-out, author and proxy variables, then the plan's, then `-e`."""
    excluded = tuple(prefix[1:] for prefix in prefixes if prefix.startswith("!"))
    env = of_terminal(host) | {
        name: value
        for name, value in host.items()
        if (name.startswith(prefixes) and not name.startswith(excluded)) or _opts_out(name, value)
    }
    env |= {name: value for name, value in host.items() if name.startswith(_AUTHOR) or name == "EMAIL"}
    env |= host_proxies(host, planned.get(HOST_NAME))
    env |= planned
    pinned = env.pop(PINNED, "").split()
    env |= {name: value for name, value in from_options(options, host).items() if name not in pinned}
    return env | {"AIBOX_YOLO": "1"} if options.yolo else env


def _opts_out(name: str, value: str) -> bool:
    """Such as DO_NOT_TRACK=1 or SCARF_ANALYTICS=false. Only a yes or a no passes, so no secret can."""
    if not any(word in name for word in _TRACKING):
        return False
    negated = not _NEGATIONS.isdisjoint(name.split("_"))
    return value.lower() in (("1", "true", "yes", "on") if negated else ("0", "false", "no", "off"))


def of_terminal(host: dict[str, str]) -> dict[str, str]:
    env = {"LANG": "C.UTF-8"} | {name: value for name, value in host.items() if name in _TERMINAL}
    # macOS sets LC_CTYPE=UTF-8, which names no locale on Linux.
    return env | {
        name: "C.UTF-8" if host[name] == "UTF-8" else host[name] for name in host if name.startswith("LC_")
    }


def from_options(options: Options, host: dict[str, str]) -> dict[str, str]:
    env = {}
    for setting in options.env:
        name, equals, value = setting.partition("=")
        if not (name.isascii() and name.isidentifier()):
            raise UsageError(f"-e: {name!r} is not a variable's name", "Write -e NAME or -e NAME=VALUE.")
        if not equals and name not in host:
            raise UsageError(f"-e {name}: that variable is not set", f"Export it, or write -e {name}=VALUE.")
        env[name] = value if equals else host[name]
    return env


def proxies_in(env: dict[str, str], host_name: str | None = None) -> dict[str, str]:
    """The proxies that `env` names, by their variables in lower case. One on loopback gets `host_name`."""
    found = {name: value for name in _PROXIES if (value := env.get(name) or env.get(name.upper()))}
    found = {name: _reachable_url(url.strip(), host_name) for name, url in found.items()}
    return found and found | {"no_proxy": env.get("no_proxy") or env.get("NO_PROXY", "")}


def for_proxies(proxies: dict[str, str], *direct: str) -> dict[str, str]:
    """Proxy variables, in both cases. A sandbox's own servers are reached directly."""
    if not proxies:
        return {}
    exempt = dict.fromkeys([*proxies.get("no_proxy", "").replace(",", " ").split(), *_LOCAL, *direct])
    lower = proxies | {"no_proxy": "*" if "*" in exempt else ",".join(exempt)}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


def host_proxies(host: dict[str, str], host_name: str | None) -> dict[str, str]:
    """The host's proxy variables, for a sandbox, a build or an install."""
    return for_proxies(proxies_in(host, host_name))


def without_logins(proxies: dict[str, str]) -> dict[str, str]:
    urls = {name: url.rpartition("://") for name, url in proxies.items()}
    return {name: scheme + mark + rest.rpartition("@")[2] for name, (scheme, mark, rest) in urls.items()}


def _reachable_url(url: str, host_name: str | None) -> str:
    scheme, _, rest = url.rpartition("://")
    login, at, place = rest.rpartition("@")
    name = place[: place.find("]") + 1] or place.partition(":")[0].rstrip("/")
    if host_name and (name.lower() in ("localhost", "[::1]", "0.0.0.0") or name.startswith("127.")):
        place = host_name + place.removeprefix(name)
    return f"{scheme or 'http'}://{login}{at}{place}"  # curl assumes the scheme, but Node needs it
