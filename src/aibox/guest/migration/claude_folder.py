"""Take apart a Claude config folder that all projects shared: to each its own, and the rest to the profile.

What is placed leaves the folder. What stays behind was not recognised, or its project is not certain.
"""

import json
from collections import defaultdict
from pathlib import Path

from aibox.agents.inside.claude import ACCOUNT_KEYS, PROFILE_FILES, transcript_folder
from aibox.guest.migration import claude_transcripts
from aibox.guest.migration.claude_references import named_files
from aibox.guest.migration.claude_transcripts import is_path
from aibox.guest.migration.draft import Draft, entries, is_file, is_folder, owner_of
from aibox.guest.migration.json_files import Json, as_json, lines_of, parse_line, read_json, table
from aibox.guest.migration.maps import Maps, within
from aibox.guest.migration.merge import put
from aibox.guest.store.logins import ACCOUNT, logged_in
from aibox.store import layout

STATE = ".claude.json"
CREDENTIALS = ".credentials.json"
_FOR_THE_PROFILE = ("settings.json", *PROFILE_FILES)
_BY_SESSION = ("file-history", "todos", "tasks", "session-env", "debug")  # names in these start with its id
# These describe all projects, or a way of installing Claude that is gone.
_UNWANTED_KEYS = ("projects", "mcpServers", "githubRepoPaths", "installMethod", "autoUpdates", *ACCOUNT_KEYS)
_WORKTREES = "/.claude/worktrees/"


class SharedFolder:
    def __init__(self, draft: Draft, folder: Path, states: list[Path], maps: Maps) -> None:
        """`states` are the places where its `.claude.json` may be."""
        self._draft = draft
        self._folder = folder
        self._maps = maps
        found = [(state, file.stat().st_mtime_ns) for file in states if (state := read_json(file))]
        self._states = sorted(found, key=lambda pair: -pair[1])
        self._keys = {key for state, _ in found for key in table(state.get("projects")) if is_path(key)}
        self._owners: dict[str, str] = {}  # the project of each path
        self._sessions: dict[str, str] = {}  # the project of each conversation, by its id
        self.served: set[str] = set()  # the homes that it had something for

    def take_apart(self) -> None:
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
            above = [it for it in known if within(mapped, it) and is_folder(self._peek(it, held))]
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
        """Layout 2 kept conversations apart already, but not what goes with them."""
        for project in self._draft.projects():
            for folder in entries(self._peek(project, ".claude/projects")):
                conversations = filter(claude_transcripts.is_conversation, entries(folder))
                self._sessions |= {it.stem: project for it in conversations}

    def _place_conversations(self) -> None:
        counts = self._draft.report.conversations
        for folder in entries(self._folder / "projects"):
            for entry, path in claude_transcripts.paths_in(folder, self._keys).items():
                if home := self._home(project := self._project(path)):
                    if is_conversation := claude_transcripts.is_conversation(entry):
                        self._sessions[entry.stem] = project
                    claude_transcripts.remap(self._draft, entry, self._maps)
                    name = f"{home}/.claude/projects/{transcript_folder(self._maps.apply(path))}/{entry.name}"
                    if put(self._draft, entry, name) and is_conversation:
                        counts[project] = counts.get(project, 0) + 1
            _drop_if_empty(folder)
        _drop_if_empty(self._folder / "projects")

    def _place_history(self) -> None:
        file = self._folder / "history.jsonl"
        by_home = defaultdict[str | None, list[bytes]](list)
        for line in lines_of(file):
            record = parse_line(line)
            session, path = str(record.get("sessionId")), record.get("project", "")
            project = self._sessions.get(session) or (self._project(path) if is_path(path) else None)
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
        for paste in table(record.get("pastedContents")).values():
            name = f"paste-cache/{table(paste).get('contentHash')}.txt"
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
        named = named_files(self._folder, (state.get("mcpServers") for state, _ in self._states))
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
        for path, entry in table(state.get("projects")).items():
            if is_path(path) and (home := self._home(self._project(path))):
                mapped = self._maps.apply(path)
                by_home[home][mapped] = table(entry) | by_home[home].get(mapped, {})
        for home, projects in by_home.items():
            content = as_json(preferences | {"projects": projects})
            put(self._draft, self._draft.scratch(content, mtime_ns=time), f"{home}/{STATE}")
        if servers := table(state.get("mcpServers")):
            content = as_json({"mcpServers": servers})
            put(self._draft, self._draft.scratch(content, 0o644), f"{layout.PROFILE}/mcp.json")


def _mentions(text: str, paths: list[str]) -> bool:
    return '"/' in text and any(path in text for path in paths)


def _drop_if_empty(folder: Path) -> None:
    if is_folder(folder) and not entries(folder):
        folder.rmdir()
