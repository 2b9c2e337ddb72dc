"""What a cold launch leaves for the watcher."""

import marshal
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

from aibox.access.shadows import Kind, Shadow
from aibox.access.watched_files import Scope
from aibox.config.patterns import Rule, rules
from aibox.core.files import write_whole
from aibox.core.plan import Mount, Plan
from aibox.runtimes.entry import Entrance


@dataclass(frozen=True)
class Setup:
    entrance: Entrance
    scope: Scope
    mounts: tuple[Mount, ...]  # the live ones
    hide: list[Rule]
    fixed: tuple[str, ...] | None = None  # the read-only paths, if it has containers that could move them

    @classmethod
    def of(cls, plan: Plan, entrance: Entrance, hide: Sequence[str], *, settled: bool = True) -> Self:
        live = tuple(mount for mount in plan.mounts if mount.live)
        certain = [mount for mount in plan.mounts if settled or mount.target not in plan.can_wait]
        scope = Scope.of(plan.sandbox.project.path, certain)
        fixed = tuple(one.target for one in certain if one.mode == "ro" and one.target in scope.closed)
        nests = any(sidecar.nested for sidecar in plan.sidecars)
        return cls(entrance, scope, live, rules(hide), fixed if nests else None)

    def save(self, folder: Path) -> None:
        write_whole(folder / "setup", marshal.dumps(astuple(self)), 0o600)

    @classmethod
    def load(cls, folder: Path) -> Self:
        entrance, scope, mounts, *rest = marshal.loads((folder / "setup").read_bytes())
        return cls(entrance, Scope(*scope), tuple(Mount(*fields) for fields in mounts), *rest)

    @classmethod
    def has_containers(cls, folder: Path) -> bool:
        """Whether the project's sandbox had an engine of its own at its last launch."""
        return (folder / "setup").exists() and cls.load(folder).fixed is not None

    def shadows(self, folder: Path) -> list[Shadow]:
        kinds: tuple[Kind, ...] = ("config", "file", "folder")
        return [
            shadow
            for mount in self.mounts
            if mount.source != mount.target and (root := self.scope.root_of(Path(mount.target)))
            for shadow in (Shadow(root, Path(mount.target), kind, folder) for kind in kinds)
            if shadow.mount == mount
        ]

    def read_only(self) -> list[Mount]:
        return [mount for mount in self.mounts if mount.mode == "ro"]
