"""Claude Code."""

import copy
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aibox.guest.agents import claude_live, claude_worktrees, defaults, state
from aibox.guest.agents.api import Api, KeyVariable, Part
from aibox.guest.agents.record import Agent, Surroundings
from aibox.guest.agents.state import Json

PROFILE_FILES = (
    *("CLAUDE.md", "skills", "commands", "agents", "rules", "output-styles", "keybindings.json"),
    *("hooks", "statusline.sh", "statusline-command.sh"),  # what settings.json usually names
)
MERGED_FILES = ("settings.json", "mcp.json")  # key by key, where all others are copied
# These parts of a login live in .claude.json, not in the credentials file.
ACCOUNT_KEYS = ("oauthAccount", "primaryApiKey", "customApiKeyResponses")
BYPASS = "--dangerously-skip-permissions"


def transcript_folder(path: str) -> str:
    """The folder under ~/.claude/projects that holds the conversations of a working directory."""
    raw = path.encode("utf-16-le", "surrogatepass")
    units = [int.from_bytes(raw[at : at + 2], "little") for at in range(0, len(raw), 2)]
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= 200:
        return name
    number = 0
    for unit in units:
        number = (number * 31 + unit + 2**31) % 2**32 - 2**31
    number, digits = abs(number), ""
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:200]}-{digits or 0}"


def _arguments(args: list[str], yolo: bool) -> list[str]:
    return [BYPASS if yolo else "--allow-dangerously-skip-permissions", *args]


def _prepare(at: Surroundings) -> None:
    own = at.home / ".claude"
    credentials = state.read_or_set_aside((at.login or own) / ".credentials.json")
    record = at.home / ".aibox" / "claude-defaults.json"
    before = state.read(record) or {}
    whole = {path.name for path in at.profile.glob("*")} - {*MERGED_FILES}
    now = {
        "files": defaults.copy_files(at.profile, whole, own, before.get("files", {})),
        "settings": claude_worktrees.with_hooks(state.read(at.profile / "settings.json") or {}, at.env),
        "mcp": state.table(state.read(at.profile / "mcp.json") or {}, "mcpServers"),
    }
    # Settings with a typo are the user's to mend, and Claude says so itself.
    if (settings := state.read(own / "settings.json")) is not None:
        merged = defaults.merge(settings, before.get("settings", {}), now["settings"])
        if merged != settings:
            state.write(own / "settings.json", merged)
    with _editing(at.home / ".claude.json") as config:
        config["hasCompletedOnboarding"] = True
        state.table(state.table(config, "projects"), at.project)["hasTrustDialogAccepted"] = True
        servers = state.table(config, "mcpServers")
        config["mcpServers"] = defaults.merge(servers, before.get("mcp", {}), now["mcp"])
        # With no login to choose instead, the question whether to use the key has one answer.
        if (key := at.env.get("ANTHROPIC_API_KEY")) and not credentials:
            approved = state.table(config, "customApiKeyResponses").setdefault("approved", [])
            approved += [key[-20:]] if key[-20:] not in approved else []
    if now != before:
        state.write(record, now)


def _share_login(at: Surroundings) -> None:
    """Whichever side changed since the last look, this home or the shared folder, gives to the other."""
    if at.login is None or (config := state.read(at.home / ".claude.json")) is None:
        return
    record = at.home / ".aibox" / "claude-account.json"
    mine, last, shared = map(_account, (config, state.read(record), state.read(at.login / "account.json")))
    # A home whose state was set aside has not logged out.
    agreed = shared | mine if not last else shared if mine == last or not config else mine
    if agreed != shared:
        state.write(at.login / "account.json", agreed)
    if agreed != mine:
        with _editing(at.home / ".claude.json") as config:
            for key in ACCOUNT_KEYS:
                config.pop(key, None)
            config |= agreed
    if agreed != last:
        state.write(record, agreed)


def _account(config: Json | None) -> Json:
    return {key: value for key, value in (config or {}).items() if key in ACCOUNT_KEYS}


@contextmanager
def _editing(path: Path) -> Iterator[Json]:
    """Change .claude.json under Claude's own lock, since a live Claude rewrites it at any moment."""
    lock = path.with_name(f"{path.name}.lock")
    for _ in range(100):
        with suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.02)  # after two seconds its holder is taken for dead
    try:
        config = state.read_or_set_aside(path)
        original = copy.deepcopy(config)
        yield config
        if config != original:
            state.write(path, config)
    finally:
        with suppress(OSError):
            lock.rmdir()


def _parts(request: Json) -> Iterator[Part]:
    yield "system prompt", request.get("system")
    yield from ((f"tool {tool.get('name')}", tool) for tool in request.get("tools", []))
    yield "messages", request.get("messages")


AGENT = Agent(
    name="claude",
    title="Claude Code",
    package="@anthropic-ai/claude-code",
    variables=("ANTHROPIC_", "CLAUDE_CODE_"),
    hosts=("api.anthropic.com", "platform.claude.com", "claude.ai", "claude.com"),
    api=Api(
        base_variable="ANTHROPIC_BASE_URL",
        upstream="https://api.anthropic.com",
        keys=(
            KeyVariable("ANTHROPIC_API_KEY", "x-api-key"),
            KeyVariable("ANTHROPIC_AUTH_TOKEN", "authorization", "Bearer "),
        ),
        requests=("/messages",),
        parts=_parts,
        env={"ENABLE_TOOL_SEARCH": "true"},
    ),
    secrets=(".claude", ".claude.json"),
    history=(".claude/projects",),
    transient=tuple(
        f".claude/{name}"
        for name in (
            *(".credentials.json", "history.jsonl", "sessions", "session-env", "file-history"),
            *("shell-snapshots", "debug", "todos"),
        )
    ),
    note=".claude/rules/aibox.md",
    project_settings=(".claude/settings*.json", ".mcp.json"),
    resume=("--resume",),
    arguments=_arguments,
    prepare=_prepare,
    share_login=_share_login,
    observe=claude_live.observe,
    login_variable="CLAUDE_SECURESTORAGE_CONFIG_DIR",
    # IS_SANDBOX lets root use bypass mode.
    env={"DISABLE_AUTOUPDATER": "1", "DISABLE_INSTALLATION_CHECKS": "1", "IS_SANDBOX": "1"},
)
