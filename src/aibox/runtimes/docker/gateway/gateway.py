"""Give a sandbox the gateway that its plan calls for, and take it away again."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from aibox.config.folders import Folders
from aibox.core import egress, variables
from aibox.core.errors import AiboxError, Gone
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.guest.gateway.messages import Crossing, Policy
from aibox.runtimes.docker import activity, images
from aibox.runtimes.docker.container import Container
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.gateway import container, control
from aibox.runtimes.docker.gateway.container import GatewayContainer
from aibox.runtimes.docker.gateway.logs import Log
from aibox.runtimes.docker.gateway.presets import Presets
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.networks import NONE, Networks
from aibox.runtimes.protocol import Seen, Started, Tap


class DockerGateway:
    def __init__(self, engine: Engine, builder: Images, folders: Folders, sandbox: Sandbox) -> None:
        self._engine, self._builder, self._folders, self._sandbox = engine, builder, folders, sandbox
        self._networks = Networks(engine)
        self._log = Log(engine, folders.state, sandbox.id)

    def serve(self, started: Started, box: Container, plan: Plan) -> Started:
        """Go by the network that the sandbox is on: live programs may keep it narrower than its plan."""
        inside, wanted = next(iter(box.networks), NONE), plan.egress
        walled = inside == self._networks.name(self._sandbox, "allowlist")
        if not walled and not (wanted.routes and inside != NONE):
            if self._find() and not self._in_use(box):
                self.retire()
            # With a ticket, a key that is exported later would pass straight in.
            return replace(started, settled=False) if wanted.inject_keys else started

        policy = Policy(proxies=variables.found_in(dict(wanted.proxies), images.HOST))
        if walled:
            presets = self._presets(box, wanted.registries)
            allow, deny = presets.expand(wanted.allow), presets.expand(wanted.deny)
            policy = replace(policy, inside=self._subnet(inside), allow=allow, deny=deny)
        self._ensure(plan, inside)
        self._ask({"set_up": {"policy": policy, "lent": wanted.base_hosts, "routes": wanted.routes}})
        env = {**started.env, **(egress.through_gateway() if walled else {})}
        return replace(started, env=env, settled=False)  # each run brings its keys, and hears of refusals

    def retire(self, *, keep_log: bool = True) -> None:
        if found := self._find():
            with suppress(EngineError):  # a twin was quicker
                self._engine.api.stop(found.id, timeout=5)
            self._log.keep(found)
            self._engine.discard(found.id)
        if not keep_log:
            self._log.forget()

    def running(self) -> bool:
        return bool((found := self._find()) and found.running)

    def amend(self, allow: Sequence[str], deny: Sequence[str], registries: egress.Registries) -> None:
        if box := Container.find(self._engine, self._sandbox.container(self._engine.namespace)):
            presets = self._presets(box, registries)
            self._ask({"amend": {"allow": presets.expand(allow), "deny": presets.expand(deny)}})

    @contextmanager
    def watch(self, tokens: Sequence[str], tap: Tap | None) -> Iterator[Seen]:
        seen = Seen(cut_short=True)

        def listen() -> None:
            for message, body in line.messages():
                if "refused" in message:
                    seen.refused.append(Crossing(**message["refused"]))
                elif tap and "posted" in message:
                    tap(message["posted"], message["path"], body)
                else:
                    seen.cut_short = False
                    return

        with self._call() as line:
            line.ask({"watch": tokens})
            listener = threading.Thread(target=listen, daemon=True)
            listener.start()
            try:
                yield seen
            finally:
                line.finish()
                listener.join()

    def log(self, *, follow: bool = False) -> Iterator[Crossing]:
        return self._log.read(follow=follow)

    def _find(self) -> GatewayContainer | None:
        return GatewayContainer.find(self._engine, self._sandbox.id)

    def _in_use(self, box: Container) -> bool:
        return self._folders.in_use(self._sandbox) or bool(activity.programs(self._engine, box.id))

    def _ensure(self, plan: Plan, inside: str) -> None:
        image = self._builder.ensure(container.recipe(plan.image))
        outside = self._networks.ensure(self._sandbox, "open")
        found = self._find()
        if not (found and found.running and found.image == image and found.networks == {inside, outside}):
            self.retire()
            container.start(self._engine, self._sandbox, image, outside, inside)

    def _subnet(self, name: str) -> str:
        network = self._engine.get(f"/networks/{name}")
        if not (network and network["Internal"]):
            raise AiboxError(
                f"the network {name} is not internal, so the allowlist would not hold",
                "Nothing was run. After `aibox rm`, the next run makes it anew.",
            )
        return str(network["IPAM"]["Config"][0]["Subnet"])

    def _presets(self, box: Container, registries: egress.Registries) -> Presets:
        # The planned image, without the layer of packages that the sandbox chose for itself.
        return Presets(self._engine, self._folders.cache, box.labels["aibox.image"], registries)

    @contextmanager
    def _call(self) -> Iterator[control.Line]:
        if not (found := self._find()):
            raise AiboxError("the gateway was removed just now", "Run the command again.")
        with control.call(self._engine, found.id) as line:
            yield line

    def _ask(self, request: Json) -> None:
        try:
            with self._call() as line:
                line.ask(request)
        except Gone as error:
            found = self._find()
            raise AiboxError(
                "the gateway has stopped",
                "Nothing was run, and the network stays shut. The next run starts a new gateway.",
                log=self._engine.api.logs(found.id, stdout=False).decode(errors="replace") if found else "",
            ) from error
