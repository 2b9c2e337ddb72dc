"""A sandbox's log of crossings: that of its gateway's container, after those of its earlier ones."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aibox.core.files import remove_tree, write_whole
from aibox.guest.gateway.messages import Crossing
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.gateway.container import GatewayContainer

KEPT_BYTES = 20 * 10**6


class Log:
    def __init__(self, engine: Engine, state: Path, sandbox_id: str) -> None:
        self._engine, self._sandbox_id = engine, sandbox_id
        self._folder = state / "crossings" / engine.record_name(sandbox_id)

    def keep(self, container: GatewayContainer) -> None:
        """Save the log of a container that is about to go. Doing so twice does no harm."""
        if text := b"".join(self._stream(container, follow=False)):
            write_whole(self._file(container), text, 0o600)
        total = 0
        for path in reversed(self._files()):
            with suppress(FileNotFoundError):
                if (total := total + path.stat().st_size) > KEPT_BYTES:
                    path.unlink()

    def forget(self) -> None:
        remove_tree(self._folder)

    def read(self, *, follow: bool) -> Iterator[Crossing]:
        shown: set[Path] = set()
        while True:
            container = GatewayContainer.find(self._engine, self._sandbox_id)
            own = self._file(container) if container else None
            for path in self._files():
                if path != own and path not in shown:
                    shown.add(path)
                    with suppress(FileNotFoundError):
                        yield from _crossings([path.read_bytes()])
            if container and own and own not in shown:
                for crossing in _crossings(self._stream(container, follow=follow)):
                    shown.add(own)  # only now, since one that has yet to start ends the stream at once
                    yield crossing
            if not follow:
                return
            time.sleep(0.5)

    def _stream(self, container: GatewayContainer, *, follow: bool) -> Iterator[bytes]:
        with suppress(EngineError):  # it has just been removed
            if follow:
                yield from self._engine.api.logs(container.id, stderr=False, stream=True, follow=True)
            else:
                yield self._engine.api.logs(container.id, stderr=False)

    def _file(self, container: GatewayContainer) -> Path:
        return self._folder / f"{container.created.replace(':', '')}.jsonl"

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.jsonl"))


def _crossings(pieces: Iterable[bytes]) -> Iterator[Crossing]:
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            with suppress(ValueError, TypeError):
                yield Crossing(**json.loads(line))
