"""Turn a flat or layout 2 store into layout 3."""

import os
import tempfile
from pathlib import Path

from aibox.core.walk import walk_only
from aibox.guest.archive import faults
from aibox.guest.archive.packing import pack
from aibox.guest.archive.unpacking import unpack
from aibox.guest.migration import claude_transcripts
from aibox.guest.migration.claude_folder import CREDENTIALS, STATE, SharedFolder
from aibox.guest.migration.draft import Draft, entries, is_folder, owner_of
from aibox.guest.migration.maps import Maps
from aibox.guest.migration.merge import put
from aibox.guest.migration.moving import move_projects
from aibox.guest.store.logins import agent_of
from aibox.store import layout
from aibox.store.inside import swap

DOTFILES = (".ssh", ".config", ".gitconfig", ".zshrc", ".zsh_history", ".zshenv", ".zprofile", ".netrc")
_SHARED = "shared/claude-cfg"  # layout 2
_FLAT = ".claude"  # which layout 2 still has, for the projects that never ran under it
# A project's own `.claude` holds settings, but none of these.
_SIGNS_OF_A_HOME = (STATE, f"{_FLAT}/{STATE}", f"{_FLAT}/{CREDENTIALS}", f"{_FLAT}/projects")


def require_flat_store(tree: Path) -> None:
    """Refuse an unpacked archive with no layout marker, unless it is the one home of all projects."""
    if not os.path.lexists(tree / _FLAT) and _is_claude_folder(tree):
        raise faults.foreign("it is one Claude folder. Unpack it, and give that to `aibox migrate FOLDER`")
    if not any(os.path.lexists(tree / sign) for sign in _SIGNS_OF_A_HOME):
        raise faults.foreign(f"it has neither {layout.MARKER} nor Claude's files at its top")


def upgrade(draft: Draft, maps: Maps) -> None:
    _make_way(draft)
    for project in draft.projects():
        _move_conversations_home(draft, project)
    move_projects(draft, maps)
    had_a_home = {layout.home(project) for project in draft.projects()}
    _take_apart(draft, _SHARED, [], maps)
    for home in sorted(_take_apart(draft, _FLAT, [draft.peek(STATE)], maps) - had_a_home):
        _inherit_dotfiles(draft, home)
    draft.write(layout.MARKER, [b"%d\n" % layout.VERSION], mode=0o644)
    draft.report.left += _leftovers(draft)


def _is_claude_folder(tree: Path) -> bool:
    """A home has a `.claude.json` too, so that alone does not tell."""
    signs = (CREDENTIALS, "history.jsonl", "projects/*/*.jsonl")
    return any(any(tree.glob(sign)) for sign in signs) or (
        is_folder(tree / "projects") and (tree / STATE).exists()
    )


def _make_way(draft: Draft) -> None:
    """The root was a home, where the names of layout 3 could be anything."""
    for part in draft.parts():
        is_slice = part == layout.PROFILE or agent_of(part)
        if part in (*swap.GROUPS, layout.CACHE) or (is_slice and not is_folder(draft.peek(part))):
            draft.set_aside(part)


def _move_conversations_home(draft: Draft, project: str) -> None:
    name = f"{layout.project(project)}/claude-projects"
    old = draft.edit(name)
    if is_folder(old):
        draft.owner = owner_of(old)
    home = draft.home(project)
    if is_folder(old):
        held = [entry for folder in entries(old) for entry in entries(folder)]
        draft.report.conversations[project] = sum(map(claude_transcripts.is_conversation, held))
        put(draft, old, f"{home}/.claude/projects")
        draft.touch(name)


def _take_apart(draft: Draft, name: str, beside: list[Path], maps: Maps) -> set[str]:
    folder = draft.edit(name)
    if existed := is_folder(folder):
        draft.touch(name)
    shared = SharedFolder(draft, folder, [folder / STATE, *beside] if existed else beside, maps)
    shared.take_apart()
    if existed and not entries(folder):
        folder.rmdir()
    return shared.served


def _inherit_dotfiles(draft: Draft, home: str) -> None:
    """Real copies: through a hard link, one project could change another's."""
    copies = Path(tempfile.mkdtemp(dir=draft.new.parent))
    for name in DOTFILES:
        if os.path.lexists(draft.root / name):
            unpack(pack(walk_only(draft.root, name)), copies)
            put(draft, copies / name, f"{home}/{name}")


def _leftovers(draft: Draft) -> list[str]:
    used = {layout.MARKER, layout.PROFILE, layout.AGENTS, *map(layout.project, draft.projects())}
    left = []
    for part in draft.parts():
        if part in (_SHARED, _FLAT) and is_folder(draft.peek(part)):
            left += [f"{part}/{entry.name}" for entry in entries(draft.peek(part))]
        elif part not in used and not agent_of(part):
            left.append(part)
    return left
