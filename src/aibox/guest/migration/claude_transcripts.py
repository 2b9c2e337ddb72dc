"""Tell which path each of Claude's conversations was held in, and move it to another."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from aibox.agents.inside.claude import transcript_folder
from aibox.guest.migration.draft import Draft, entries, is_file, is_folder
from aibox.guest.migration.maps import Maps, decode, field

_CWD = field("cwd")
_HASHED = 200  # a longer name ends in a hash, and versions of Claude differ in which


def paths_in(folder: Path, known: Iterable[str]) -> dict[Path, str]:
    """The path that each entry of a folder in `projects` belongs to, where that is certain.

    A folder's name does not tell, since `/a/b-c` and `/a/b/c` share one. Messages do.
    """

    def fits(path: str) -> bool:
        return is_path(path) and transcript_folder(path)[:_HASHED] == folder.name[:_HASHED]

    inside = entries(folder)
    by_session = {it.stem: path for it in inside if (path := next(filter(fits, _cwds(it)), None))}
    candidates = {*by_session.values(), *filter(fits, known)}
    only = candidates.pop() if len(candidates) == 1 else None
    return {it: path for it in inside if (path := by_session.get(it.stem, only))}


def is_path(text: object) -> bool:
    if not isinstance(text, str) or not text.startswith("/") or "\0" in text:
        return False
    return not any("\ud800" <= character <= "\udfff" for character in text)


def is_conversation(entry: Path) -> bool:
    return entry.suffix == ".jsonl" and not entry.name.startswith("agent-") and is_file(entry)


def remap(draft: Draft, entry: Path, maps: Maps, key: str = "cwd") -> None:
    """Map the paths that the JSON lines in a file, or in a folder's files, give for `key`."""
    if is_folder(entry):
        for inner in entries(entry):
            remap(draft, inner, maps, key)
    elif maps.pairs and entry.suffix == ".jsonl" and is_file(entry):
        with entry.open("rb") as lines:
            if all(maps.rewrite(line, key) == line for line in lines):
                return
            lines.seek(0)
            draft.rewrite(entry, (maps.rewrite(line, key) for line in lines))


def _cwds(entry: Path) -> Iterator[str]:
    if entry.suffix == ".jsonl" and is_file(entry):
        with entry.open("rb") as lines:
            for line in lines:
                yield from filter(None, (decode(match[2]) for match in _CWD.finditer(line)))
