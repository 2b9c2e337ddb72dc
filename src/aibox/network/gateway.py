"""Give a sandbox the gateway that its plan calls for, and take it away again.

They come from the image, the user and the tools' defaults.
Never from a home or a project, where a sandbox could add some.
"""

import json
import os
import subprocess
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import BinaryIO

from aibox.config.folders import Folders
from aibox.core import egress, inside, variables
from aibox.core.egress import PRESETS, Registries
from aibox.core.errors import AiboxError, Gone
from aibox.core.files import write_whole
from aibox.core.host_rules import Rule
from aibox.core.names import Sandbox
from aibox.core.plan import Image, Plan
from aibox.network import container, planning
from aibox.network.container import GatewayContainer, Log
from aibox.network.inside.messages import CONTROL, Crossing, Policy
from aibox.runtimes.docker import activity, images
from aibox.runtimes.docker.container import Container, sandbox_of
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.execute import Exec, Target
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.networks import NONE, Networks
from aibox.runtimes.protocol import Seen, Started, Tap

# A gateway that has just started needs a moment to make its socket.
_CONNECT = ["socat", "-t60", "STDIO,shut-close", f"UNIX-CONNECT:{CONTROL},retry=6000,interval=0.01"]


class Line:
    """One conversation. It opens with a request, which the gateway answers with `done` or `error`."""

    def __init__(self, says: BinaryIO, hears: BinaryIO) -> None:
        self._says, self._hears = says, hears

    def ask(self, request: Json) -> None:
        with suppress(BrokenPipeError):
            self._says.write(json.dumps(request, default=asdict).encode() + b"\n")
        reply, _ = next(self.messages(), ({}, b""))
        if "error" in reply:
            raise AiboxError(reply["error"], "Nothing was run. Change that variable, then try again.")
        if "done" not in reply:
            raise Gone("the gateway has stopped", "The network stays shut. Run the command again.")

    def messages(self) -> Iterator[tuple[Json, bytes]]:
        """Each with the bytes that follow it, until the gateway hangs up."""
        with suppress(ValueError):  # cut off
            for line in self._hears:
                size = (message := json.loads(line)).get("size", 0)
                if len(body := self._hears.read(size)) == size:
                    yield message, body

    def finish(self) -> None:
        self._says.close()


@contextmanager
def call(engine: Engine, container: str) -> Iterator[Line]:
    errand = Exec(Target(engine.endpoint.socket, engine.endpoint.context, container, "", "/"), _CONNECT, {})
    errand.start()
    (stdin, says), (hears, stdout) = os.pipe(), os.pipe()

    def carry() -> None:
        with open(stdin), open(stdout, "w"), open(os.devnull, "w") as nowhere, suppress(OSError, AiboxError):
            errand.carry(stdin, stdout, nowhere.fileno())
            errand.wait()

    threading.Thread(target=carry, daemon=True).start()
    with open(says, "wb", buffering=0) as saying, open(hears, "rb") as hearing:
        yield Line(saying, hearing)


class Presets:
    def __init__(self, engine: Engine, cache: Path, image: str, added: Registries) -> None:
        self._engine, self._image, self._added = engine, image, added
        self._known = cache / "registries" / image.rpartition(":")[2]

    def expand(self, entries: Iterable[str]) -> tuple[str, ...]:
        return tuple(rule for entry in entries for rule in self._rules(entry))

    def _rules(self, entry: str) -> list[str]:
        if entry not in PRESETS:
            return [entry]
        rules = planning.default_registries(entry)
        for url in (
            [] if PRESETS[entry] else [*self._registries().get(entry, ()), *self._added.get(entry, ())]
        ):
            with suppress(ValueError):  # a folder, say
                rules.append(str(Rule.of_url(url)))
        if not rules:
            raise AiboxError(
                f"the preset {entry} finds no address, in the image or in your own settings",
                "With `aibox config edit`, put its registry's host in place of the preset.",
            )
        return rules

    def _registries(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self._known.read_bytes()))
        labels = self._engine.label_options("helper")
        run = ["run", "--rm", "--pull=never", "--network=none", "--user=0", "--workdir=/", *labels]
        argv = [*self._engine.client, *run, f"--entrypoint={inside.GUEST}", self._image, "registries"]
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise AiboxError(
                "cannot ask the image where its package managers download from",
                "Name the hosts in `allow_hosts` in place of the preset.",
                log=done.stderr.decode(errors="replace"),
            )
        write_whole(self._known, done.stdout)
        return dict(json.loads(done.stdout))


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
    def _call(self) -> Iterator[Line]:
        if not (found := self._find()):
            raise AiboxError("the gateway was removed just now", "Run the command again.")
        with call(self._engine, found.id) as line:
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


class Gateways:
    def __init__(self, engine: Engine, builder: Images, folders: Folders) -> None:
        self._engine, self._builder, self._folders = engine, builder, folders

    def of(self, sandbox: Sandbox) -> DockerGateway:
        return DockerGateway(self._engine, self._builder, self._folders, sandbox)

    def sweep(self) -> None:
        """Retire those whose sandboxes have stopped, and with them their keys."""
        for item in self._engine.containers(container.ROLE, stopped_too=True):
            sandbox = sandbox_of(item["Labels"])
            box = Container.find(self._engine, sandbox.container(self._engine.namespace))
            if not (box and box.running):
                self.of(sandbox).retire()

    @contextmanager
    def renewed(self, image: Image) -> Iterator[None]:
        """After a block that clears images, build the gateway's with today's Squid, if it was in use."""
        used = self._engine.api.images(name=f"aibox-{container.ROLE}")
        yield
        if used:
            self._builder.renew(container.recipe(image))
