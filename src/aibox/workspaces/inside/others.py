"""A workspace's other files: those that `apply` does not bring, but that may be results worth keeping.

They are in the project's ignored output folders, in the home, in /tmp, or beside the project.
"""

import fnmatch
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from aibox.agents.inside import settings
from aibox.agents.inside.profile import layers
from aibox.core import tree
from aibox.core.agent import builtin_agents
from aibox.core.disposable import DEPENDENCIES, OUTPUTS, is_generated
from aibox.core.git import is_git_name
from aibox.core.tree import body_or_digest
from aibox.core.walk import Item
from aibox.dotfiles.inside import home
from aibox.store import layout
from aibox.workspaces.inside.checkouts import Checkout
from aibox.workspaces.inside.scan import Scan
from aibox.workspaces.inside.workspace import HOME, TREE, Base, Workspace

_AGENTS = builtin_agents().values()
_NOTES = {f"{HOME}/{agent.note}" for agent in _AGENTS if agent.note}

# A `*` also matches slashes. Any other file keeps a copy from being dropped, so a gap here loses nothing.
_IGNORED_IN_HOME = """
    .aibox .cache .local/state .local/lib .local/share/pnpm .local/share/uv .local/share/virtualenvs
    .local/share/mise .local/share/pipx .local/share/pki .npm .yarn .nvm .bun .deno .pyenv .rustup .gem
    .bundle .cargo/git .cargo/.* .gradle .m2/repository .ivy2 .nuget .dotnet .pub-cache .hex .pki
    .config/go/telemetry .config/configstore .config/*-nodejs .vscode-server .cursor-server .ssh/known_hosts*
    .zcompdump* .*_history .lesshst .viminfo .wget-hsts .sudo_as_admin_successful .claude.json*
    .config/pnpm .config/mimeapps.list .local/share/applications
"""
_IGNORED_IN_TMP = """
    node-compile-cache v8-compile-cache* tsx-* jest_* go-build* hsperfdata_* pytest-of-* pip-* uv-*.lock
    playwright* .org.chromium.* .X*-lock .s.PGSQL.*
"""
# Agents add new kinds of records in every release, so in their folders the rule is reversed: only what the
# model may have written counts, except in the folders where agents keep similar files of their own.
_AGENT_FOLDERS = [
    *(f"~/{folder}/*" for agent in _AGENTS for folder in agent.secrets),
    *(glob for agent in _AGENTS for glob in agent.scratch),
]
_RESULT_FOLDERS = "plans memory memories scratchpad skills commands agents rules hooks prompts output-styles"
_RESULT_SUFFIXES = "md txt html csv pdf patch diff py"
_AGENT_DATA_FOLDERS = (
    ".* plugins cache *-cache tasks tool-results tool-outputs session-memory bash-edit-diff history"
)


def _any_of(patterns: Iterable[str]) -> Callable[[str], object]:
    """Compiled at first use: that is slow, and the host imports this module only to name its jobs."""
    compiled = cache(lambda: re.compile("|".join(map(fnmatch.translate, patterns))))
    return lambda path: compiled().match(path)


_is_tools_own = _any_of(
    [
        *(f"~/{name}" for name in (*_IGNORED_IN_HOME.split(), *layout.HOME_CACHES)),
        *(f"~/{name}" for agent in _AGENTS for name in (*agent.transient, *agent.files)),
        *(f"/tmp/{name}" for name in _IGNORED_IN_TMP.split()),
    ]
)
_in_agent_folder = _any_of(_AGENT_FOLDERS)
_is_agent_data = _any_of(_AGENT_DATA_FOLDERS.split())
_is_document = _any_of(f"*.{ending}" for ending in _RESULT_SUFFIXES.split())
_in_result_folder = _any_of(f"*/{name}/*" for name in _RESULT_FOLDERS.split())


@dataclass
class OtherFiles:
    """Paths are relative to the workspace's folder."""

    stamps: dict[str, str] = field(default_factory=dict)  # each changes with its file, and survives a backup
    checkouts: dict[str, Checkout] = field(default_factory=dict)  # by their tops


def find(workspace: Workspace, base: Base, found: Scan) -> OtherFiles:
    result = OtherFiles()
    counted = {f"{TREE}/{path}" for path in (*found.entries, *base.private)}
    private = {f"{TREE}/{path}" for path in base.private}
    known = {checkout.own for checkout in found.checkouts}
    pending = [*(f"{TREE}/{folder}" for folder in found.disposable), *workspace.surroundings]
    pending += [f"{common}/hooks" for common in base.tips]
    tops: set[str] = set()

    def skip(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        if is_git_name(name):
            tops.add(parent)
            return True
        in_project = path.startswith(f"{TREE}/")
        if path in private if in_project else _is_bookkeeping(workspace.shown(path), is_folder):
            return True
        if is_folder and _holds_dependencies(path):
            pending.append(path)
            return True
        return False

    while pending:
        if _holds_dependencies(start := pending.pop()):
            pending += _tops_among_dependencies(workspace, start)
        else:
            result.stamps |= {path: at for path, at in _stamps(workspace, start, skip) if path not in counted}
    for common in base.tips:
        result.stamps |= _stamps(
            workspace, common, lambda path, is_folder: is_folder or not _is_document(path)
        )
        if config := tree.read_one(workspace.folder, f"{common}/config"):
            result.stamps[config.path] = _digest(body_or_digest(config))
    for top in sorted(tops):
        if (checkout := Checkout.at(workspace, workspace.seen(top))) and checkout.own not in known:
            result.checkouts[top] = checkout
    return result


def is_from_profile(workspace: Workspace, path: str) -> bool:
    """Whether a file is the profile's, which each start of an agent copies into the home."""
    if (place := path.removeprefix(f"{HOME}/")) == path:
        return False
    for root, layer in (
        (workspace.root, layout.PROFILE),
        (workspace.root, f"{layout.PROFILE}/{layers.FOLLOWED}"),
        (workspace.folder, f"{HOME}/{layers.FOR_PROJECT}"),
    ):
        with suppress(OSError):
            given = tree.read_one(root, f"{layer}/{layers.name_of(place)}")
            if given and (own := tree.read_one(workspace.folder, path)):
                data = body_or_digest(own)
                if path in _NOTES:
                    data = os.fsencode(settings.without_note(os.fsdecode(data)))
                if data == body_or_digest(given):
                    return True
    return False


def is_dotfile(workspace: Workspace, path: str) -> bool:
    """Whether a file in the home is one of the user's own, as aibox put it there."""
    with suppress(OSError):
        record = path.startswith(f"{HOME}/") and tree.read_one(workspace.folder, f"{HOME}/{home.RECORD}")
        given = record and home.offered(body_or_digest(record)).get(path.removeprefix(f"{HOME}/"))
        own = tree.read_one(workspace.folder, path) if given else None
        return bool(own and hashlib.sha256(b"".join(own.body)).hexdigest() == given)
    return False


def in_dependencies(path: str) -> bool:
    return any(map(_holds_dependencies, tree.parents(path)))


def _is_bookkeeping(path: str, is_folder: bool) -> bool:
    """Whether a path (`~/...` or absolute) is a tool's own data. For a folder, that covers its contents."""
    if _is_tools_own(path):
        return True
    if not _in_agent_folder(path):
        return False
    if is_folder:
        # Claude names a folder after the project's path, with a dash first, and that may end in anything.
        name = path.rpartition("/")[2]
        return bool(_is_agent_data(name)) and name[0] != "-" and "/scratchpad/" not in path
    return not (_is_document(path) or _in_result_folder(path))


def _holds_dependencies(folder: str) -> bool:
    part, *above, name = folder.split("/") if "/" in folder else ("", folder)
    # An ambiguous name is a tool's only in the project, where git ignores it, and not among its results.
    ambiguous = name in DEPENDENCIES and (name == "venv" or (part == TREE and OUTPUTS.isdisjoint(above)))
    return ambiguous or is_generated(name)


def _tops_among_dependencies(workspace: Workspace, start: str) -> list[str]:
    """Find the outermost repositories. Where only tools write, look at each package and no deeper."""
    tops, name = [], start.rpartition("/")[2]
    shallow = name in ("venv", ".cache") or is_generated(name)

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
    """Walk with paths relative to the part's top, since the depth limit counts from there."""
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
        rest = settings.without_note(os.fsdecode(body_or_digest(entry))).strip()
        return _digest(os.fsencode(rest)) if rest else None
    installed = kind == tree.LINK and path.startswith(f"{HOME}/.local/bin/")
    return f"{info.st_size}:{info.st_mtime_ns}" if kind in (tree.FILE, tree.LINK) and not installed else None


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
