"""Give Codex's conversations a new folder.

Its transcripts must stay as they are, since it remembers byte offsets into them. It finds a folder's
conversations through an SQLite index, so that is what changes.
"""

import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aibox.backup.inside.draft import Draft, Maps, combine_lines, entries, is_file
from aibox.backup.inside.merge import ANY_HOME, Combine

COMBINED: dict[str, Combine] = {ANY_HOME + r"\.codex/(history|session_index)\.jsonl": combine_lines}
_JOURNALS = ("-wal", "-shm", "-journal")
_INDEX_TIMEOUT_S = 60  # seconds, since a sandbox wrote the index, and its triggers too


def follow(draft: Draft, home: str, old: str, maps: Maps) -> None:
    for index in entries(draft.edit(f"{home}/.codex")):
        if index.match("state_*.sqlite") and is_file(index):
            # SQLite writes in place, and the draft's files are still the store's.
            copy = Path(tempfile.mkdtemp(dir=draft.new.parent), index.name)
            for ending in ("", *_JOURNALS):
                if is_file(part := Path(f"{index}{ending}")):
                    shutil.copyfile(part, f"{copy}{ending}")
            if _update(copy, maps):
                with copy.open("rb") as file:
                    draft.rewrite(index, file)
                for journal in filter(is_file, (Path(f"{index}{ending}") for ending in _JOURNALS)):
                    journal.unlink()


def _update(index: Path, maps: Maps) -> bool:
    """False if the index is not as we know it. `codex resume --all` then still lists every conversation."""
    deadline = time.monotonic() + _INDEX_TIMEOUT_S
    try:
        with closing(sqlite3.connect(index)) as database, database:
            database.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            paths = database.execute("SELECT id, cwd FROM threads").fetchall()
            moved = [(new, thread) for thread, old in paths if (new := maps.apply(str(old))) != old]
            database.executemany("UPDATE threads SET cwd = ? WHERE id = ?", moved)
    except (sqlite3.Error, UnicodeError):
        return False
    return bool(moved)
