"""Dev URLs, as launches, `status` and `doctor` meet them. Whatever goes wrong, programs still start."""

import os.path
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException, HTTPResponse

from aibox.core.errors import AiboxError
from aibox.core.plan import Plan
from aibox.core.ui import Ui
from aibox.guest.ports import DOMAIN, PORTS_HEADER
from aibox.runtimes.docker.container import Container
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.networks import NONE, Networks
from aibox.runtimes.docker.proxy import CADDYFILE, Proxy, Serving
from aibox.runtimes.protocol import Check, Started


class Urls:
    def __init__(self, engine: Engine, proxy: Proxy, ui: Ui) -> None:
        self._engine, self._proxy, self._ui = engine, proxy, ui

    @contextmanager
    def preparing(self, plan: Plan) -> Iterator[None]:
        """Get the proxy's slow work done while the block brings the sandbox up. `add` reports failures."""
        with ThreadPoolExecutor(1) as thread:
            if plan.net != "none":
                thread.submit(self._prepare, plan)
            yield

    def add(self, started: Started, container: Container) -> Started:
        if NONE in container.networks or not (label := container.labels.get("aibox.host")):
            return started
        try:
            serving = self._proxy.serve(*container.networks)
        except AiboxError as error:
            self._ui.warn(f"dev servers get no URLs for now: {error.message}. {error.hint}")
            return replace(started, settled=False)
        return replace(
            started,
            entrance=(*started.entrance, serving.id),  # so that the warm path notices a dead one
            env={**started.env, "AIBOX_URL_BASE": serving.url_base(label)},
            inputs=(*started.inputs, str(CADDYFILE)),
        )

    def limits(self, plan: Plan) -> list[str]:
        if self._engine.endpoint.machine.remote and plan.net != "none":
            return ["Dev URLs answer on the engine's machine. `aibox ports forward PORT` brings a port here."]
        in_a_vm = (
            sys.platform == "darwin"
            or "/desktop/" in self._engine.endpoint.socket
            or os.path.isdir("/mnt/wsl/docker-desktop")
        )
        if "/.orbstack/" in self._engine.endpoint.machine.address and plan.net != "none":
            return [
                "OrbStack keeps no networks apart: a sandbox may reach other projects' servers and dev URLs. "
                "`--net none` does not."
            ]
        if not (in_a_vm and self._engine.endpoint.socket and plan.net == "open"):
            return []
        return [
            "On Docker Desktop and its like, an open network reaches this machine's loopback, "
            "and so other projects' dev URLs. `--net allowlist` does not."
        ]

    def open_ports(self, url_base: str | None) -> tuple[int, ...]:
        """Asks the relay, which is far quicker than running a program in the sandbox."""
        reply = self._ask(url_base) if url_base else None
        words = reply.getheader(PORTS_HEADER, "").split() if reply else []
        return tuple(int(word) for word in words[:50] if word.isdecimal() and len(word) <= 5)

    def check(self) -> Check:
        if self._proxy.is_foreign():
            return Check("Proxy", "the bash aibox's is there, until the first sandbox starts")
        try:
            port = self._proxy.serve().port
            if not self._engine.endpoint.socket:
                return Check("Proxy", f"on port {port} of the engine's machine")
            if not self._answers(port):
                fix = "Let the engine publish ports, or pick another with `aibox config set proxy_port PORT`."
                return Check("Proxy", f"it runs, but does not answer at 127.0.0.1:{port}", fix)
            return Check("Proxy", f"answers at 127.0.0.1:{port}")
        except AiboxError as error:
            return Check("Proxy", error.message, error.hint)
        finally:
            self._proxy.retire()

    def _prepare(self, plan: Plan) -> None:
        found = Container.find(self._engine, plan.sandbox.container(self._engine.namespace))
        if found and found.ours:
            self._proxy.serve(*set(found.networks) - {NONE})
        elif self._proxy.find():  # else the store may yet refuse the launch, and no proxy is wanted
            self._proxy.serve(Networks(self._engine).ensure(plan.sandbox, plan.net))

    def _answers(self, port: int) -> bool:
        deadline = time.monotonic() + 5  # Colima takes seconds to bring a port out of its virtual machine
        while not ((reply := self._ask(f"{DOMAIN}:{port}")) and reply.status == 404):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def _ask(self, host: str) -> HTTPResponse | None:
        if not self._engine.endpoint.socket:
            return None  # the proxy is on another machine's loopback
        proxy = HTTPConnection("127.0.0.1", int(host.partition(":")[2] or 80), timeout=2)
        with suppress(OSError, HTTPException), closing(proxy):
            proxy.request("GET", "/", headers={"Host": host})
            return proxy.getresponse()
        return None


def base_of(listed: Json, serving: Serving | None) -> str | None:
    """The URL base of a sandbox in the engine's list of containers, if it has one."""
    label = listed["Labels"].get("aibox.host")
    online = NONE not in listed["NetworkSettings"]["Networks"]
    return serving.url_base(label) if serving and label and online else None
