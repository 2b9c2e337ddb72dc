"""Move a conversation of a dropped workspace into OpenCode's own database, the only one that it resumes from.

The saved database gives it up last, and an import can be repeated, so a move that was killed loses nothing.
"""

import json
import os
import sqlite3
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

DATABASE = ".local/share/opencode/opencode.db"

_WITH_SUBAGENTS = """
    WITH RECURSIVE family(id) AS (
        SELECT id FROM session WHERE id = ?
        UNION SELECT session.id FROM session, family WHERE parent_id = family.id
    ) SELECT id FROM family
"""
_CONTENTS = """
    SELECT id FROM session WHERE id = ?1
    UNION SELECT id FROM message WHERE session_id = ?1 UNION SELECT id FROM part WHERE session_id = ?1
"""


def saved(home: Path) -> list[Path]:
    """The latest first."""
    return sorted((home / DATABASE).parent.glob("workspaces/*.db"), key=os.path.getmtime, reverse=True)


def move(session: str, source: Path, home: Path, program: str, env: Mapping[str, str]) -> None:
    """Does nothing if `source` lacks it. Raises OSError, ValueError or sqlite3.Error."""
    with closing(sqlite3.connect(source)) as theirs, tempfile.TemporaryDirectory() as folder:
        if not (names := [name for (name,) in theirs.execute(_WITH_SUBAGENTS, [session])]):
            return
        copy, file = f"{folder}/db", Path(folder, "session.json")
        with closing(sqlite3.connect(copy)) as target:  # OpenCode upgrades what it opens
            theirs.backup(target)
        for name in names:
            _run([program, "export", name], {**env, "OPENCODE_DB": copy}, file)
            match json.loads(file.read_bytes()):
                case {"info": dict(info)} as exported:
                    info.pop("permission", None)  # what a copy allowed does not hold in the real folder
                    file.write_text(json.dumps(exported))
            _run([program, "import", str(file)], env, Path(os.devnull))
            with closing(sqlite3.connect(home / DATABASE)) as ours:
                if set(theirs.execute(_CONTENTS, [name])) - set(ours.execute(_CONTENTS, [name])):
                    raise OSError("`opencode import` left a part of it out")
        with theirs:
            theirs.executemany("DELETE FROM session WHERE id = ?", [(name,) for name in names])


def _run(argv: list[str], env: Mapping[str, str], output: Path) -> None:
    with output.open("wb") as file:
        done = subprocess.run(
            [*argv, "--pure"], env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
        )
    if done.returncode:
        raise OSError(f"`opencode {argv[1]}` failed: {done.stderr.decode(errors='replace').strip()[-300:]}")
