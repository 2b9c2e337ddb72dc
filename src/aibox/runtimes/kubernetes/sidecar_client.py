"""Talk to a container beside the sandboxes. The warm path may come this way, so nothing slow is imported."""

import os
from contextlib import closing, suppress

from aibox.core.errors import AiboxError, Gone
from aibox.host.terminal import write
from aibox.runtimes.kubernetes.stream import NOT_RUN, Stream
from aibox.runtimes.kubernetes.wire import Api, is_up, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_PATIENCE_S = ((1, 3, 6), (3,), (17,))  # for each try at a question, by connection


class SidecarClient:
    """Meets `protocol.RunningSidecar`. It goes by labels, since the cluster may replace a service's pod."""

    port = None

    def __init__(self, cluster: str, labels: str, container: str, pod: str = "") -> None:
        """`pod` is the one that was up a moment ago, if any."""
        self.address: tuple[str, ...] = ("kubernetes", cluster, labels, container)
        self._cluster, self._labels, self._container = cluster, labels, container
        self._pod = pod

    def running(self) -> bool:
        self._pod = ""
        with suppress(AiboxError):
            api = Api.at(self._cluster)
            # Version 0 lets the API server answer from its memory.
            query = f"labelSelector={quoted(self._labels)}&resourceVersion=0"
            pods = api.ask("GET", f"{api.route('pods')}?{query}")[1].get("items") or ()
            self._pod = next((pod["metadata"]["name"] for pod in pods if is_up(pod)), "")
        return bool(self._pod)

    def revive(self) -> None:
        """The cluster sees to that."""

    def ask(self, question: bytes) -> bytes | None:
        """It is asked again, since a question may get mixed with another, or be answered before we listen."""
        tag = os.urandom(8).hex().encode() + b" "
        for attempt, tries in enumerate(_PATIENCE_S):
            if (attempt or not self._pod) and not self.running():
                break
            with suppress(Gone), closing(Stream(self._cluster, self._pod, self._container, [])) as stream:
                output = b""
                for seconds in tries:
                    stream.send(tag + question + b"\n")
                    for is_stdout, data in stream.pieces(silence_s=seconds):
                        *lines, output = (output + data * is_stdout).split(b"\n")
                        if answers := [line for line in lines if line.startswith(tag)]:
                            return answers[0].removeprefix(tag)
        return None

    def run(self, argv: list[str], streams: tuple[int, int, int]) -> int:
        if not self.running():
            raise Gone(f"the {self._container} is not running", NOT_RUN)
        with closing(Stream(self._cluster, self._pod, self._container, argv)) as stream:
            for is_stdout, data in stream.pieces(streams[0]):
                write(streams[1 if is_stdout else 2], data)
            return stream.exit_code()

    def log(self, *, since: float = 0, follow: bool = False, stderr: bool = False) -> "Iterator[bytes]":
        """Only its last lines so far."""
        if self.running():
            yield from Api.at(self._cluster).log(self._pod, self._container).encode().splitlines()
