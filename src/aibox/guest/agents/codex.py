"""Codex."""

import json
import os
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from aibox.core.agent import Agent, Api, KeyVariable, Part, Surroundings
from aibox.guest.agents import codex_live, state
from aibox.guest.agents.state import Json

BYPASS = "--dangerously-bypass-approvals-and-sandbox"


def _arguments(args: list[str], yolo: bool) -> list[str]:
    # Either flag twice is an error. The daemon would keep 400 MB in each home.
    wanted = ["--no-daemon", BYPASS] if yolo else ["--no-daemon"]
    return [flag for flag in wanted if flag not in args] + _base_url_settings() + args


def _base_url_settings() -> list[str]:
    """Codex takes a base URL as a setting alone, and a key from the environment only for another provider."""
    if not (url := os.environ.get("OPENAI_BASE_URL")):
        return []
    # A compressed request could not be captured as JSON.
    settings = [f"openai_base_url={json.dumps(url)}", "features.enable_request_compression=false"]
    own = Path.home() / ".codex"
    config = state.read(own / "config.toml", tomllib.loads)
    chosen = config is None or "model_provider" in config
    if os.environ.get("OPENAI_API_KEY") and not (chosen or (own / "auth.json").exists()):
        provider = f'name="aibox",base_url={json.dumps(url)},env_key="OPENAI_API_KEY"'
        settings += ["model_provider=aibox", f"model_providers.aibox={{{provider}}}"]
    return [word for setting in settings for word in ("-c", setting)]


def _prepare(at: Surroundings) -> None:
    login = state.has_login((at.login or at.home / ".codex") / "auth.json")
    if not (login or at.env.get("OPENAI_API_KEY")) and "AIBOX_URL_BASE" in at.env and os.isatty(2):
        hint = (
            "use a device code, or for the browser's way run `aibox ports forward 1455` in another terminal"
        )
        print(f"aibox: to sign in to Codex, {hint}.", file=sys.stderr)
    path = at.home / ".codex" / "config.toml"
    config = state.read_or_warn(path, tomllib.loads)
    if config is None or at.project in state.table(config, "projects"):
        return
    text = state.read_text(path)
    trust = f'\n[projects.{json.dumps(at.project, ensure_ascii=False)}]\ntrust_level = "trusted"\n'
    text += trust.replace("\n", state.line_end(text))
    try:
        tomllib.loads(text)
    except ValueError:
        return  # `projects` is written in a form that takes no more tables, so Codex asks for itself
    state.write_text(path, text)


def _parts(request: Json) -> Iterator[Part]:
    """For newer models, the instructions and the tools are items of the input, and tools come in groups."""
    items = request.get("input", [])
    told = [item for item in items if item.get("role") in ("developer", "system") and "tools" not in item]
    yield "system prompt", [*filter(None, [request.get("instructions")]), *told]
    for group in (group for holder in (request, *items) for group in holder.get("tools", [])):
        for tool in group.get("tools", [group]):
            yield f"tool {tool.get('name') or tool.get('type')}", tool
    yield "messages", [item for item in items if item not in told and "tools" not in item]


AGENT = Agent(
    name="codex",
    title="Codex",
    package="@openai/codex",
    variables=("OPENAI_",),
    hosts=("api.openai.com", "auth.openai.com", "chatgpt.com"),
    api=Api(
        base_variable="OPENAI_BASE_URL",
        upstream="https://api.openai.com/v1",
        keys=tuple(
            KeyVariable(name, "authorization", "Bearer ") for name in ("OPENAI_API_KEY", "CODEX_API_KEY")
        ),
        requests=("/responses",),
        parts=_parts,
        detours={"chatgpt-account-id": "https://chatgpt.com/backend-api/codex"},
    ),
    secrets=(".codex",),
    history=(".codex/sessions", ".codex/archived_sessions"),
    transient=(".codex/history.jsonl", ".codex/session_index.jsonl", ".codex/log", ".codex/tmp"),
    note=".codex/AGENTS.md",
    project_settings=(".codex/config.toml",),
    system_settings=("/etc/codex",),
    resume=("resume",),
    arguments=_arguments,
    prepare=_prepare,
    observe=codex_live.observe,
    login_links=(".codex/auth.json",),
)
