"""Start an agent for the page, reply to it, and answer its question."""

import re
import time
from dataclasses import dataclass
from typing import Self

from aibox.agents.inside import attention
from aibox.context import Context
from aibox.conversations.catalog import Catalog
from aibox.conversations.inside.model import Conversation
from aibox.conversations.resume import context_for
from aibox.core.errors import AiboxError, NotFound, Outdated, UsageError
from aibox.core.names import valid_label
from aibox.core.text import harmless, size
from aibox.detached import client
from aibox.detached.inside.control import wait
from aibox.workspaces import copies

_MAX_PROMPT_BYTES = 100_000  # Linux takes 128 KiB in one argument
_TIMEOUT_S = 30
_POLL_S = 0.3
_REDRAW_S = 5
_ESCAPE = "\x1b"
_OPTION = re.compile(r"\W*([1-9])\. +(\S.*?)[ │┃]*")
_ONWARD = re.compile(
    r"\W*(Next|Submit) *"
)  # Claude's line below a list of boxes to tick, which has no number
_AT_SUBMIT = re.compile(r"^ *❯ +Submit *$", re.MULTILINE)
_ONCE = re.compile(r"(Yes|Allow)\b(?!.*\b(again|all|always|keep|mode|remember|session)\b)", re.IGNORECASE)
_ASKING_LINES = 4  # above a menu


def start(context: Context, agent: str, prompt: str, new_workspace: str | None, *, yolo: bool) -> str:
    """Returns the id of the detached program."""
    if agent not in context.agents:
        raise UsageError(f"there is no agent {agent!r}", f"There are: {', '.join(context.agents)}.")
    if len(prompt.encode()) > _MAX_PROMPT_BYTES:
        raise UsageError(
            f"the prompt is longer than {size(_MAX_PROMPT_BYTES)}",
            "Nothing was started. Put it in a file in the project, and name that file.",
        )
    if new_workspace is not None:
        if valid_label(new_workspace, "a workspace's name") in copies.names(context):
            raise UsageError(f"there is a workspace {new_workspace} already", "Pick it, or another name.")
        context = context_for(context, context.project.path, new_workspace)
    first = [*context.agents[agent].prompt, as_argument(prompt)] if prompt.strip() else []
    return client.start(context, [agent, *first], yolo=yolo)


def as_argument(prompt: str) -> str:
    """With a space, no agent takes a prompt for an option, a file or a subcommand such as `update`."""
    prompt = prompt.strip()
    return f" {prompt}" if prompt[0] in "-@" else prompt if " " in prompt else f"{prompt} "


def await_row(context: Context, catalog: Catalog, program: str) -> str:
    """The id of the conversation that a new agent has open."""
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        if row := _row_of(catalog, program):
            return row.id
        if not (last := client.snapshot(context.runtime, program)).program.running:
            raise AiboxError("the agent ended as it started", harmless(last.screen).strip()[-1000:])
        time.sleep(_POLL_S)
    return program


@dataclass(frozen=True)
class Screen:
    text: str
    options: list[str]  # of its last numbered list, from 1 on
    menu: str  # that list, with the lines above it
    onward: bool = False  # the last option ends a choice of several

    @classmethod
    def parse(cls, text: str) -> Self:
        lines, options, first, last = text.split("\n"), list[str](), 0, 0
        for at, line in enumerate(lines):
            if (found := _OPTION.fullmatch(line)) and found[1] == "1":
                options, first, last = [found[2]], at, at + 1
            elif found and int(found[1]) == len(options) + 1:
                options, last = [*options, found[2]], at + 1
        onward = _ONWARD.fullmatch(lines[last]) if options and last < len(lines) else None
        menu = "\n".join(lines[max(first - _ASKING_LINES, 0) : last])
        return cls(text.strip("\n"), [*options, onward[1]] if onward else options, menu, bool(onward))

    @property
    def once(self) -> str:
        """The number of the option that grants a permission this one time, if there is one."""
        return next((str(at) for at, option in enumerate(self.options, 1) if _ONCE.match(option)), "")


def answer(context: Context, name: str, *, allow: bool, since: float) -> None:
    """Grant or refuse the permission that a detached agent has waited for `since` then, and no later one."""
    runtime = client.runtime_of(context, name)
    with context.folders.lock("answering"):  # a second answer would go to whatever comes next
        found = next(
            (each for each in runtime.store.listing(attention.survey) if each.program.id == name), None
        )
        agent = found.agent if found and found.program.typed < since else None
        if not agent or agent.waiting_for != "permission" or abs(agent.since - since) > 0.001:
            raise AiboxError("that question is no longer open", "Nothing was typed.")
        record = context.agents.get(agent.agent)
        keys = record and (record.allow_keys if allow else record.deny_keys)
        if keys and keys.isdigit() and allow:  # the options differ by tool, mode and version
            keys = Screen.parse(harmless(client.snapshot(runtime, name).screen)).once
        if not keys:
            raise AiboxError(
                f"aibox has no key for this question of {agent.agent}",
                f"Nothing was typed. `aibox attach {name}` joins it.",
            )
        client.press(runtime, name, keys)


@dataclass(frozen=True)
class DetachedAgent:
    """An answer is for the question that began at `since`, and is refused at any other."""

    context: Context
    catalog: Catalog
    program: str

    def screen(self) -> Screen:
        return Screen.parse(harmless(client.snapshot(self.context.runtime, self.program).screen))

    def reply(self, text: str, since: float) -> None:
        """In a dialog, the text would be keys, and its Enter would choose whatever is selected."""
        if not text.strip():
            raise UsageError("there is no text to send")
        if (row := self._row()).waiting_for != "prompt":
            _require_question(row, since)
            client.press(self.context.runtime, self.program, _ESCAPE)
            if not wait(lambda: self._row().waiting_for == "prompt", _TIMEOUT_S):
                raise AiboxError(
                    "the agent has not left its question",
                    f"Only Esc was pressed. `aibox attach {self.program}` joins it.",
                )
        client.send(self.context.runtime, self.program, harmless(text.replace("\r\n", "\n")))

    def permit(self, since: float, *, allow: bool) -> None:
        answer(self.context, self.program, allow=allow, since=since)

    def choose(self, since: float, menu: str, number: int) -> None:
        """One wait can have several questions, so the menu must be the same too."""
        _require_question(self._row(), since)
        screen = self.screen()
        if screen.menu != menu or not 1 <= number <= len(screen.options):
            raise _moved_on()
        if screen.onward and number == len(screen.options):
            self._go_on(screen)
        else:
            self._press(str(number), screen)

    def _press(self, keys: str, screen: Screen) -> None:
        """Returns once the agent has drawn the effect, since the page looks for the next menu at once."""
        client.press(self.context.runtime, self.program, keys)
        wait(lambda: self.screen().menu != screen.menu, _REDRAW_S)

    def _go_on(self, screen: Screen) -> None:
        """Tab leads to the next question, or else to Submit."""
        if not _AT_SUBMIT.search(screen.text):
            self._press("\t", screen)
        if _AT_SUBMIT.search((screen := self.screen()).text):
            self._press("\r", screen)

    def _row(self) -> Conversation:
        if row := _row_of(self.catalog, self.program):
            return row
        raise NotFound("that agent has ended", "Nothing was typed.")


def _row_of(catalog: Catalog, program: str) -> Conversation | None:
    return next((each for each in catalog.listing().conversations if each.program == program), None)


def _require_question(row: Conversation, since: float) -> None:
    if (row.waiting_for, row.since) != ("answer", since):
        raise _moved_on()


def _moved_on() -> Outdated:
    return Outdated("the agent has moved on since you last saw it", "Nothing was typed.")
