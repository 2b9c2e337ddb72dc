"""Split a Claude config folder that all projects shared among the projects' homes and the profile.

A conversation goes to the project whose `claude-projects` held it, else to the folder that its messages name,
else to the one project of `.claude.json` that fits. Its prompts, pastes and other files follow it. A
`claude -w` worktree counts as its project. The settings go to the profile, with the files that they name or
import, but not those that a script names in turn. The login becomes the shared one, unless the store has one.

What is placed leaves the folder. What stays behind, such as plugins, was not recognised, or its project is
not certain.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from aibox.agents.inside.claude.hooks import ACCOUNT_KEYS
from aibox.agents.inside.claude.transcripts import transcript_folder
from aibox.agents.inside.transcripts import Json, fields
from aibox.backup.inside.draft import (
    Draft,
    Maps,
    as_json,
    decode,
    entries,
    is_file,
    is_folder,
    json_field,
    lines_of,
    owner_of,
    parse_line,
    read_json,
)
from aibox.backup.inside.manifest import ACCOUNT, logged_in
from aibox.backup.inside.merge import put
from aibox.core.agent import builtin_agents
from aibox.core.files import beneath, open_beneath
from aibox.core.walk import walk_only
from aibox.store import layout

STATE = ".claude.json"
CREDENTIALS = ".credentials.json"
_FOR_THE_PROFILE = (
    *("settings.json", "keybindings.json", "CLAUDE.md"),
    *("skills", "commands", "agents", "rules", "output-styles"),
    *("hooks", "statusline.sh", "statusline-command.sh"),  # what settings.json usually names
)
_BY_SESSION = ("file-history", "todos", "tasks", "session-env", "debug")  # names in these start with its id
# These describe all projects, or a way of installing Claude that is gone.
_UNWANTED_KEYS = ("projects", "mcpServers", "githubRepoPaths", "installMethod", "autoUpdates", *ACCOUNT_KEYS)
_WORKTREES = "/.claude/worktrees/"

_MAX_READ_BYTES = 1 << 20
_FOLDER = r"""(?:(?:~|\$\{?HOME\}?|/root|/(?:home|Users)/[^/\s]+)"?/\.claude|\$\{?CLAUDE_CONFIG_DIR\}?)"?/"""
_IN_FOLDER = re.compile(_FOLDER)
# A name is one word, or runs up to a quote. What a command writes to, as a hook does to its log, is output.
_IN_COMMAND = re.compile(
    rf"""(?P<output>(?:>|\btee(?: -a)?)\s*["']?)?{_FOLDER}(?=(?P<quoted>[^"']*))(?P<word>[^\s"'`;|&<>()]+)"""
)
_IMPORT = re.compile(r"(?<![\w`])@((?:\\ |[^\s`)])+)")
_CLAUDE = builtin_agents()["claude"]
# Every project reads the profile, so it gets no login and no record of a session, even if a setting names it.
_PRIVATE = (
    *(path.removeprefix(".claude/") for path in (*_CLAUDE.history, *_CLAUDE.transient)),
    *("tasks", "plans", "paste-cache", "backups"),
)
_PRIVATE_FILE = re.compile(r"\.claude\..*|\.credentials.*|.*\.(log|jsonl)")

_CWD = json_field("cwd")
_MAX_UNHASHED_CHARS = 200  # a longer name ends in a hash, and versions of Claude differ in which


class SharedFolder:
    def __init__(self, draft: Draft, folder: Path, states: list[Path], maps: Maps) -> None:
        """`states` are the places where its `.claude.json` may be."""
        self._draft = draft
        self._folder = folder
        self._maps = maps
        found = [(state, file.stat().st_mtime_ns) for file in states if (state := read_json(file))]
        self._states = sorted(found, key=lambda pair: -pair[1])
        self._keys = {key for state, _ in found for key in fields(state.get("projects")) if _is_path(key)}
        self._owners: dict[str, str] = {}  # the project of each path
        self._sessions: dict[str, str] = {}  # the project of each conversation, by its id
        self.served: set[str] = set()  # the homes that it had something for

    def distribute(self) -> None:
        if is_folder(self._folder):
            self._draft.owner = owner_of(self._folder)
            self._note_placed_sessions()
            self._place_conversations()
            self._place_history()
            self._place_session_files()
            self._place_profile()
            self._place_login()
        for state, time in self._states:
            self._place_state(state, time)

    def _project(self, path: str) -> str:
        """The project that a recorded path belongs to. Claude also runs in a project's subfolders."""
        if path not in self._owners:
            known, mapped = self._draft.projects(), self._maps.apply(path)
            held = f".claude/projects/{transcript_folder(mapped)}"
            above = [it for it in known if beneath(mapped, [it]) and is_folder(self._peek(it, held))]
            alone = mapped if mapped in known else max(above, key=len, default=None)
            self._owners[path] = alone or mapped.partition(_WORKTREES)[0] or mapped
        return self._owners[path]

    def _peek(self, project: str, name: str) -> Path:
        return self._draft.peek(f"{layout.home(project)}/{name}")

    def _home(self, project: str) -> str | None:
        if home := self._draft.home(project):
            self.served.add(home)
        return home

    def _note_placed_sessions(self) -> None:
        """Layout 2 already kept conversations by project, but not their other files."""
        for project in self._draft.projects():
            for folder in entries(self._peek(project, ".claude/projects")):
                conversations = filter(is_conversation, entries(folder))
                self._sessions |= {it.stem: project for it in conversations}

    def _place_conversations(self) -> None:
        counts = self._draft.report.conversations
        for folder in entries(self._folder / "projects"):
            for entry, path in paths_in(folder, self._keys).items():
                if home := self._home(project := self._project(path)):
                    if is_transcript := is_conversation(entry):
                        self._sessions[entry.stem] = project
                    remap(self._draft, entry, self._maps)
                    name = f"{home}/.claude/projects/{transcript_folder(self._maps.apply(path))}/{entry.name}"
                    if put(self._draft, entry, name) and is_transcript:
                        counts[project] = counts.get(project, 0) + 1
            _drop_if_empty(folder)
        _drop_if_empty(self._folder / "projects")

    def _place_history(self) -> None:
        file = self._folder / "history.jsonl"
        by_home = defaultdict[str | None, list[bytes]](list)
        for line in lines_of(file):
            record = parse_line(line)
            session, path = str(record.get("sessionId")), record.get("project", "")
            project = self._sessions.get(session) or (self._project(path) if _is_path(path) else None)
            if project and "sessionId" in record:
                self._sessions[session] = project
            home = project and self._home(project)
            by_home[home].append(self._maps.rewrite(line, "project") if home else line)
            if home:
                self._copy_pastes(record, home)
        rest = by_home.pop(None, [])
        for home, lines in by_home.items():
            put(self._draft, self._draft.scratch(lines), f"{home}/.claude/history.jsonl")
        if rest:
            self._draft.rewrite(file, rest)
        elif is_file(file):
            file.unlink()

    def _copy_pastes(self, record: Json, home: str) -> None:
        """A long paste is kept beside the history, and two projects can have pasted the same."""
        for paste in fields(record.get("pastedContents")).values():
            name = f"paste-cache/{fields(paste).get('contentHash')}.txt"
            file = self._folder / name
            if file.stem.isalnum() and name.count("/") == 1 and is_folder(file.parent) and is_file(file):
                put(self._draft, self._draft.scratch([file.read_bytes()]), f"{home}/.claude/{name}")

    def _place_session_files(self) -> None:
        for kind in _BY_SESSION:
            for entry in entries(self._folder / kind):
                session = entry.name.partition("-agent-")[0].partition(".")[0]
                if (project := self._sessions.get(session)) and (home := self._home(project)):
                    put(self._draft, entry, f"{home}/.claude/{kind}/{entry.name}")
            _drop_if_empty(self._folder / kind)

    def _place_profile(self) -> None:
        named = _referenced_files(self._folder, (state.get("mcpServers") for state, _ in self._states))
        for name in _FOR_THE_PROFILE:
            if (entry := self._folder / name) in entries(self._folder):
                put(self._draft, entry, f"{layout.PROFILE}/{name}")
        for name in named:
            if is_file(self._folder / name):  # else it has gone with its folder
                put(self._draft, self._folder / name, f"{layout.PROFILE}/{name}")
                for parent in Path(name).parents[:-1]:
                    _drop_if_empty(self._folder / parent)

    def _place_login(self) -> None:
        """A login that the store has is newer, or at least in use."""
        login, file = layout.login("claude"), self._folder / CREDENTIALS
        if logged_in(self._draft.peek(login)):
            if is_file(file) and read_json(file) == read_json(self._draft.peek(f"{login}/{CREDENTIALS}")):
                file.unlink()
            return
        state = self._states[0][0] if self._states else {}
        account = {key: state[key] for key in ACCOUNT_KEYS if key in state}
        if account and (read_json(file) or account.get("primaryApiKey")):
            self._draft.write(f"{login}/{ACCOUNT}", as_json(account))
        if read_json(file):
            self._draft.write(f"{login}/{CREDENTIALS}", [file.read_bytes()])
            file.unlink()

    def _place_state(self, state: Json, time: int) -> None:
        """Each project gets its own entries, and those preferences that name no project."""
        paths = [json.dumps(key)[:-1] for key in self._keys | self._owners.keys() if key != "/"]
        preferences = {
            key: value
            for key, value in state.items()
            if key not in _UNWANTED_KEYS and not _mentions(json.dumps(value), paths)
        }
        by_home = defaultdict[str, Json](dict)
        for path, entry in fields(state.get("projects")).items():
            if _is_path(path) and (home := self._home(self._project(path))):
                mapped = self._maps.apply(path)
                by_home[home][mapped] = fields(entry) | by_home[home].get(mapped, {})
        for home, projects in by_home.items():
            content = as_json(preferences | {"projects": projects})
            put(self._draft, self._draft.scratch(content, mtime_ns=time), f"{home}/{STATE}")
        if servers := fields(state.get("mcpServers")):
            content = as_json({"mcpServers": servers})
            put(self._draft, self._draft.scratch(content, 0o644), f"{layout.PROFILE}/mcp.json")


def _mentions(text: str, paths: list[str]) -> bool:
    return '"/' in text and any(path in text for path in paths)


def _drop_if_empty(folder: Path) -> None:
    if is_folder(folder) and not entries(folder):
        folder.rmdir()


def _referenced_files(folder: Path, servers: Iterable[object]) -> list[str]:
    """The files that its settings, rules and MCP `servers` refer to, relative to `folder`."""
    settings = read_json(folder / "settings.json") or {}
    settings.pop("permissions", None)  # these mostly name what is to be kept from the agent
    found = {
        name
        for text in _strings([settings, *servers])
        for match in _IN_COMMAND.finditer(text)
        for name in map(posixpath.normpath, match.group("word", "quoted"))
        if not match["output"] and _read(folder, name) is not None
    }
    pending = ["CLAUDE.md", *(rule.path for rule in walk_only(folder, "rules") if rule.name.endswith(".md"))]
    imported = set()
    while pending:
        for name in _imports(folder, pending.pop()):
            if name not in imported and _read(folder, name) is not None:
                imported.add(name)
                pending.append(name)
    return sorted(found | imported)


def _imports(folder: Path, name: str) -> Iterator[str]:
    """An import is relative to the file that has it, and may end a sentence."""
    for path in _IMPORT.findall(_read(folder, name) or ""):
        path = path.replace("\\ ", " ").partition("#")[0].rstrip(".,;:")
        start = _IN_FOLDER.match(path)
        yield posixpath.normpath(
            path[start.end() :] if start else posixpath.join(posixpath.dirname(name), path)
        )


def _read(folder: Path, name: str) -> str | None:
    """The start of a file that may be shared. None if it is private, outside the folder, or behind a link."""
    if name.partition("/")[0] in _PRIVATE or _PRIVATE_FILE.fullmatch(posixpath.basename(name)):
        return None
    try:
        with open_beneath(folder, name) as file:
            return file.read(_MAX_READ_BYTES).decode(errors="replace")
    except (OSError, ValueError):
        return None


def _strings(values: list[object]) -> Iterator[str]:
    while values:
        if isinstance(value := values.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value


def paths_in(folder: Path, known: Iterable[str]) -> dict[Path, str]:
    """The path that each entry of a folder in `projects` belongs to, where that is certain.

    A folder's name does not tell, since `/a/b-c` and `/a/b/c` share one. Messages do.
    """

    def fits(path: str) -> bool:
        return (
            _is_path(path)
            and transcript_folder(path)[:_MAX_UNHASHED_CHARS] == folder.name[:_MAX_UNHASHED_CHARS]
        )

    inside = entries(folder)
    by_session = {it.stem: path for it in inside if (path := next(filter(fits, _cwds(it)), None))}
    candidates = {*by_session.values(), *filter(fits, known)}
    only = candidates.pop() if len(candidates) == 1 else None
    return {it: path for it in inside if (path := by_session.get(it.stem, only))}


def _is_path(text: object) -> bool:
    if not isinstance(text, str) or not text.startswith("/") or "\0" in text:
        return False
    return not any("\ud800" <= character <= "\udfff" for character in text)


def is_conversation(entry: Path) -> bool:
    return entry.suffix == ".jsonl" and not entry.name.startswith("agent-") and is_file(entry)


def remap(draft: Draft, entry: Path, maps: Maps, key: str = "cwd") -> None:
    """Map the paths that the JSON lines in a file, or in a folder's files, give for `key`."""
    if is_folder(entry):
        for inner in entries(entry):
            remap(draft, inner, maps, key)
    elif maps.pairs and entry.suffix == ".jsonl" and is_file(entry):
        with entry.open("rb") as lines:
            if all(maps.rewrite(line, key) == line for line in lines):
                return
            lines.seek(0)
            draft.rewrite(entry, (maps.rewrite(line, key) for line in lines))


def _cwds(entry: Path) -> Iterator[str]:
    if entry.suffix == ".jsonl" and is_file(entry):
        with entry.open("rb") as lines:
            for line in lines:
                yield from filter(None, (decode(match[2]) for match in _CWD.finditer(line)))
