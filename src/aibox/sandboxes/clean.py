"""`aibox clean`: free what can be downloaded or built again."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from aibox.checkpoints.large_files import LargeFiles
from aibox.checkpoints.stamps import Stamps
from aibox.checkpoints.timeline import Timeline
from aibox.console.options import Yes, context_of
from aibox.console.output import print_table, short
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.names import Project, Sandbox, distinct_names
from aibox.core.text import one_line, plural, size
from aibox.host import launch_cache
from aibox.host.locks import Lock
from aibox.runtimes.protocol import Found
from aibox.sandboxes import survey
from aibox.sandboxes.lifecycle import discard
from aibox.store import layout
from aibox.store.inside import projects, unused
from aibox.toolchains.provide import pinned
from aibox.workspaces import copies, expiry


@dataclass(frozen=True)
class Leftover:
    kind: str
    name: str
    disk_bytes: int
    free: Callable[[], object]


def clean(
    cli: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would go, and free nothing.")] = False,
    yes: Yes = False,
) -> None:
    """Free disk: old images, agents, toolchains, caches, expired copies, and sandboxes with no folder.

    Every conversation and all work is kept, and running programs are left alone.
    """
    context = context_of(cli)
    with context.ui.step("Looking for what is not in use"):
        everywhere = [context.with_options(runtime=runtime.name) for runtime in context.runtimes]
        found = [one for there in everywhere for one in _leftovers(there)]
        found += _stale_locks(context, everywhere)
        unneeded, lost = _large_files(context)
    if found or unneeded:
        _free(context, found + unneeded, dry_run=dry_run)
    elif not lost:
        context.ui.say("There is nothing to free.")
    if lost:
        _show(lost)
        # They exist nowhere else, so --yes is no answer.
        if not (dry_run or yes) and context.ui.ask(
            "Runs deleted these, and `aibox undo` needs them. Free them too?"
        ):
            for one in lost:
                one.free()
        else:
            context.ui.say("Those that runs deleted stay, unless you agree to `aibox clean` at a terminal.")


def _show(found: list[Leftover]) -> None:
    print_table(
        ["KIND", "NAME", "DISK"],
        ([one.kind, one.name, size(one.disk_bytes) if one.disk_bytes else ""] for one in found),
    )


def _free(context: Context, found: list[Leftover], *, dry_run: bool) -> None:
    _show(found)
    # Locks, and sandboxes that added nothing to their image, take no room to speak of.
    total = size(used) if (used := sum(one.disk_bytes for one in found)) else None
    if dry_run:
        context.ui.say(f"`aibox clean` would {f'free about {total}' if total else 'remove these'}.")
        return
    question = f"Free these ({total})?" if total else "Remove these? They take almost no disk."
    context.ui.confirm(f"{question} Conversations and work are kept.")
    with context.ui.step("Freeing disk"):
        shutil.rmtree(launch_cache.folder(), ignore_errors=True)  # so each launch checks what it needs
        for one in found:
            one.free()
    context.ui.say(f"Freed about {total}." if total else "Removed them.")


def _leftovers(context: Context) -> Iterator[Leftover]:
    runtime = context.runtime
    sandboxes = runtime.find(detailed=True)
    busy = {one.sandbox for one in sandboxes if one.programs or context.folders.in_use(one.sandbox)}
    stored = survey.stored(runtime)
    names = distinct_names([*stored, *(one.sandbox for one in sandboxes)])

    for due in expiry.due(context):
        if due.sandbox in stored and due.sandbox not in busy:
            used = stored[due.sandbox].disk_bytes
            yield Leftover("expired copy", names[due.sandbox], used, partial(copies.sweep, context))
    if gone := [one.sandbox for one in sandboxes if _is_gone(context, one) and one.sandbox not in busy]:
        layers = runtime.upkeep.disk_usage().sandboxes
        for sandbox in gone:
            name = f"{short(sandbox.project.path)} is gone. Its home stays"
            yield Leftover("sandbox", name, layers.get(sandbox, 0), partial(_remove, context, sandbox))
    count, used = runtime.upkeep.unused_images()
    if count:
        yield Leftover("images", f"{count} that no sandbox uses", used, runtime.upkeep.clear)
    if spares := runtime.store.listing(unused.spares):
        free = partial(runtime.store.call, unused.delete, [one.name for one in spares])
        yield Leftover("caches", "files for the next --copy", sum(one.disk_bytes for one in spares), free)
    if not stored:
        return

    idle = {layout.home_of(sandbox): sandbox for sandbox in stored if sandbox not in busy}
    for one in runtime.store.call(unused.caches, [*idle]):
        sandbox = idle[one.name]
        yield Leftover("caches", names[sandbox], one.disk_bytes, partial(_empty, context, sandbox, one.paths))
    shared = {
        "agent": runtime.store.call(unused.agents),
        "toolchain": runtime.store.call(unused.toolchains, _pins(context, {one.project for one in stored})),
    }
    if busy and any(shared.values()):
        running = ", ".join(sorted(names[sandbox] for sandbox in busy))
        context.ui.say(f"Old agents and toolchains stay for now, since programs in {running} may use them.")
        return
    for kind, versions in shared.items():
        for one in versions:
            yield Leftover(
                kind, one.name, one.disk_bytes, partial(runtime.store.call, unused.delete, one.paths)
            )


def _large_files(context: Context) -> tuple[list[Leftover], list[Leftover]]:
    """The large files that checkpoints hold: those that no undo needs, and those that runs lost."""
    unneeded: list[Leftover] = []
    lost: list[Leftover] = []
    for kept in (context.folders.state / "checkpoints").glob("*/kept/"):
        timeline, stamps = Timeline(str(kept.parent)), Stamps.load(str(kept.parent))
        with timeline.await_lock():
            freeable = LargeFiles(kept.parent).freeable(running=bool(timeline.open_runs()))
            for name, (one, is_needed) in freeable.items():
                path = one_line(short(os.path.join(stamps.subject[0] if stamps else "", one.path)))
                kind = "copy of a file" if one.how == "copy" and not one.lost_ns else "deleted file"
                leftover = Leftover(kind, path, one.size, partial(_forget, timeline, name, is_needed))
                (lost if is_needed else unneeded).append(leftover)
    return unneeded, lost


def _forget(timeline: Timeline, name: str, was_needed: bool) -> None:
    """Unless a run has come to need it while the user read the list."""
    with timeline.lock:
        large = LargeFiles(Path(timeline.folder))
        found = large.freeable(running=bool(timeline.open_runs())).get(name)
        if found and (was_needed or not found[1]):
            large.free([name])


def _is_gone(context: Context, found: Found) -> bool:
    """A workspace does not need its folder, and a remote engine may have another host's sandboxes."""
    machine, sandbox = context.runtime.machine, found.sandbox
    return not (sandbox.workspace or (machine and machine.remote) or os.path.lexists(sandbox.project.path))


def _remove(context: Context, sandbox: Sandbox) -> None:
    if not context.folders.in_use(sandbox):
        discard(context, sandbox, salvage=True)


def _empty(context: Context, sandbox: Sandbox, paths: list[str]) -> None:
    with context.folders.changing(sandbox):  # a program may have started since the question
        if not context.folders.in_use(sandbox):
            context.runtime.store.call(unused.delete, paths)


def _pins(context: Context, known: set[Project]) -> list[str]:
    links = []
    for project in known:
        with suppress(AiboxError):  # its config is broken, so it cannot be launched either
            links += [pin.tool.link for pin in pinned(context.with_options(directory=project.path))]
    return links


def _stale_locks(context: Context, everywhere: list[Context]) -> Iterator[Leftover]:
    """Those of sandboxes that are no more."""
    known = {
        Sandbox(Project(path), workspace).id
        for there in everywhere
        for path, workspace in there.runtime.store.listing(projects.listed)
    }
    paths = (context.folders.state / "locks").glob("*")
    named = (path for path in paths if re.fullmatch(r"[0-9a-f]{6}(-[a-z0-9-]+)?\.\w+", path.name))
    if stale := [Lock(path) for path in named if path.stem not in known]:
        yield Leftover("locks", plural(len(stale), "file"), 0, lambda: [*map(Lock.remove, stale)])
