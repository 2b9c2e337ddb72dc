"""What `aibox cp` keeps from the host, of the files that a sandbox sends."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO

from aibox.core import tree
from aibox.core.git import is_git_name
from aibox.runtimes.inside import transfer
from aibox.runtimes.inside.transfer import Place

# These make the host's git run a program, or lead it to settings that do.
_GIT_CONTROLS = ("config", "config.worktree", "commondir", "hooks")
# After a name, `..` could leave from wherever another link has led.
_PLAIN_LINK = re.compile(r"((?:\.\./)*)((?:[^/]+/)*)")


@dataclass
class Incoming:
    spool: IO[bytes]
    target: Place
    left_out: dict[str, str] = field(default_factory=dict)  # each path, with the reason

    def entries(self) -> Iterator[tree.Entry]:
        for entry in transfer.entries(self.spool):
            if entry.path in self.left_out or not self.left_out.keys().isdisjoint(tree.parents(entry.path)):
                continue
            if why := self._objection(entry):
                self.left_out[entry.path] = why
                if not entry.path:
                    return
            else:
                yield entry

    def _objection(self, entry: tree.Entry) -> str | None:
        if entry.kind == transfer.SPECIAL:
            return "a socket, a pipe or a device"
        if entry.kind == tree.LINK and _leads_out(entry.path, os.fsdecode(b"".join(entry.body))):
            return "a link that leads out of what is copied"
        place = self.target / entry.path
        names = [name.lower() for name in PurePosixPath(str(place)).parts]
        if not any(map(is_git_name, names)) or (not entry.path and entry.kind == tree.FILE):
            return None
        if is_git_name(names[-1]):
            if place.info:
                return "there is a repository already"
            return None if entry.kind == tree.FOLDER else "a pointer to a repository"
        is_ref = names[-2] in ("heads", "tags") and names[-3] == "refs"
        runs = (names[-1] in _GIT_CONTROLS and not is_ref) or entry.kind == tree.LINK
        return "git would run what it names" if runs else None


def _leads_out(path: str, target: str) -> bool:
    plain = _PLAIN_LINK.fullmatch(target.rstrip("/") + "/")
    return not path or not plain or ".." in plain[2].split("/") or len(plain[1]) // 3 > path.count("/")
