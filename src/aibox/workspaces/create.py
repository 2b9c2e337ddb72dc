"""Create a workspace on its first use. The project is streamed, so the store may be on another machine."""

import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import IO

from aibox.access import hide, planning, repository
from aibox.config import patterns
from aibox.context import Context
from aibox.core import tree
from aibox.core.disposable import in_disposable
from aibox.core.errors import AiboxError, Gone
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Plan
from aibox.core.text import listed, one_line, plural, size
from aibox.core.tree import LARGE_BYTES
from aibox.core.ui import Ui
from aibox.dotfiles.bundle import Unfit, config_home, contents
from aibox.host.user import git_settings
from aibox.ssh import elsewhere
from aibox.store import layout
from aibox.store.client import Store, Wiring
from aibox.workspaces import expiry, messages
from aibox.workspaces.commit import CleanCheckout, check_out
from aibox.workspaces.inside import lifecycle
from aibox.workspaces.inside.spare import MANY, Stamps
from aibox.workspaces.inside.workspace import GIT, TREE
from aibox.workspaces.mounts import files_of, parts_of, scratch_of

Progress = Callable[[int, int], object]
_BLOCK_BYTES = 4096
TICK_NS = 2 * 10**9  # of the coarsest file systems' clocks


def provide(context: Context, plan: Plan, start: ExitStack) -> Plan:
    """Create the plan's workspace if need be, and mount the parts that it was created with.

    A new one is dropped again if `start` ends with an error.
    """
    sandbox, store = plan.sandbox, context.runtime.store
    path, name = sandbox.project.path, str(sandbox.workspace)
    expiry.cancel(context, sandbox)  # a copy that is used again stays
    created = None if context.options.copy else store.call(lifecycle.find, path, name)
    if created is None:
        owner, mounted = context.runtime.owner(), [mount.target for mount in plan.mounts]
        excludes = _global_ignore_rules(path)
        with _clean_checkout(context, excludes) as checkout:
            snapshot = replace(_snapshot_of(context, path), checkout=checkout, is_copy=context.options.copy)
            created = send_snapshot(store, context.ui, sandbox, snapshot, excludes, owner, mounted)
        if not context.options.copy:  # that is concluded in any case
            start.enter_context(_dropped_on_failure(context))
            _mention_similar_name(context, name)
    elif context.options.base not in (None, created.base_ref):
        raise AiboxError(
            f"{name} was made from {created.base_ref or 'the folder'}, and --base is for a new one",
            "Nothing was run. Leave --base out to go on in it, or pick another name.",
        )
    elif context.settings.hide:
        _refuse_hidden(context, name, store.call(lifecycle.snapshot_files, path, name))
    if context.options.copy and context.options.detach:
        context.ui.say(f"It runs in the copy {name}. To reach that, add --workspace {name}")

    files = files_of(sandbox, created.parts)
    own = f"{layout.sandbox(path, name)}/"
    kept = layout.home_of(sandbox), layout.docker(path, name)
    others = [
        mount for mount in plan.mounts if mount.source.startswith(kept) or not mount.source.startswith(own)
    ]
    scratch = scratch_of(sandbox, created.scratch, others)
    env = {**plan.env, **files.env, **scratch.env}
    return replace(plan, mounts=(*scratch.mounts, *files.mounts, *others), env=env)


def send_snapshot(
    store: Store,
    ui: Ui,
    sandbox: Sandbox,
    snapshot: "Snapshot",
    excludes: str,
    owner: tuple[int, int],
    mounted: Sequence[str] = (),
) -> lifecycle.Created:
    parts = {part: str(place) for part, place in snapshot.parts.items()}
    path = sandbox.project.path
    with ui.step(f"Copying {os.path.basename(path)}") as step:
        wiring = Wiring(lambda pipe: snapshot.send(pipe, step.progress), snapshot.take_offer, delimited=True)
        created = store.stream(
            wiring,
            lifecycle.create,
            path,
            str(sandbox.workspace),
            parts,
            snapshot.private,
            excludes,
            [*owner],
            [*mounted],
            snapshot.checkout.ref if snapshot.checkout else "",
        )
    if unreadable := snapshot.unreadable:
        ui.warn(
            f"the copy lacks {plural(len(unreadable), 'path')} that you cannot read: {listed(unreadable, 3)}"
        )
    if created.unseeded:
        shown = ", ".join(f"~/{one_line(name)}" for name in created.unseeded)
        ui.say(f"The copy's home starts without {shown}: over {size(lifecycle.MAX_FOLDER_BYTES)}.")
    return created


@contextmanager
def _dropped_on_failure(context: Context) -> Iterator[None]:
    """Or it would be listed for nothing, and the next try would get an old snapshot."""
    try:
        yield
    except Gone:  # it did start, and its log says why it stopped
        raise
    except BaseException:
        from aibox.workspaces import copies

        with suppress(AiboxError):  # most likely the same error again
            copies.drop(context, context.sandbox, unless_work=True, keep_settings=True)
        raise


@contextmanager
def _clean_checkout(context: Context, excludes: str) -> Iterator[CleanCheckout | None]:
    if not (ref := context.options.base):
        yield None
        return
    path, admitted = context.project.path, repository.admit(context, context.project)
    if admitted.repository is None:
        raise AiboxError(
            f"--base needs a git repository: {admitted.refusal or f'{path} has none'}",
            "Nothing was made. Without --base, the workspace gets the folder as it is.",
        )
    context.folders.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="base-", dir=context.folders.cache) as scratch:  # out of sandboxes' reach
        with context.ui.step(f"Checking out {ref}"):
            checkout = check_out(admitted.repository, path, ref, excludes, Path(scratch))
        if files := checkout.unfiltered:
            context.ui.warn(
                f"aibox runs no git filter, such as LFS, so these are as git stores them: {listed(files, 3)}"
            )
        yield checkout


def _snapshot_of(context: Context, path: str) -> "Snapshot":
    """A snapshot has what the main sandbox sees: no hidden files, and the store's private folders."""
    found = repository.admit(context, Project(path)).repository
    parts, private = parts_of(Path(path), found), planning.private_mounts(context.settings.private, path)
    # A link's target is hidden with it, and inner repositories must not track a match either.
    own, skip = [str(place) for place in parts.values()], [mount.target for mount in private]
    masked = set(hide.scan(context.settings.hide, path, own, skip).hidden)
    masked |= set(map(str, found.worktrees_within() if found else ()))
    matches = patterns.matcher(context.settings.hide)
    git_dir = parts.get(GIT)
    prefixes = {
        root: "" if str(root) == path else f"{os.path.relpath(root, path)}/" for root in parts.values()
    }

    def hidden(root: Path, name: str, is_folder: bool) -> bool:
        return f"{root}/{name}" in masked or (root != git_dir and matches(prefixes[root] + name, is_folder))

    stored = {os.path.relpath(mount.target, path): mount.source for mount in private}
    return Snapshot(parts, hidden if masked or context.settings.hide else None, stored)


def _refuse_hidden(context: Context, name: str, files: list[str]) -> None:
    """A workspace that was made before a pattern was added still has its matches."""
    matches = patterns.matcher(context.settings.hide)
    if exposed := [path for path in files if matches(path, False)][:5]:
        removal = messages.command(context, context.sandbox, "--workspace", name, "run", "rm", *exposed)
        raise AiboxError(
            f"{name} was made before `hide` matched {one_line(', '.join(exposed))}, and still has that",
            f"Nothing was run. To delete it there: AIBOX_HIDE='!*' {one_line(removal)}",
        )


def _mention_similar_name(context: Context, name: str) -> None:
    """A mistyped name makes a new workspace, which the user must not take for the intended one."""
    if nearest := get_close_matches(name, expiry.in_project(context), 1, 0.7):
        context.ui.say(f"Made the new workspace {name}. There is also {nearest[0]}.")
    for hint in elsewhere.hints(context, lambda one: one == context.sandbox):
        context.ui.say(f"Made the new workspace {name} here. Another machine has one too. {hint}")


def _global_ignore_rules(project: str) -> str:
    """What git ignores for this user, beside a repository's own rules."""
    chosen = git_settings(project).get("core.excludesfile") or config_home() / "git/ignore"
    with suppress(Unfit):
        return os.fsdecode(contents(Path("/", os.path.expanduser(chosen))) or b"")
    return ""


@dataclass
class Snapshot:
    parts: dict[str, Path]
    hidden: Callable[[Path, str, bool], bool] | None = None  # takes a part's folder, then as `tree.Skip`
    private: dict[str, str] = field(default_factory=dict)  # `private` folders, each with its slice
    checkout: CleanCheckout | None = None  # with `--base`
    is_copy: bool = False  # then it may become a spare
    unreadable: list[str] = field(default_factory=list)
    _offer: SimpleQueue[dict[str, int | None]] = field(default_factory=SimpleQueue)
    _reused: set[str] = field(default_factory=set)

    def take_offer(self, pipe: IO[bytes]) -> None:
        """Runs beside `send`, which must never be left waiting."""
        offer = {}
        try:
            with suppress(ValueError):  # the job has failed, and says why
                offer = json.loads(pipe.readline())
        finally:
            self._offer.put(offer)

    def send(self, pipe: IO[bytes], progress: Progress) -> None:
        """As `lifecycle.create` reads it."""
        stamps = Stamps(time.time_ns() - TICK_NS)
        files, total, space = self._measure(stamps)
        self._reused = {*stamps.unchanged(self._offer.get())}
        pipe.write(json.dumps([files, space, [*self._reused]]).encode() + b"\n")
        pipe.flush()
        tree.send(self._entries(total, progress, stamps), pipe)
        worth_keeping = self.is_copy and not self.checkout and files > MANY
        pipe.write(json.dumps(stamps.folders if worth_keeping else {}).encode() + b"\n")

    def _measure(self, stamps: Stamps) -> tuple[int, int, int]:
        """The number of entries, their bytes, and the disk space that they and the base need."""
        files = total = space = 0
        for part, root in self.parts.items():
            parent, in_base = None, False
            for item in tree.scan(root, "", self._unread_rule(part), lambda path, error: None):
                try:
                    info = item.stat()
                except OSError:
                    continue
                if parent != (folder := item.path[: -len(item.name)]):
                    parent = folder
                    in_base = part == TREE and ".git/" not in folder and not in_disposable(folder)
                stamps.add(f"{part}/{item.path}", info)
                files += 1
                total += info.st_size if stat.S_ISREG(info.st_mode) else 0
                space += max(info.st_blocks * 512, _BLOCK_BYTES)
                space += info.st_size if in_base and info.st_size <= LARGE_BYTES else 0
        for source in self.checkout.written.values() if self.checkout else ():
            length = source.lstat().st_size
            files, total, space = files + 1, total + length, space + 2 * max(length, _BLOCK_BYTES)
        return files, total, space

    def _entries(self, total: int, progress: Progress, stamps: Stamps) -> Iterator[tree.Entry]:
        done = 0

        def counted(body: tree.Body) -> Iterator[bytes]:
            for number, chunk in enumerate(body):
                progress(min(done + number * tree.CHUNK, total), total)
                yield chunk

        for part, root in self.parts.items():
            info = root.stat()
            yield tree.Entry(part, tree.FOLDER, tree.mode_of(info), info.st_mtime_ns)
            for entry in self._read(part, stamps):
                body = counted(entry.body) if entry.size > tree.CHUNK else entry.body
                yield entry._replace(path=f"{part}/{entry.path}", body=body)
                done += entry.size
                progress(min(done, total), total)

    def _read(self, part: str, stamps: Stamps) -> Iterator[tree.Entry]:
        root, unread = self.parts[part], self._unread_rule(part)

        def note(path: str, error: OSError) -> None:
            self.unreadable.append(str(root / path))
            for folder in (f"{part}/{path}", os.path.dirname(f"{part}/{path}")):
                stamps.spoil(folder)  # so that the next copy tries again

        def skip(path: str, is_folder: bool) -> bool:
            return (is_folder and f"{part}/{path}" in self._reused) or unread(path, is_folder)

        folders = set()
        for entry in tree.read(root, "", skip, note):
            if entry.kind == tree.FOLDER:
                folders.add(entry.path)
            yield entry
        if self.checkout:
            yield from self.checkout.entries(root, self._skip_rule(part), folders)
        # Each inner part needs an empty folder to be mounted on.
        inner = self._inner(part)
        yield from (
            tree.Entry(path, tree.FOLDER, 0o755) for path in inner if inner.isdisjoint(tree.parents(path))
        )

    def _inner(self, part: str) -> set[str]:
        root = self.parts[part]
        return {os.path.relpath(other, root) for other in self.parts.values() if root in other.parents}

    def _unread_rule(self, part: str) -> tree.Skip:
        """What is not taken from the real folder."""
        root, skip, checkout = self.parts[part], self._skip_rule(part), self.checkout
        if checkout is None:
            return skip
        return lambda path, is_folder: (
            skip(path, is_folder) or checkout.leaves_out(f"{root}/{path}", is_folder)
        )

    def _skip_rule(self, part: str) -> tree.Skip:
        root, inner, hidden = self.parts[part], self._inner(part), self.hidden
        private = self.private if part == TREE else {}
        above_inner = {parent for path in inner for parent in tree.parents(path)}

        def skip(path: str, is_folder: bool) -> bool:
            # The lock of a git that is running on the host would stay in the copy for good.
            in_git = part == GIT or "/.git/" in f"/{path}"
            if path in inner or path in private or (in_git and path.endswith(".lock")):
                return True
            if hidden is None or path in above_inner or (in_git and part != GIT):
                return False
            return hidden(root, path, is_folder)

        return skip
