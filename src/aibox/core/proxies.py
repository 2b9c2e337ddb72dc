"""The variables that send programs through a proxy. On the warm path, so it imports nothing."""

HOST_NAME = "AIBOX_HOST"  # a runtime sets this variable if `localhost` in its sandboxes is not the host
_WAYS = ("http_proxy", "https_proxy", "all_proxy")
_LOCAL = ("localhost", ".localhost", "127.0.0.1", "0.0.0.0", "::1")


def found_in(env: dict[str, str], host_name: str | None = None) -> dict[str, str]:
    """The proxies that `env` names, by their variables in lower case. One on loopback gets `host_name`."""
    found = {name: value for name in _WAYS if (value := env.get(name) or env.get(name.upper()))}
    found = {name: _moved(url.strip(), host_name) for name, url in found.items()}
    return found and found | {"no_proxy": env.get("no_proxy") or env.get("NO_PROXY", "")}


def variables(proxies: dict[str, str], *direct: str) -> dict[str, str]:
    """Proxies, in every spelling that programs read. A sandbox's own servers are reached directly."""
    if not proxies:
        return {}
    exempt = dict.fromkeys([*proxies.get("no_proxy", "").replace(",", " ").split(), *_LOCAL, *direct])
    lower = proxies | {"no_proxy": "*" if "*" in exempt else ",".join(exempt)}
    return lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}


def passed_on(host: dict[str, str], host_name: str | None) -> dict[str, str]:
    """The host's proxy variables, for a sandbox, a build or an install."""
    return variables(found_in(host, host_name))


def _moved(url: str, host_name: str | None) -> str:
    scheme, _, rest = url.rpartition("://")
    login, at, place = rest.rpartition("@")
    name = place[: place.find("]") + 1] or place.partition(":")[0].rstrip("/")
    if host_name and (name.lower() in ("localhost", "[::1]", "0.0.0.0") or name.startswith("127.")):
        place = host_name + place.removeprefix(name)
    return f"{scheme or 'http'}://{login}{at}{place}"  # Node wants the scheme that curl takes as read
