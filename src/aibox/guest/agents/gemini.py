"""Gemini CLI."""

from collections.abc import Iterator
from contextlib import suppress

from aibox.core.agent import Agent, Api, KeyVariable, Part, Surroundings
from aibox.guest.agents import defaults, gemini_live, jsonc, state
from aibox.guest.agents.state import Json

BYPASS = "--yolo"
CREDENTIALS, ACCOUNTS = "oauth_creds.json", "google_accounts.json"
# These are no conversation, and refuse the options of one.
_SUBCOMMANDS = ("mcp", "extensions", "extension", "skills", "skill", "hooks", "hook", "gemma")


def _arguments(args: list[str], yolo: bool) -> list[str]:
    # Two ways of choosing the mode at once are an error.
    chosen = any(word.partition("=")[0] in (BYPASS, "-y", "--approval-mode") for word in args)
    return [BYPASS, *args] if yolo and not chosen and not (args and args[0] in _SUBCOMMANDS) else args


def _prepare(at: Surroundings) -> None:
    """Its system-wide settings count only if root owns them, so the defaults go into the home's."""
    path, record = at.home / ".gemini/settings.json", at.home / ".aibox/gemini-defaults.json"
    (at.home / ".gemini").mkdir(exist_ok=True)
    if (settings := state.read_or_warn(path, jsonc.loads)) is None:
        return  # Gemini does not start either
    now: Json = {
        "general": {
            "enableAutoUpdate": False,
            "enableAutoUpdateNotification": False,
            # Or it deletes conversations after 30 days. The minimum holds if a project switches that on.
            "sessionRetention": {"enabled": False, "minRetention": "36500d"},
        },
        "security": {"auth": {"selectedType": method} if (method := _login_method(at)) else {}},
    }
    before = state.read(record) or {}
    text = jsonc.updated(state.read_text(path), defaults.merge(settings, before, now))
    if not path.exists() or text.encode() != path.read_bytes():  # Gemini refuses a byte order mark, too
        state.write_text(path, text)
    if now != before:
        state.write(record, now)


def _login_method(at: Surroundings) -> str | None:
    """Without this answer it asks in every new home, even one that has a login."""
    if at.env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return "vertex-ai"
    if state.has_login((at.login or at.home / ".gemini") / CREDENTIALS):
        return "oauth-personal"
    return "gemini-api-key" if at.env.get("GEMINI_API_KEY") else None


def _share_logout(at: Surroundings) -> None:
    """A logout deletes only this home's link to the credentials, and then marks no account as active."""
    if at.login and (state.read(at.login / ACCOUNTS) or {}).get("active", "") is None:
        with suppress(FileNotFoundError):
            if (at.login / ACCOUNTS).stat().st_mtime > (at.login / CREDENTIALS).stat().st_mtime:
                (at.login / CREDENTIALS).unlink()


def _parts(request: Json) -> Iterator[Part]:
    yield "system prompt", request.get("systemInstruction")
    for group in request.get("tools", []):
        yield from ((f"tool {tool.get('name')}", tool) for tool in group.get("functionDeclarations", []))
    yield "messages", request.get("contents")


AGENT = Agent(
    name="gemini",
    title="Gemini CLI",
    package="@google/gemini-cli",
    # Not all of GEMINI_ and GOOGLE_, which also hold paths of the host, and the keys to other services.
    variables=(
        *("GEMINI_API_KEY", "GEMINI_MODEL", "GOOGLE_GEMINI_", "GOOGLE_GENAI_"),
        *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    ),
    hosts=("generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"),
    api=Api(
        base_variable="GOOGLE_GEMINI_BASE_URL",
        upstream="https://generativelanguage.googleapis.com",
        keys=(KeyVariable("GEMINI_API_KEY", "x-goog-api-key"),),
        requests=(":streamGenerateContent", ":generateContent"),
        parts=_parts,
    ),
    secrets=(".gemini",),
    history=(".gemini/tmp",),
    note=".gemini/GEMINI.md",
    project_settings=(".gemini/settings.json", ".gemini/.env"),
    system_settings=("/etc/gemini-cli",),
    resume=("--resume",),
    arguments=_arguments,
    prepare=_prepare,
    share_login=_share_logout,
    observe=gemini_live.observe,
    login_links=(f".gemini/{CREDENTIALS}", f".gemini/{ACCOUNTS}"),
    # Its own sandbox cannot start inside another one. With no browser, it logs in by a pasted code.
    env={"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_SANDBOX": "false", "NO_BROWSER": "true"},
)
