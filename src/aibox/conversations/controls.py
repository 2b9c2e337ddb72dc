"""The routes that only the host's page has. Each checks its request, and runs a command's own code."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from aibox.agents.inside.transcripts import Json
from aibox.context import Context
from aibox.conversations import review, steering
from aibox.conversations.catalog import Catalog
from aibox.conversations.inside.model import Place
from aibox.conversations.resume import context_for, places
from aibox.core.errors import Declined, NotFound, UsageError
from aibox.core.text import harmless
from aibox.core.ui import Silent
from aibox.ports import servers
from aibox.sandboxes import survey
from aibox.workspaces import command as work

Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class _Request(BaseModel):
    agreed: list[str] = []  # the questions to which the user said yes, word for word
    declined: list[str] = []


class _InSandbox(_Request):
    project: str
    workspace: str | None = None
    machine: str | None = None


class _InWorkspace(_InSandbox):
    workspace: str


class _Start(_InSandbox):
    agent: str
    prompt: Text
    new_workspace: str | None = None
    yolo: bool = False


class _Apply(_InWorkspace):
    seen: str
    markers: bool = False


class _Branch(_InWorkspace):
    seen: str
    branch: Text


class _Run(_InSandbox):
    run: int


class _Undo(_Run):
    seen: str


class _ToAgent(_Request):
    program: str
    machine: str | None = None


class _ToWaiting(_ToAgent):
    since: float


class _Reply(_ToWaiting):
    text: str


class _Permit(_ToWaiting):
    allow: bool


class _Choose(_ToWaiting):
    menu: str
    number: int


R = TypeVar("R", bound=_Request)
S = TypeVar("S", bound=_InSandbox)


class _Unanswered(Declined):
    """Its message is the question."""


class _Offer(_Unanswered):
    """The command also goes on after a no."""


class _PageUi(Silent):
    """Keeps what a command says. A question ends the request, and the page repeats that with the answer."""

    def __init__(self, request: _Request) -> None:
        self._agreed, self._declined = request.agreed, request.declined
        self.said: list[str] = []
        self.warnings: list[str] = []

    def say(self, text: str) -> None:
        self.said.append(harmless(text))

    def warn(self, text: str) -> None:
        self.warnings.append(harmless(text))

    def confirm(self, question: str) -> None:
        if harmless(question) not in self._agreed:
            raise _Unanswered(harmless(question))

    def ask(self, question: str) -> bool:
        if harmless(question) not in (*self._agreed, *self._declined):
            raise _Offer(harmless(question))
        return harmless(question) in self._agreed


class HostControls:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self._typing = threading.Lock()  # a second tab must see what the first one did

    def get(self, name: str, params: Mapping[str, str]) -> Json:
        match name:
            case "sandboxes":
                return self._sandboxes()
            case "screen":
                return asdict(self._agent(_parse(_ToAgent, params)).screen())
            case "work":
                return asdict(review.work(self._sandbox(_parse(_InWorkspace, params))))
            case "runs":
                return {"runs": [*map(asdict, review.runs(self._sandbox(_parse(_InSandbox, params))))]}
            case "run":
                request = _parse(_Run, params)
                return asdict(review.run_diff(self._sandbox(request), request.run))
            case "servers":
                return {"servers": [*map(asdict, _servers(self._sandbox(_parse(_InSandbox, params))))]}
        raise NotFound("there is no such page")

    def post(self, name: str, body: bytes) -> Json:
        match name:
            case "start":
                start = _parse(_Start, body)
                there = self._sandbox(start)
                program = steering.start(
                    there, start.agent, start.prompt, start.new_workspace, yolo=start.yolo
                )
                return {"id": steering.await_row(there, self._catalog, program)}
            case "reply" | "permit" | "choose":
                with self._typing:
                    self._type(name, body)
                return {}
            case "apply":
                return self._run(_parse(_Apply, body), _apply)
            case "branch":
                return self._run(_parse(_Branch, body), _branch)
            case "drop":
                return self._run(_parse(_InWorkspace, body), _drop)
            case "undo":
                return self._run(_parse(_Undo, body), _undo)
        raise NotFound("there is no such page")

    def _sandboxes(self) -> Json:
        context = self._context
        running = {(f.sandbox.project.path, f.sandbox.workspace) for f in context.runtime.find() if f.running}
        return {
            "sandboxes": [
                asdict(place) | {"running": (place.project, place.workspace) in running}
                for place in places(context)
            ],
            "agents": [{"name": name, "title": agent.title} for name, agent in context.agents.items()],
        }

    def _run(self, request: S, command: Callable[[Context, S], None]) -> Json:
        ui = _PageUi(request)
        try:
            command(self._sandbox(request, ui), request)
        except _Unanswered as unanswered:
            return {"question": unanswered.message, "offer": isinstance(unanswered, _Offer)}
        except work.Conflicts as conflicts:
            return {"conflicts": harmless(conflicts.message)}
        return {"said": ui.said, "warnings": ui.warnings}

    def _sandbox(self, request: _InSandbox, ui: Silent | None = None) -> Context:
        """Only a project that aibox has run in, so that no request can name just any folder."""
        machine = survey.on_machine(self._context, request.machine)
        known = places(machine)
        if request.workspace and Place(request.project, request.workspace) not in known:
            raise NotFound(
                f"{request.project} has no workspace {request.workspace}", "It may have been dropped."
            )
        if not any(place.project == request.project for place in known):
            raise NotFound(f"aibox knows no project at {request.project}", "Pick one from the list.")
        there = context_for(machine, request.project, request.workspace)
        there.ui = ui or Silent()
        return there

    def _type(self, name: str, body: bytes) -> None:
        agent = self._agent(_parse(_ToAgent, body))
        if name == "reply":
            reply = _parse(_Reply, body)
            agent.reply(reply.text, reply.since)
        elif name == "permit":
            permit = _parse(_Permit, body)
            agent.permit(permit.since, allow=permit.allow)
        else:
            choice = _parse(_Choose, body)
            agent.choose(choice.since, choice.menu, choice.number)

    def _agent(self, request: _ToAgent) -> steering.DetachedAgent:
        there = survey.on_machine(self._context, request.machine)
        return steering.DetachedAgent(there, self._catalog, request.program)


def _apply(context: Context, request: _Apply) -> None:
    work.apply_files(context, request.workspace, markers=request.markers, again=False, seen=request.seen)


def _branch(context: Context, request: _Branch) -> None:
    work.make_branch(context, request.workspace, request.branch, None, request.seen)


def _drop(context: Context, request: _InWorkspace) -> None:
    work.drop_one(context, request.workspace)
    context.ui.say(f"Dropped {request.workspace}.")


def _undo(context: Context, request: _Undo) -> None:
    review.undo(context, request.run, request.seen)


def _servers(context: Context) -> list[servers.Server]:
    found = servers.running(context)
    listening = servers.listening(context, found, servers.url_base(context, found)) if found else []
    return [server for server in listening if server.program not in context.agents]  # Codex has a port


def _parse(kind: type[R], given: bytes | Mapping[str, str]) -> R:
    try:
        return kind.model_validate_json(given) if isinstance(given, bytes) else kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its body"
        raise UsageError(
            f"this request is not valid, in {where}: {first['msg']}", "Nothing was done."
        ) from None
