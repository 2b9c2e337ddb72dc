"""The network of a build that a project or a kit has written: behind the router, as a sandbox is."""

import json
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import Any

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.firewall import is_metadata, rules_for
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Plan
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.images import Guard, Images, base, trusting
from aibox.runtimes.docker.networks import Networks
from aibox.runtimes.docker.router import BUILD_LOCK
from aibox.runtimes.docker.sidecars import DockerSidecars

_BUILD = Sandbox(Project("/"), "build")  # the router knows only sandboxes, and none is made of that folder


class BuildNetwork:
    def __init__(self, engine: Engine, builder: Images, sidecars: DockerSidecars, folders: Folders) -> None:
        self._builder, self._sidecars, self._folders = builder, sidecars, folders
        self._networks, self._router = Networks(engine), sidecars.router

    def builder(self, plan: Plan) -> Images:
        """Under `allowlist` and `none` too a kit has the internet, since it sees no project."""
        stock = trusting(base(plan.image.node_version), plan.image.certificates)
        return self._builder.behind(Guard(None if plan.net == "open" else partial(self._routed, plan), stock))

    @contextmanager
    def _routed(self, plan: Plan, trusted: str, proxies: Iterable[str]) -> Iterator[str]:
        """The network's name. It also reaches the proxies, and the registries of the image `trusted`."""
        registries: Iterable[str] = ()
        with suppress(AiboxError):  # a private one is then named when it is refused
            registries = chain(*json.loads(self._sidecars.ask(trusted, "registries")).values())
        lent = (*plan.firewall.lent, *map(str, rules_for([*registries, *proxies])))
        try:
            with self._folders.lock(BUILD_LOCK):
                try:
                    network = self._networks.ensure(_BUILD, "internet")
                    self._router.route(replace(plan, sandbox=_BUILD, net="internet"))
                    if error := self._ask(set=asdict(replace(plan.firewall, lent=lent)), keep_lent=False):
                        raise AiboxError(
                            "the firewall did not take its rules", "Run the command again.", log=error
                        )
                    with self._explained():
                        yield network
                finally:
                    self._networks.remove(_BUILD)
        finally:
            self._router.remove()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        began = time.time()
        try:
            yield
        except AiboxError as error:
            refused = self._ask(seconds=time.time() - began)
            tried = [f"{host}:{port}" for host, port, _ in refused if not is_metadata(host)]
            if not tried:
                raise
            hint = "This machine and private networks are closed to the build. To allow what you trust:\n  "
            hint += shlex.join(["aibox", "net", "allow", *tried[:10]])
            raise AiboxError(error.message, f"{error.hint}\n{hint}", log=error.log) from error

    def _ask(self, **question: object) -> Any:
        router = self._router.find()
        answer = router and router.ask(json.dumps({"sandbox": _BUILD.id, **question}).encode())
        if not answer:
            raise AiboxError("the router has stopped", "Nothing was run. Run the command again.")
        return json.loads(answer)
