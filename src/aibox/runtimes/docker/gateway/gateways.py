"""The gateways of all sandboxes."""

from collections.abc import Iterator
from contextlib import contextmanager

from aibox.config.folders import Folders
from aibox.core.names import Sandbox
from aibox.core.plan import Image
from aibox.runtimes.docker.container import Container, sandbox_of
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.gateway import container
from aibox.runtimes.docker.gateway.gateway import DockerGateway
from aibox.runtimes.docker.images import Images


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
