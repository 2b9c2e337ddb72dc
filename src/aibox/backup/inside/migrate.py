"""The jobs of a migration, which upgrade an old layout and merge in v1's volumes and backup folders.

Both `plan` and `apply` build the whole result as a draft. `apply` then swaps it in.

    layout 2   `.aibox-layout` holds 2. Claude's files are in `shared/claude-cfg` and each `claude-projects`
    flat       no marker. The root is the home of all projects, and each gets a copy of its DOTFILES
    v1         volumes `aibox-auth-*`, or copies of them, with Claude's files at the root or in `.claude`

The bash aibox's backups are a gzipped tar of one of the first two, with no manifest.
"""

import os
import re
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from aibox.backup.inside import claude_folder, tar
from aibox.backup.inside.archive import inline, pack, unpack
from aibox.backup.inside.claude_folder import CREDENTIALS, STATE, SharedFolder
from aibox.backup.inside.draft import Draft, Maps, Report, entries, is_folder, owner_of
from aibox.backup.inside.manifest import agent_of
from aibox.backup.inside.merge import move_projects, put
from aibox.core.errors import AiboxError
from aibox.core.names import hash6
from aibox.core.walk import walk, walk_only
from aibox.store import layout
from aibox.store.inside import swap
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

UNSORTED = "unsorted"  # in the store, for the rest of each source
_OUTER_STATE = ".claude.beside.json"  # the `.claude.json` that lay beside the folder
_LENGTH = struct.Struct(">I")

DOTFILES = (".ssh", ".config", ".gitconfig", ".zshrc", ".zsh_history", ".zshenv", ".zprofile", ".netrc")
_SHARED = "shared/claude-cfg"  # layout 2
_FLAT = ".claude"  # layout 1. Layout 2 keeps it for the projects that have not run since
# A project's own `.claude` holds settings, but none of these.
_SIGNS_OF_A_HOME = (STATE, f"{_FLAT}/{STATE}", f"{_FLAT}/{CREDENTIALS}", f"{_FLAT}/projects")
_SIGNS_OF_A_CONFIG = (CREDENTIALS, "history.jsonl", "projects/*/*.jsonl")


@dataclass(frozen=True)
class Migration:
    layout: int  # the store's, before
    holds_data: bool  # before
    report: Report
    projects: list[str]  # after


def plan(job: Job, names: list[str], pairs: list[list[str]]) -> Migration:
    """Change nothing. The sources that `names` lists come on the job's input."""
    with opened(job.root, old=True) as version, swap.staged(job.root) as folder:
        return _build(job, folder, version, names, Maps.of(pairs))


def apply(job: Job, names: list[str], pairs: list[list[str]], idle: list[str] | None) -> Migration:
    """`idle` lists the parts that no sandbox is using. None means all."""
    with opened(job.root, exclusive=True, old=True) as version, swap.staged(job.root) as folder:
        swap.await_host(job)
        planned = _build(job, folder, version, names, Maps.of(pairs))
        if idle is not None and not set(planned.report.changed) <= set(idle):
            raise AiboxError(
                "the data changed while the migration was planned", "Nothing was changed. Run it again."
            )
        if planned.report.changed:
            swap.commit(job.root, folder, planned.report.changed)
        return planned


def _build(job: Job, folder: Path, version: int, names: list[str], maps: Maps) -> Migration:
    draft = Draft(job.root, folder / swap.NEW)
    if version < layout.VERSION:
        upgrade(draft, maps)
    else:
        move_projects(draft, maps)
    _merge_sources(draft, names, job.input, maps)
    holds_data = bool(set(swap.parts(job.root)) - {layout.MARKER, layout.AGENTS, layout.TOOLS, layout.CACHE})
    return Migration(version, holds_data, draft.report, draft.projects())


def config_folder(folder: Path) -> Path | None:
    """The Claude config folder that a backup folder is, or holds."""
    inner, signs = folder / ".claude", (STATE, *_SIGNS_OF_A_CONFIG)
    if inner.is_dir() and ((folder / STATE).is_file() or _has_any(inner, signs)):
        return inner
    return folder if _has_any(folder, signs) else None


def send_volume(job: Job) -> None:
    """A job whose root is a v1 volume."""
    send(job.root, job.output)


def send(folder: Path, stream: IO[bytes]) -> None:
    """Each chunk follows its length, so that several sources can share a stream."""
    config = config_folder(folder) or folder
    first = []
    if config != folder and (beside := folder / STATE).is_file():
        first = [inline(_OUTER_STATE, beside.read_bytes(), beside.stat().st_mtime_ns)]
    for chunk in filter(None, chain(first, pack(walk(config)))):
        stream.write(_LENGTH.pack(len(chunk)))
        stream.write(chunk)


def upgrade(draft: Draft, maps: Maps) -> None:
    """Turn a draft in layout 1 or 2 into the current layout."""
    _set_aside_clashes(draft)
    for project in draft.projects():
        _move_conversations_home(draft, project)
    move_projects(draft, maps)
    had_a_home = {layout.home(project) for project in draft.projects()}
    _distribute(draft, _SHARED, [], maps)
    for home in sorted(_distribute(draft, _FLAT, [draft.peek(STATE)], maps) - had_a_home):
        _inherit_dotfiles(draft, home)
    draft.write(layout.MARKER, [b"%d\n" % layout.VERSION], mode=0o644)
    draft.report.left += _leftovers(draft)


def require_flat_store(tree: Path) -> None:
    """Refuse an unpacked archive with no layout marker, unless it is the one home of all projects."""
    # A home has a `.claude.json` too, so that alone does not tell.
    has_state = is_folder(tree / "projects") and (tree / STATE).exists()
    if not os.path.lexists(tree / _FLAT) and (has_state or _has_any(tree, _SIGNS_OF_A_CONFIG)):
        raise tar.foreign("it is one Claude folder. Unpack it, and give that to `aibox migrate FOLDER`")
    if not any(os.path.lexists(tree / sign) for sign in _SIGNS_OF_A_HOME):
        raise tar.foreign(f"it has neither {layout.MARKER} nor Claude's files at its top")


def _merge_sources(draft: Draft, names: list[str], stream: IO[bytes], maps: Maps) -> None:
    received = {name: draft.new.parent / f"source-{number}" for number, name in enumerate(names)}
    for folder in received.values():
        unpack(_chunks(stream), folder)
    # The newest goes first, so that its files get the proper names, and its login is the one taken.
    for name, folder in sorted(received.items(), key=lambda pair: -_last_used(pair[1])):
        states = [folder / STATE, folder / _OUTER_STATE]
        SharedFolder(draft, folder, states, _with_earlier_moves(draft, folder, maps)).distribute()
        label = re.sub(r"[^\w.-]", "-", os.path.basename(name))[:60]
        rest = f"{UNSORTED}/{label}-{hash6(name)}"
        for entry in entries(folder):
            if put(draft, entry, f"{rest}/{entry.name}"):
                draft.report.left.append(f"{rest}/{entry.name}")


def _with_earlier_moves(draft: Draft, source: Path, maps: Maps) -> Maps:
    """Sources are read at every run, so a conversation that an earlier `--map` moved must not come back."""
    homes = (draft.peek(f"{layout.home(project)}/.claude") for project in draft.projects())
    present = {place for home in homes for place in _conversations(home)}
    now = dict(present)
    moves = {
        path: now[name]
        for name, path in _conversations(source)
        if name in now and maps.apply(path) == path and (name, path) not in present
    }
    for move in moves.items():
        with suppress(AiboxError):  # it collides with a map that was given
            maps = Maps.of([list(pair) for pair in (*maps.pairs, move)])
    return maps


def _conversations(config: Path) -> Iterator[tuple[str, str]]:
    """The file name of each conversation, and its working directory."""
    for folder in entries(config / "projects"):
        for entry, path in claude_folder.paths_in(folder, ()).items():
            if claude_folder.is_conversation(entry):
                yield entry.name, path


def _has_any(folder: Path, patterns: Iterable[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    while len(length := stream.read(_LENGTH.size)) == _LENGTH.size:
        yield stream.read(*_LENGTH.unpack(length))
    raise tar.Truncated


def _last_used(folder: Path) -> int:
    return max((entry.lstat().st_mtime_ns for entry in entries(folder) if entry.suffix == ".json"), default=0)


def _set_aside_clashes(draft: Draft) -> None:
    """The old root was a home, so the user's own files may have the names that layout 3 needs."""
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
        present = [entry for folder in entries(old) for entry in entries(folder)]
        draft.report.conversations[project] = sum(map(claude_folder.is_conversation, present))
        put(draft, old, f"{home}/.claude/projects")
        draft.touch(name)


def _distribute(draft: Draft, name: str, beside: list[Path], maps: Maps) -> set[str]:
    folder = draft.edit(name)
    if existed := is_folder(folder):
        draft.touch(name)
    shared = SharedFolder(draft, folder, [folder / STATE, *beside] if existed else beside, maps)
    shared.distribute()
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
    used = {
        layout.MARKER,
        layout.PROFILE,
        layout.AGENTS,
        layout.TOOLS,
        *map(layout.project, draft.projects()),
    }
    left = []
    for part in draft.parts():
        if part in (_SHARED, _FLAT) and is_folder(draft.peek(part)):
            left += [f"{part}/{entry.name}" for entry in entries(draft.peek(part))]
        elif part not in used and not agent_of(part):
            left.append(part)
    return left
