"""The layers that concern one project: what it inherits, its own table, and an earlier `--net`."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from aibox.config import closed, nesting
from aibox.config.closed import Closure
from aibox.config.folders import Folders
from aibox.config.layers import Layers, Values
from aibox.config.lineage import Ancestor, Line, Lineage
from aibox.config.nesting import ProjectTable
from aibox.core.names import Project, Sandbox
from aibox.host.paths import resolved


class Projects:
    def __init__(self, folders: Folders, tables: Mapping[str, Values]) -> None:
        self._folders = folders
        self._tables = [(resolved(name), f'[projects."{name}"]', values) for name, values in tables.items()]
        self.closures: list[Closure] = []  # those that `close` has found
        self.inputs: list[Path] = []  # where it looked

    def lay(self, layers: Layers, project: str, lineage: Lineage) -> None:
        own = self._of(project)
        for line in sorted(lineage.lines, key=lambda line: line.trusted):  # a trusted `!` pattern comes last
            self._inherit(layers, line, own)
        if original := lineage.original:
            for table in self._of(original):
                layers.lay(table.origin, _equipment(table.values, original))
        for table in own:
            layers.lay(table.origin, table.values)

    def close(self, layers: Layers, sandbox: Sandbox) -> None:
        """Apply a sandbox's earlier `--net`, unless its table has got another `net` since."""
        self.inputs.append(closed.file(self._folders, sandbox))
        closure = closed.recall(self._folders, sandbox)
        if closure and self.net(sandbox.project.path) in (None, closure.setting):
            layers.narrow(closure.origin, {"net": closure.net})
            self.closures.append(closure)

    def net(self, folder: str) -> str | None:
        return next((it.values["net"] for it in reversed(self._of(folder)) if "net" in it.values), None)

    def _inherit(self, layers: Layers, line: Line, own: list[ProjectTable]) -> None:
        """Along a line the nearest table wins. What comes of that can only narrow the top-level settings."""
        inherited = Layers()
        nearer = [*(table for ancestor in line.ancestors for table in self._seen_from_below(ancestor)), *own]
        for ancestor in line.ancestors:
            for table in self._seen_from_below(ancestor):
                nearer.remove(table)
                inherited.lay(table.origin, nesting.handed_down(table, nearer, trusted=line.trusted))
            self.close(inherited, Sandbox(Project(ancestor.folder)))
        # An allowlist comes with its hosts, or nothing would work under it.
        if line.trusted and inherited.get("net") == "allowlist" and "allow_hosts" in inherited.values:
            layers.lay(inherited.origins["allow_hosts"][0], {"allow_hosts": inherited.values["allow_hosts"]})
        layers.narrow_by(inherited)

    def _of(self, folder: str) -> list[ProjectTable]:
        return self._seen_from_below(Ancestor(folder, PurePosixPath()))

    def _seen_from_below(self, ancestor: Ancestor) -> list[ProjectTable]:
        return [
            ProjectTable(origin, values, ancestor.below)
            for folder, origin, values in self._tables
            if folder == ancestor.folder
        ]


def _equipment(table: Values, folder: str) -> Values:
    """What a worktree starts with."""
    given = {key: table[key] for key in ("packages", "kits", "allow_hosts") if key in table}
    return given | ({"kits": [_anchored(kit, folder) for kit in given["kits"]]} if "kits" in given else {})


def _anchored(kit: str, folder: str) -> str:
    """A relative folder is the main checkout's, since git may not track it."""
    is_path = "/" in kit or kit.startswith(".")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(kit))) if is_path else kit
