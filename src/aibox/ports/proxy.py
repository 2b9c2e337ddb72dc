"""Dev URLs: the one Caddy sidecar that gives them to every sandbox."""

import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from aibox.config.model import Settings
from aibox.core.errors import AiboxError
from aibox.core.plan import Plan, Shared, Sidecar
from aibox.ports.inside.sockets import DOMAIN, PORTS_HEADER
from aibox.runtimes import shipped
from aibox.runtimes.http import Http
from aibox.runtimes.protocol import Check, Runtime, Started

NAME = "proxy"
IMAGE = "caddy:2-alpine"
CADDYFILE = shipped.IMAGES / "proxy/Caddyfile"
PUBLISH_TIMEOUT_S = 5  # Colima takes seconds to bring a port out of its virtual machine


def sidecar(settings: Settings) -> Sidecar:
    chosen = settings.proxy_port or 80
    return Sidecar(
        name=NAME,
        image=IMAGE,
        command=("caddy", "run", "--config", "/etc/caddy/Caddyfile"),
        user="65534:65534",
        env={"XDG_DATA_HOME": "/tmp", "XDG_CONFIG_HOME": "/tmp"},
        files={"/etc/caddy/Caddyfile": CADDYFILE.read_bytes()},
        capabilities=("NET_BIND_SERVICE",),  # the image's program is marked as needing it
        ready="serving initial configuration",
        shared=Shared(
            port=80,
            host_ports=(80, 8080) if chosen == 80 else (chosen,),
            setting="proxy_port",
            address_variable="FRONT_ADDRESS",
        ),
        warning="dev servers get no URLs for now",
    )


def with_url(started: Started) -> Started:
    """Tell a sandbox's programs where the user finds their servers."""
    proxy = started.sidecars.get(NAME)
    if not (base := url_base(started.hostname, proxy.port if proxy else None)):
        return started
    env = {**started.env, "AIBOX_URL_BASE": base}
    return replace(started, env=env, inputs=(*started.inputs, str(CADDYFILE)))


def port_of(runtime: Runtime) -> int | None:
    """The proxy's, if it is running."""
    proxy = runtime.sidecars.find(NAME) if runtime.sidecars else None
    return proxy.port if proxy else None


def url_base(hostname: str | None, port: int | None) -> str | None:
    """What follows `http://PORT.` in the URLs of a sandbox. `port` is the proxy's."""
    return f"{hostname}.{DOMAIN}" + ("" if port == 80 else f":{port}") if hostname and port else None


def open_ports(runtime: Runtime, base: str) -> tuple[int, ...]:
    """Asks the sandbox's relay, which is far quicker than running a program there."""
    words = [] if _is_remote(runtime) else _ask(base)[1].split()
    return tuple(int(word) for word in words[:50] if word.isdecimal() and len(word) <= 5)


def caveats(runtime: Runtime, plan: Plan) -> list[str]:
    if "shared_sidecars" in runtime.features and _is_remote(runtime) and plan.net != "none":
        return ["Dev URLs answer on the engine's machine. `aibox ports forward PORT` brings a port here."]
    return []


def diagnose(runtime: Runtime, settings: Settings) -> Iterator[Check]:
    if not (runtime.sidecars and "shared_sidecars" in runtime.features):
        return
    try:
        with runtime.sidecars.trial(sidecar(settings)) as proxy:
            if _is_remote(runtime):
                check = Check("Proxy", f"on port {proxy.port} of the engine's machine")
            elif _answers(f"{DOMAIN}:{proxy.port}"):
                check = Check("Proxy", f"answers at 127.0.0.1:{proxy.port}")
            else:
                fix = "Let the engine publish ports, or pick another with `aibox config set proxy_port PORT`."
                check = Check("Proxy", f"it runs, but does not answer at 127.0.0.1:{proxy.port}", fix)
    except AiboxError as error:
        check = Check("Proxy", error.message, error.hint)
    yield check


def _is_remote(runtime: Runtime) -> bool:
    """Then the proxy is on another machine's loopback."""
    return bool(runtime.machine and runtime.machine.remote)


def _answers(host: str) -> bool:
    deadline = time.monotonic() + PUBLISH_TIMEOUT_S
    while _ask(host)[0] != 404:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _ask(host: str) -> tuple[int, str]:
    """The status of the proxy's reply, or 0 if there is none, and its list of ports."""
    address = "127.0.0.1", int(host.partition(":")[2] or 80)
    with suppress(OSError, ValueError, IndexError), socket.create_connection(address, timeout=2) as proxy:
        status, headers = Http(proxy).exchange(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        return status, headers.get(PORTS_HEADER.lower().encode(), b"").decode("latin-1")
    return 0, ""
