"""A workspace's other files: those that `apply` does not bring, but that may be somebody's results.

They are in the project's ignored output folders, in the home, in /tmp, or beside the project.
"""

import fnmatch
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from aibox.agents.inside import start
from aibox.agents.inside.records import AGENTS
from aibox.core import tree
from aibox.core.git import is_git_name
from aibox.core.walk import Item
from aibox.store import layout
from aibox.workspaces.inside import base
from aibox.workspaces.inside.base import Base, essence
from aibox.workspaces.inside.checkouts import Checkout
from aibox.workspaces.inside.scan import Scan
from aibox.workspaces.inside.workspace import HOME, TREE, Workspace

_NOTES = {f"{HOME}/{agent.note}" for agent in AGENTS.values()}

# A `*` also matches slashes. What is not named here keeps a copy, so a gap costs disk and loses nothing.
_IN_THE_HOME = """
    .aibox .cache .local/state .local/lib .local/share/pnpm .local/share/uv .local/share/virtualenvs
    .local/share/mise .local/share/pipx .local/share/pki .npm .yarn .nvm .bun .deno .pyenv .rustup .gem
    .bundle .cargo/git .cargo/.* .gradle .m2/repository .ivy2 .nuget .dotnet .pub-cache .hex .pki
    .config/go/telemetry .config/configstore .config/*-nodejs .vscode-server .cursor-server .ssh/known_hosts*
    .zcompdump* .*_history .lesshst .viminfo .wget-hsts .sudo_as_admin_successful .claude.json*
    .config/mimeapps.list .local/share/applications
"""
_IN_TMP = """
    node-compile-cache v8-compile-cache* tsx-* jest_* go-build* hsperfdata_* pytest-of-* pip-* uv-*.lock
    playwright* .org.chromium.* .X*-lock .s.PGSQL.*
"""
# The agents add records with every release. So in their folders it is the model's files that are named,
# less the folders where the agents keep files of that look.
_AGENTS_FOLDERS = (*(f"~/.{name}/*" for name in AGENTS), "/tmp/claude-[0-9]*")
_WRITTEN_IN = "plans memory memories scratchpad skills commands agents rules hooks prompts output-styles"
_WRITTEN_AS = "md txt html csv pdf patch diff py"
_LOOKALIKES = ".* plugins cache *-cache tasks tool-results tool-outputs session-memory bash-edit-diff history"


@dataclass
class Others:
    """Paths are relative to the workspace's folder."""

    stamps: dict[str, str] = field(default_factory=dict)  # each changes with its file, and survives a backup
    checkouts: dict[str, Checkout] = field(default_factory=dict)  # by their tops


def find(workspace: Workspace, base: Base, found: Scan) -> Others:
    others = Others()
    counted = {f"{TREE}/{path}" for path in (*found.entries, *base.private)}
    private = {f"{TREE}/{path}" for path in base.private}
    known = {checkout.own for checkout in found.checkouts}
    pending = [*(f"{TREE}/{folder}" for folder in found.listed), *workspace.surroundings]
    pending += [f"{common}/hooks" for common in base.tips]
    tops: set[str] = set()

    def skip(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        if is_git_name(name):
            tops.add(parent)
            return True
        in_project = path.startswith(f"{TREE}/")
        if path in private if in_project else is_bookkeeping(workspace.shown(path), is_folder):
            return True
        if is_folder and _has_dependencies(path):
            pending.append(path)
            return True
        return False

    while pending:
        if _has_dependencies(start := pending.pop()):
            pending += _tops_among_dependencies(workspace, start)
        else:
            others.stamps |= {path: at for path, at in _stamps(workspace, start, skip) if path not in counted}
    for common in base.tips:
        if settings := tree.read_one(workspace.folder, f"{common}/config"):
            others.stamps[settings.path] = _digest(essence(settings))
    for top in sorted(tops):
        if (checkout := Checkout.at(workspace, workspace.seen(top))) and checkout.own not in known:
            others.checkouts[top] = checkout
    return others


def put_by_aibox(workspace: Workspace, path: str) -> bool:
    """Whether a file is the profile's, which each start of Claude copies into the home."""
    if (name := path.removeprefix(f"{HOME}/.claude/")) == path:
        return False
    with suppress(OSError):
        given = tree.read_one(workspace.root, f"{layout.PROFILE}/{name}")
        own = given and tree.read_one(workspace.folder, path)
        return bool(given and own and essence(given) == essence(own))
    return False


def in_dependencies(path: str) -> bool:
    return any(map(_has_dependencies, tree.parents(path)))


def _has_dependencies(folder: str) -> bool:
    name = folder.rpartition("/")[2]
    # Only in the project has git's ignoring it shown that an ambiguous name is a tool's.
    ambiguous = name in base.DEPENDENCIES and (name == "venv" or folder.startswith(f"{TREE}/"))
    return ambiguous or base.is_generated(name)


def _tops_among_dependencies(workspace: Workspace, start: str) -> list[str]:
    """Find the outermost repositories. Where only tools write, look at each package and no deeper."""
    tops, name = [], start.rpartition("/")[2]
    shallow = name in ("venv", ".cache") or base.is_generated(name)

    def skip(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        if is_git_name(name):
            tops.append(parent)
            return True
        # As in node_modules/@scope/NAME and .venv/src/NAME.
        has_packages = parent == start or parent == f"{start}/src" or parent.startswith("@", len(start) + 1)
        return not is_folder or (shallow and not (has_packages and path.count("/", len(start)) <= 2))

    with suppress(OSError):
        for _ in _walk(workspace, start, skip, []):
            pass
    # With a final `/.`, a repository that is itself called `deps` is read, and not searched again.
    outermost = [top for top in tops if not any(parent in tops for parent in tree.parents(top))]
    return [f"{top}/." for top in outermost]


def _stamps(workspace: Workspace, start: str, skip: tree.Skip) -> Iterator[tuple[str, str]]:
    unreadable: list[str] = []
    try:
        for path, item in _walk(workspace, os.path.normpath(start), skip, unreadable):
            with suppress(FileNotFoundError):
                if stamp := _stamp(workspace, path, item.stat()):
                    yield path, stamp
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError:
        unreadable.append(start)
    yield from ((path, "unreadable") for path in unreadable)


def _walk(
    workspace: Workspace, start: str, skip: tree.Skip, unreadable: list[str]
) -> Iterator[tuple[str, Item]]:
    """From the top of the part, where the limit on depth counts from."""
    part, _, below = start.partition("/")
    found = tree.scan(
        workspace.folder / part,
        below,
        lambda path, is_folder: skip(f"{part}/{path}", is_folder),
        lambda path, error: unreadable.append(f"{part}/{path}"),
    )
    return ((f"{part}/{item.path}", item) for item in found)


def _stamp(workspace: Workspace, path: str, info: os.stat_result) -> str | None:
    kind = tree.kind_of(info)
    if path in _NOTES and (entry := tree.read_one(workspace.folder, path)):
        rest = start.without_note(os.fsdecode(essence(entry))).strip()
        return _digest(os.fsencode(rest)) if rest else None
    installed = kind == tree.LINK and path.startswith(f"{HOME}/.local/bin/")
    return f"{info.st_size}:{info.st_mtime_ns}" if kind in (tree.FILE, tree.LINK) and not installed else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


_OWN = _any_of(
    [
        *(f"~/{name}" for name in (*_IN_THE_HOME.split(), *layout.HOME_CACHES)),
        *(f"~/{name}" for agent in AGENTS.values() for name in agent.transient),
        *(f"/tmp/{name}" for name in _IN_TMP.split()),
    ]
)
_OF_AN_AGENT = _any_of(_AGENTS_FOLDERS)
_LOOKALIKE = _any_of(_LOOKALIKES.split())
_WRITTEN = _any_of(
    [*(f"*/{name}/*" for name in _WRITTEN_IN.split()), *(f"*.{ending}" for ending in _WRITTEN_AS.split())]
)


def is_bookkeeping(path: str, is_folder: bool) -> bool:
    """`path` starts with `~/` or `/`. If a folder is, so is all that it holds."""
    if _OWN.match(path):
        return True
    if not _OF_AN_AGENT.match(path):
        return False
    if is_folder:
        # Claude names a folder after the project's path, with a dash first, and that may end in anything.
        name = path.rpartition("/")[2]
        return bool(_LOOKALIKE.match(name)) and name[0] != "-" and "/scratchpad/" not in path
    return not _WRITTEN.match(path)
