"""Claude Code.

Claude puts its worktrees in the main checkout. These hooks put them in the project instead, where they can
be written, and where the user finds them.
"""

import copy
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from aibox.agents.inside.settings import (
    Json,
    Unreadable,
    copy_defaults,
    has_login,
    load,
    merge_defaults,
    read,
    read_or_warn,
    table,
    warn,
    write,
)
from aibox.agents.inside.status import Observation, Run, conversation_id
from aibox.core import inside, presence
from aibox.core.agent import Agent, Api, KeyVariable, Part, Surroundings

PROFILE_FILES = (
    *("CLAUDE.md", "skills", "commands", "agents", "rules", "output-styles", "keybindings.json"),
    *("hooks", "statusline.sh", "statusline-command.sh"),  # what settings.json usually names
)
MERGED_FILES = ("settings.json", "mcp.json")  # key by key, where all others are copied
# These parts of a login live in .claude.json, not in the credentials file.
ACCOUNT_KEYS = ("oauthAccount", "primaryApiKey", "customApiKeyResponses")
BYPASS = "--dangerously-skip-permissions"
_RETENTION, _DAYS = "cleanupPeriodDays", 36500  # or it deletes conversations after 30 days
# These are in /etc/claude-code too, but an organisation's own settings take that file's place.
_SETTINGS = {_RETENTION: _DAYS, "skipDangerousModePermissionPrompt": True}
_OPT_OUTS = (
    *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_GROWTHBOOK"),
    *("DISABLE_BUG_COMMAND", "DISABLE_FEEDBACK_COMMAND"),
)
# What a Claude on the host sets for its commands, or an editor or app for that Claude. One that inherits
# these takes itself for a part of that run, and saves no transcript.
_OF_THE_HOST = (
    "ANTHROPIC_UNIX_SOCKET",
    *(
        f"CLAUDE_CODE_{prefix}"
        for prefix in (
            *("CHILD_", "SESSION_", "SESSIONS_", "MESSAGING_", "TMPDIR", "ENTRYPOINT", "EXECPATH"),
            *("TOOL_USE_ID", "LAUNCHED_BY_", "SHELL_HANDOVER_", "SSE_PORT", "IDE_HOST_", "BRIDGE_"),
            *("REMOTE", "RUNNER_", "SDK_", "DESKTOP_", "HOST_", "PROVIDER_MANAGED_BY_HOST"),
            *(f"{what}_FILE_DESCRIPTOR" for what in ("API_KEY", "OAUTH_TOKEN", "GATEWAY_TOKEN")),
            *("WEBSOCKET_AUTH_", "PERSONS_", "STARTER_"),
        )
    ),
)


def observe(run: Run) -> Iterator[Observation]:
    resumed = "" if run.has("--fork-session") else run.value_of("--resume", "-r")
    sight = Observation(run.has("-p", "--print"), conversation_id(run.value_of("--session-id") or resumed))
    while True:
        said = presence.read_record(run.home / ".claude/sessions", f"{run.pid}.json")
        # The file outlives a kill, and a later Claude may get the same pid.
        if presence.number(said.get("startedAt"), limit=2**47) >= 1000 * run.started - 1:
            sight = Observation(
                working=said["status"] == "busy" if "status" in said else sight.working,
                conversation=presence.text(said.get("sessionId")),
                remote=presence.text(said.get("bridgeSessionId")),
            )
        yield sight


def with_hooks(settings: Json, env: Mapping[str, str]) -> Json:
    """Add the hooks to Claude's default settings, unless those have their own."""
    own = settings.get("hooks", {})
    if inside.PART_OF_REPOSITORY not in env or not isinstance(own, dict) or "WorktreeCreate" in own:
        return settings
    command = f'{inside.GUEST} agents.claude_worktrees "$AIBOX_PROJECT"'
    hook = [{"hooks": [{"type": "command", "command": command}]}]
    return settings | {"hooks": {"WorktreeCreate": hook, "WorktreeRemove": hook} | own}


def worktree_hook(args: list[str]) -> int:
    event = json.load(sys.stdin)

    def git(*words: str) -> int:
        return subprocess.run(["git", "-C", args[0], *words], stdout=sys.stderr).returncode

    if event["hook_event_name"] == "WorktreeRemove":
        place = Path(event["worktree_path"])
        # Neither step is forced, so uncommitted files and unmerged commits stay.
        if (code := git("worktree", "remove", str(place))) == 0:
            git("branch", "--delete", f"worktree-{place.name}")
        return code

    place = Path(args[0], ".claude/worktrees", event["name"].replace("/", "+"))
    branch = f"worktree-{place.name}"
    if not (place / ".git").exists():
        known = git("show-ref", "--verify", "--quiet", f"refs/heads/{branch}") == 0
        if code := git("worktree", "add", str(place), *([branch] if known else ["-b", branch])):
            return code
    print(place)
    return 0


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
    return [*_retention_option(args), BYPASS if yolo else "--allow-dangerously-skip-permissions", *args]


def _retention_option(args: list[str]) -> list[str]:
    """It outranks a shorter period in a project's settings. Remote Control's server refuses it."""
    folders = (Path.home(), Path.cwd(), *Path.cwd().parents)
    files = (
        folder / ".claude" / name for folder in folders for name in ("settings.json", "settings.local.json")
    )
    overridden = any((read(path) or {}).get(_RETENTION, _DAYS) != _DAYS for path in files)
    if overridden and args[:1] not in (["remote-control"], ["rc"]):
        return ["--settings", json.dumps({_RETENTION: _DAYS})]
    return []


def _prepare(at: Surroundings) -> None:
    own = at.home / ".claude"
    record = at.home / ".aibox" / "claude-defaults.json"
    before = read(record) or {}
    given = dict(before)  # a part that cannot be given now is given at a later start
    whole = {path.name for path in at.profile.glob("*")} - {*MERGED_FILES}
    try:
        given["settings"] = _give_settings(at, before.get("settings", {}))
        given["files"] = copy_defaults(at.profile, whole, own, before.get("files", {}))
        given["mcp"] = _give_state(at, before.get("mcp", {}))
    finally:
        if given != before:
            write(record, given)


def _give_settings(at: Surroundings, before: Json) -> Json:
    """Returns the defaults that the home's settings now follow."""
    path = at.home / ".claude/settings.json"
    if (settings := read_or_warn(path)) is None:
        return before
    profile = _of_profile(at, "settings.json")
    now = (before if profile is None else with_hooks(profile, at.env)) | _SETTINGS
    if (merged := merge_defaults(settings, before, now)) != settings:
        write(path, merged)
    return now


def _give_state(at: Surroundings, before: Json) -> Json:
    """Answer the questions of a first start. Returns the MCP servers that the home now follows."""
    logged_in = has_login((at.login or at.home / ".claude") / ".credentials.json")
    profile = _of_profile(at, "mcp.json")
    now = before if profile is None else table(profile, "mcpServers")
    path = at.home / ".claude.json"
    try:
        with _editing(path) as config:
            config["hasCompletedOnboarding"] = True
            table(table(config, "projects"), at.project)["hasTrustDialogAccepted"] = True
            config["mcpServers"] = merge_defaults(table(config, "mcpServers"), before, now)
            # With no login to choose instead, the question whether to use the key has one answer.
            if (key := at.env.get("ANTHROPIC_API_KEY")) and not logged_in:
                approved = table(config, "customApiKeyResponses").setdefault("approved", [])
                approved += [key[-20:]] if key[-20:] not in approved else []
    except Unreadable as error:
        warn(path, error)
        return before
    return now


def _of_profile(at: Surroundings, name: str) -> Json | None:
    return read_or_warn(at.profile / name, hint=f"Mend it with `aibox profile edit {name}`.")


def _share_login(at: Surroundings) -> None:
    """Whichever side changed since the last look, this home or the shared folder, gives to the other."""
    if at.login is None or (config := read(at.home / ".claude.json")) is None:
        return
    record = at.home / ".aibox" / "claude-account.json"
    mine, last = _account(config), _account(read(record))
    # Neither an unreadable file nor a home that has lost its state is a logout.
    shared = last if (account := read(at.login / "account.json")) is None else _account(account)
    agreed = shared | mine if not last else shared if mine == last or not config else mine
    if agreed != shared:
        write(at.login / "account.json", agreed)
    if agreed != mine:
        with _editing(at.home / ".claude.json") as config:
            for key in ACCOUNT_KEYS:
                config.pop(key, None)
            config |= agreed
    if agreed != last:
        write(record, agreed)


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
        config = load(path)
        original = copy.deepcopy(config)
        yield config
        if config != original:
            write(path, config)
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
    variables=("ANTHROPIC_", "CLAUDE_CODE_", *_OPT_OUTS, *(f"!{prefix}" for prefix in _OF_THE_HOST)),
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
    system_settings=("/etc/claude-code",),
    resume=("--resume",),
    arguments=_arguments,
    prepare=_prepare,
    share_login=_share_login,
    observe=observe,
    login_variable="CLAUDE_SECURESTORAGE_CONFIG_DIR",
    # IS_SANDBOX lets root use bypass mode.
    env={"DISABLE_AUTOUPDATER": "1", "DISABLE_INSTALLATION_CHECKS": "1", "IS_SANDBOX": "1"},
)
