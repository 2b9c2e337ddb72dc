"""Stay by the gateway while a program runs, and tell the user afterwards what it saw."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from aibox.agents.inside.hooks import hooks_of
from aibox.context import Context
from aibox.core.agent import Agent
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath
from aibox.core.host_rules import Rule, is_bare
from aibox.core.plan import Plan
from aibox.core.text import one_line, plural
from aibox.network import gateway
from aibox.network.inside.messages import Crossing
from aibox.network.planning import GATEWAY, egress_of

MOST_NAMED = 10


@contextmanager
def watched(context: Context, plan: Plan) -> Iterator[None]:
    """Surround a program in a sandbox that is ready."""
    egress, directory = egress_of(plan), context.options.capture
    if egress.inject_keys and not any(route.keys for route in egress.routes):
        context.ui.warn(
            "inject_keys is on, but no API key is set. A subscription login does live in the sandbox."
        )
    sidecars = context.runtime.sidecars
    wanted = directory or plan.net == "allowlist"
    if not (sidecars and wanted and (running := sidecars.find(GATEWAY, plan.sandbox))):
        yield
        return

    project = plan.sandbox.project.path
    agents = {token: plan.agents[name] for token, name in egress.captured.items()}
    with (
        capture_into(directory, project, agents) if directory else nullcontext() as captured,
        gateway.watch(running, list(agents), captured.take if captured else None) as seen,
    ):
        yield
    if captured:
        context.ui.say(captured.summary())
    if advice := refusals(seen.refused, context.options.directory):
        context.ui.say(advice)
    if seen.cut_short:
        context.ui.warn("the gateway stopped while the program ran. The next run starts a new one.")


def refusals(refused: Iterable[Crossing], directory: str | None = None) -> str:
    """Name the refused hosts, but for those that the user has denied, and so knows of."""
    needs: dict[str, str] = {}  # the entry that would let it through, by what was refused
    for crossing in refused:
        with suppress(ValueError):  # a sandbox chose this name, and the user may paste it into a shell
            name = _entry(crossing.host, crossing.port)
            if crossing.refused == "unlisted":
                needs[name] = name
            elif crossing.address:
                address = _entry(crossing.address, crossing.port)
                needs[f"{name} (at the private address {crossing.address})"] = address
    if not needs:
        return ""
    named = list(needs)[:MOST_NAMED]
    more = f" and {len(needs) - len(named)} more (see `aibox net log`)" * (len(needs) > len(named))
    command = ["aibox", *(["-C", directory] if directory else []), "net", "allow"]
    command += dict.fromkeys(needs[name] for name in named)
    return (
        f"The allowlist refused {', '.join(named)}{more}. To allow what you trust:\n  {shlex.join(command)}"
    )


def _entry(host: str, port: int) -> str:
    entry = str(Rule.of(host, port))
    return f"{entry}:{port}" if is_bare(entry) else entry


class Capture:
    def __init__(self, name: str, folder: int, agents: Mapping[str, Agent]) -> None:
        """`folder` is open already, so a link that a sandbox puts in its place leads nowhere."""
        self._name, self._folder, self._agents = name, folder, agents
        taken = (re.fullmatch(r"(\d{1,9})\.json", file) for file in os.listdir(folder))
        self._number = max((int(match[1]) for match in taken if match), default=0)
        self._files: list[str] = []
        self._first: list[str] = []
        self._failure = ""

    def take(self, token: str, path: str, body: bytes) -> None:
        agent = self._agents[token]
        if not (agent.api and path.partition("?")[0].endswith(agent.api.requests)):
            return
        try:
            self._files.append(file := self._write(body))
        except OSError as error:
            self._failure = f"Some requests could not be written to {self._name}: {error.strerror}."
            return
        if not self._first:
            self._first = [f"The parts of the first, {file}, in bytes:", *breakdown(agent.name, body)]

    def summary(self) -> str:
        count = f"Captured {plural(len(self._files), 'model request')} in {self._name}."
        return "\n".join(filter(None, [count, *self._first, self._failure]))

    def _write(self, body: bytes) -> str:
        while True:
            self._number += 1
            name = f"{self._number:04}.json"
            try:
                file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)
            except FileExistsError:  # another run writes here too
                continue
            with open(file, "wb") as opened:
                opened.write(body)
            return name


@contextmanager
def capture_into(directory: str, project: str, agents: Mapping[str, Agent]) -> Iterator[Capture]:
    path = Path(os.path.abspath(os.path.expanduser(directory)))
    # Within the project, a link may be the sandbox's work.
    root = next((part for part in reversed(path.parents) if os.path.realpath(part) == project), path)
    with ExitStack() as held:
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
            folder = held.enter_context(folder_beneath(root, str(path.relative_to(root)), make=True))
            if not os.access(".", os.W_OK, dir_fd=folder):
                raise PermissionError(0, "it is not writable")
        except OSError as error:
            raise AiboxError(
                f"cannot capture into {directory}: {error.strerror}",
                "Nothing was run. Name a folder of yours. Inside the project, it may not be a link.",
            ) from error
        yield Capture(directory, folder, agents)


def breakdown(agent: str, body: bytes) -> list[str]:
    """One line for each part of a request. A sandbox wrote it, so it may be anything."""
    try:
        parts = hooks_of(agent).request_parts(json.loads(body))
        sizes = [(one_line(name)[:80], _size(part)) for name, part in parts]
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        sizes = []
    return [f"{size:>10,}  {name}" for name, size in [*sizes, ("in all", len(body))]]


def _size(part: object) -> int:
    text = json.dumps(part, ensure_ascii=False, separators=(",", ":")) if part else ""
    return len(text.encode(errors="replace"))
