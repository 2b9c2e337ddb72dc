"""Gemini CLI gives each project a short name in `projects.json`, and marks its folders with its path."""

import os
from pathlib import Path

from aibox.agents.inside.transcripts import fields
from aibox.backup.inside.draft import Draft, Maps, as_json, entries, is_file, is_folder, read_json
from aibox.backup.inside.merge import ANY_HOME, Combine


def follow(draft: Draft, home: str, old: str, maps: Maps) -> None:
    if not is_folder(own := draft.edit(f"{home}/.gemini")):
        return
    if registry := read_json(own / "projects.json"):
        names = {maps.apply(path): name for path, name in fields(registry.get("projects")).items()}
        draft.rewrite(own / "projects.json", as_json(registry | {"projects": names}))
    for folder in (*entries(own / "tmp"), *entries(own / "history")):
        if is_folder(folder) and is_file(marker := folder / ".project_root"):
            draft.rewrite(marker, [os.fsencode(maps.apply(os.fsdecode(marker.read_bytes())))])


def _all_projects(draft: Draft, source: Path, name: str) -> bool | None:
    theirs, ours = read_json(source), read_json(draft.edit(name))
    if theirs is None or ours is None:
        return None
    names = fields(theirs.get("projects")) | fields(ours.get("projects"))
    if changed := names != ours.get("projects"):
        draft.write(name, as_json(ours | {"projects": names}))
    return changed


COMBINED: dict[str, Combine] = {ANY_HOME + r"\.gemini/projects\.json": _all_projects}
