"""A launch's share of the proxy's work. Whatever goes wrong with it, the program still starts."""

from dataclasses import replace

from aibox.core.errors import AiboxError
from aibox.core.ui import Ui
from aibox.runtimes.docker.container import Container
from aibox.runtimes.docker.engine import Json
from aibox.runtimes.docker.networks import NONE
from aibox.runtimes.docker.proxy import CADDYFILE, Proxy, Serving
from aibox.runtimes.protocol import Started


def with_urls(started: Started, container: Container, proxy: Proxy, ui: Ui) -> Started:
    if NONE in container.networks or not (label := container.labels.get("aibox.host")):
        return started
    try:
        serving = proxy.serve(*container.networks)
    except AiboxError as error:
        ui.warn(f"dev servers get no URLs for now: {error.message}. {error.hint}")
        return replace(started, settled=False)
    return replace(
        started,
        entrance=(*started.entrance, serving.id),  # so that the warm path notices a dead one
        env={**started.env, "AIBOX_URL_BASE": serving.url_base(label)},
        inputs=(*started.inputs, str(CADDYFILE)),
    )


def base_of(listed: Json, serving: Serving | None) -> str | None:
    """The URL base of a sandbox in the engine's list of containers, if it has one."""
    label = listed["Labels"].get("aibox.host")
    online = NONE not in listed["NetworkSettings"]["Networks"]
    return serving.url_base(label) if serving and label and online else None
