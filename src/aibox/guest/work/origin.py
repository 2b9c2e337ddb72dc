"""What a workspace began with, beyond its base. It tells new from old for all that `apply` does not bring."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from aibox.core.files import write_whole
from aibox.guest.work import commits
from aibox.guest.work.base import Base
from aibox.guest.work.checkouts import Checkout
from aibox.guest.work.others import Others
from aibox.guest.work.workspace import Workspace

_NAME = "origin.json"


@dataclass(frozen=True)
class Origin:
    stamps: dict[str, str] = field(default_factory=dict)  # of the other files
    covered: set[str] = field(default_factory=set)  # mount points, which a runtime makes as empty files
    refs: set[str] = field(default_factory=set)  # each is "OBJECT NAME", of any repository
    objects: set[str] = field(default_factory=set)  # in an index, or in the log of a HEAD
    recorded: bool = True  # an older aibox kept no such record

    @classmethod
    def of(
        cls, tips: Iterable[dict[str, str]], checkouts: Iterable[Checkout], others: Others, covered: set[str]
    ) -> Self:
        refs = {f"{tip} {ref}" for some in tips for ref, tip in some.items()}
        objects = {one for at in checkouts for one in (*at.staged().values(), *commits.logged(at))}
        return cls(others.stamps, covered, refs, objects)

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        try:
            saved = json.loads((workspace.state / _NAME).read_bytes())
            return cls(saved["stamps"], set(saved["covered"]), set(saved["refs"]), set(saved["objects"]))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return cls(recorded=False)

    def save(self, workspace: Workspace) -> None:
        write_whole(workspace.state / _NAME, json.dumps(vars(self), default=list).encode())

    def is_new(self, path: str, stamp: str, base: Base) -> bool:
        if not self.recorded:
            return int(stamp.partition(":")[2] or 0) > base.made_ns
        return self.stamps.get(path) != stamp and path not in self.covered
