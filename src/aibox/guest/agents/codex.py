"""Codex."""

import json
import tomllib

from aibox.guest.agents import codex_live, state
from aibox.guest.agents.record import Agent, Surroundings
from aibox.guest.files import write_whole

BYPASS = "--dangerously-bypass-approvals-and-sandbox"


def _arguments(args: list[str], yolo: bool) -> list[str]:
    # Either flag twice is an error. The daemon would keep 400 MB in each home.
    wanted = ["--no-daemon", BYPASS] if yolo else ["--no-daemon"]
    return [flag for flag in wanted if flag not in args] + args


def _prepare(at: Surroundings) -> None:
    state.read_or_set_aside((at.login or at.home / ".codex") / "auth.json")
    path = at.home / ".codex" / "config.toml"
    if at.project in state.table(state.read_or_set_aside(path, tomllib.loads), "projects"):
        return
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    text += f'\n[projects.{json.dumps(at.project, ensure_ascii=False)}]\ntrust_level = "trusted"\n'
    try:
        tomllib.loads(text)
    except ValueError:
        return  # `projects` is written in a form that takes no more tables, so Codex asks for itself
    write_whole(path.resolve(), text.encode(), 0o600)


AGENT = Agent(
    name="codex",
    title="Codex",
    package="@openai/codex",
    variables=("OPENAI_",),
    hosts=("api.openai.com", "auth.openai.com", "chatgpt.com"),
    history=(".codex/sessions",),
    note=".codex/AGENTS.md",
    resume=("resume",),
    arguments=_arguments,
    prepare=_prepare,
    observe=codex_live.observe,
    login_links=(".codex/auth.json",),
)
