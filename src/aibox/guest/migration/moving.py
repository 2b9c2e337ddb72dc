"""Give projects new paths. Their homes and their conversations follow."""

import os
from collections import Counter

from aibox.core.errors import Refused
from aibox.guest.migration.agents import movers
from aibox.guest.migration.draft import Draft, entries, is_folder
from aibox.guest.migration.maps import Maps
from aibox.guest.migration.merge import put
from aibox.guest.migration.report import Moved
from aibox.store import layout


def move_projects(draft: Draft, maps: Maps) -> None:
    known = draft.projects()
    moves = {old: new for old in known if (new := maps.apply(old)) != old}
    for new, count in Counter(moves.values()).items():
        if count > 1:
            olds = " and ".join(old for old in moves if moves[old] == new)
            raise Refused(f"the maps collide: {olds} would both become {new}", "Nothing was changed.")
    # With /a/b=/a, the project /a/b must make way before /a/b/b arrives.
    for old in sorted(moves, key=len):
        project = layout.project(old)
        for sandbox in [draft.edit(project), *entries(draft.edit(f"{project}/workspaces"))]:
            if is_folder(sandbox) and is_folder(sandbox / "home"):
                home = str((sandbox / "home").relative_to(draft.new))
                for mover in movers():
                    mover.follow(draft, home, old, maps)
        draft.report.moved.append(Moved(old, moves[old], merged=_move_project(draft, old, moves[old])))


def _move_project(draft: Draft, old: str, new: str) -> bool:
    """Returns whether the new path had a project, which now holds both."""
    source, target = draft.edit(layout.project(old)), draft.edit(layout.project(new))
    draft.touch(layout.project(old))
    if merged := os.path.lexists(target) and target != source:
        _require_mergeable(draft, old, new)
        (source / layout.PATH_FILE).unlink()
        put(draft, source, layout.project(new))
    else:
        source.rename(target)
    draft.write(f"{layout.project(new)}/{layout.PATH_FILE}", [os.fsencode(new)], mode=0o644)
    return merged


def _require_mergeable(draft: Draft, old: str, new: str) -> None:
    if new not in draft.projects():
        raise Refused(f"{new} has the same short hash as another project", "Nothing was changed. Rename it.")
    names = [{it.name for it in entries(draft.edit(f"{layout.project(it)}/workspaces"))} for it in (old, new)]
    if both := sorted(names[0] & names[1]):
        raise Refused(
            f"{old} and {new} both have a workspace named {both[0]}",
            f"Nothing was changed. Apply or drop the one of {new} first.",
        )
