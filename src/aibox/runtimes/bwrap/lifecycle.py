"""Bring a bubblewrap sandbox in line with its plan, and take it down again."""

from collections.abc import Iterator
from pathlib import Path

from aibox.config.folders import Folders
from aibox.core import inside
from aibox.core.files import remove_tree
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.host import file_identity
from aibox.runtimes import joining
from aibox.runtimes.bwrap import bubblewrap, keeper, options, overlay, seccomp
from aibox.runtimes.bwrap.base import Base
from aibox.runtimes.bwrap.keeper import Keeper
from aibox.runtimes.bwrap.records import Record
from aibox.runtimes.entry import Entrance
from aibox.store import layout


class Lifecycle:
    def __init__(self, base: Base, folders: Folders) -> None:
        self._base, self._folders = base, folders
        self._all = folders.state / "bwrap"

    def find(self, sandbox: Sandbox) -> Record | None:
        record = Record.load(self._all / sandbox.id)
        return record if record and record.sandbox == sandbox else None

    def find_all(self) -> list[Record]:
        return list(filter(None, map(Record.load, sorted(self._all.glob("*")))))

    def run_folder(self, sandbox: Sandbox) -> Path:
        """What the sandbox has as /run/aibox."""
        return self._all / sandbox.id / "run"

    def bring_up(self, plan: Plan) -> Record:
        """Each run mounts the plan afresh, so only a change to no network takes a new keeper."""
        folder, old = self._all / plan.sandbox.id, self.find(plan.sandbox)
        overlays = {str(self._base.overlay.folder)}
        if old and old.running:
            self._check_live_programs(old, plan)
            if plan.net == "none" != old.net:
                keeper.stop([old.keeper])
        if old and old.running:
            kept, overlays = old.keeper, overlays | set(old.overlays)
        else:
            kept = self._start(folder, offline=plan.net == "none")
        try:
            entrance = self._entrance(plan, kept, folder)
            record = Record(
                plan.sandbox,
                kept,
                plan.mounts,
                plan.net,
                file_identity.identities(plan.mounts),
                (*overlays,),
                entrance,
            )
            if record != old:
                record.save(folder)
        except BaseException:
            if not old or kept != old.keeper:
                keeper.stop([kept])
            raise
        return record

    def remove(self, sandbox: Sandbox) -> None:
        if record := self.find(sandbox):
            keeper.stop([record.keeper])
            remove_tree(self._all / sandbox.id)

    def clear_overlays(self) -> None:
        used = {name for record in self.find_all() if record.running for name in record.overlays}
        overlay.clear(self._base.overlays, used | {str(self._base.overlay.folder)})

    def _check_live_programs(self, old: Record, plan: Plan) -> None:
        now = file_identity.identities(plan.mounts)
        replaced = [path for path, was in old.covered.items() if now.get(path, was) != was]
        if objections := joining.objections(old.mounts, old.net, replaced, plan):
            starting = joining.STARTING if self._folders.in_use(plan.sandbox) else ()
            if live := old.keeper.programs() or starting:
                raise joining.refusal(objections, live)

    def _start(self, folder: Path, *, offline: bool) -> Keeper:
        self._all.mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_tree(folder / "run")
        (folder / "run").mkdir(parents=True)
        (folder / "run/ready").touch()
        self.clear_overlays()
        return keeper.start(self._base.options(), offline=offline)

    def _entrance(self, plan: Plan, kept: Keeper, folder: Path) -> Entrance:
        scratch = [mount for mount in plan.mounts if mount.stored and layout.is_scratch(mount.source)]
        mounts = [mount for mount in plan.mounts if mount not in scratch]
        (folder / "tmp").mkdir(exist_ok=True)
        kept_in = {"/tmp": folder / "tmp"} | {one.target: self._base.store / one.source for one in scratch}
        room = [*options.KERNEL, "--bind", str(folder / "run"), inside.RUN, "--dir", "/var/tmp"]
        targets = [*kept_in, *(mount.target for mount in (*self._base.system.mounts, *mounts))]
        fleeting = ["/"]
        for place, source in sorted(kept_in.items()):
            room += ["--bind", str(source), place]
            for way in _ways_to(targets, place, source):
                room += ["--tmpfs", way]
                fleeting.append(way)
        # What is written there would vanish with the run, and a workspace must lose nothing.
        sealing = [word for way in fleeting for word in ("--remount-ro", way)] if scratch else []
        return (
            *("bwrap", bubblewrap.find(), bubblewrap.nsenter() if plan.net == "none" else ""),
            *(str(kept.pid), kept.birth, seccomp.program().hex()),
            *options.CONFINED,
            *self._base.options(mounts, before=room),
            *sealing,
            *options.setting(self._base.path(mounts)),
            *("--chdir", plan.sandbox.project.path),
        )


def _ways_to(targets: list[str], place: str, source: Path) -> Iterator[str]:
    """The folders in a writable mount that lead to other mounts, and so need a tmpfs.

    bubblewrap makes the folders on the way to a mount, and would follow a link that was planted there.
    """
    below = (path.removeprefix(f"{place}/") for path in targets if path.startswith(f"{place}/"))
    for name in sorted({path.partition("/")[0] for path in below}):
        if (source / name).is_symlink():
            (source / name).unlink()
        if f"{place}/{name}" not in targets:
            yield f"{place}/{name}"
