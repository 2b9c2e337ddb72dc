"""Find a text, literally and in any case, in what was said."""

import re
import sqlite3
from bisect import bisect_left, bisect_right

from aibox.agents.inside.transcripts import text
from aibox.core.errors import Refused
from aibox.guest.conversations.entry import fold
from aibox.guest.conversations.model import Match

LONGEST_QUERY = 1000
_BEFORE, _AFTER = 60, 140
_FEW = 20_000  # with more candidates than this, it is faster to look for the first match of each file

_HAS = r"folded LIKE :pattern ESCAPE '\'"
_FIRST_OF_EACH_FILE = f"""
    SELECT id, (SELECT id FROM said WHERE file = files.id AND {_HAS} ORDER BY id LIMIT 1) FROM files
"""
_FIRST_OF_CANDIDATES = f"""
    SELECT file, min(id) FROM said
    WHERE id IN (SELECT rowid FROM trigrams(:trigrams)) AND {_HAS} GROUP BY file
"""
_FIRST_WITHOUT_TRIGRAMS = f"""
    SELECT id, (
        SELECT id FROM said
        WHERE file = files.id AND id > (SELECT said FROM progress) AND {_HAS} ORDER BY id LIMIT 1
    ) FROM files
"""


def checked(query: str) -> str:
    if not query.strip():
        raise Refused("there is nothing to search for", "Give a word, or a part of one.", "invalid")
    if len(query) > LONGEST_QUERY:
        raise Refused(
            f"the text to search for has over {LONGEST_QUERY} characters", "Give a part of it.", "invalid"
        )
    return query


def first_matches(db: sqlite3.Connection, query: str) -> dict[int, Match]:
    """The first match in each file that has one."""
    needle = fold(text(query))
    grams = sorted({needle[at : at + 3] for at in range(len(needle) - 2)})
    values = {
        "pattern": "%" + re.sub(r"[%_\\]", r"\\\g<0>", needle) + "%",
        "trigrams": " ".join('"' + gram.replace('"', '""') + '"' for gram in grams),
    }
    candidates = f"SELECT count(*) FROM (SELECT 1 FROM trigrams(:trigrams) LIMIT {_FEW})"
    narrow = grams and db.execute(candidates, values).fetchone()[0] < _FEW
    statements = [_FIRST_WITHOUT_TRIGRAMS, _FIRST_OF_CANDIDATES] if narrow else [_FIRST_OF_EACH_FILE]
    first = {file: row for statement in statements for file, row in db.execute(statement, values) if row}
    found = {}
    for file, row in first.items():
        role, words = db.execute(
            "SELECT role, coalesce(text, folded) FROM said WHERE id = ?", (row,)
        ).fetchone()
        if match := in_context(role, words, query):
            found[file] = match
    return found


def in_context(role: str, words: str, query: str) -> Match | None:
    needle, folded = fold(text(query)), fold(words)
    if (start := folded.find(needle)) < 0:
        return None
    end = start + len(needle)
    if not words.isascii() and words.lower() != folded:
        # Folding moved things, as it does when ß becomes ss.
        places = range(len(words) + 1)
        start = bisect_right(places, start, key=lambda at: len(fold(words[:at]))) - 1
        end = max(
            bisect_left(places, end, key=lambda at: len(fold(words[:at]))),
            bisect_right(places, end, key=lambda at: len(fold(words[:at]))) - 1,
        )
    before = ("…" if start > _BEFORE else "") + words[max(start - _BEFORE, 0) : start]
    after = words[end : end + _AFTER] + ("…" if len(words) > end + _AFTER else "")
    return Match(role, *(re.sub(r"\s+", " ", part) for part in (before, words[start:end], after)))
