"""JSON with comments, as in Gemini's settings. A change leaves the comments and the layout as they are."""

import json
import re
from collections.abc import Iterator
from typing import Any

from aibox.guest.agents.state import Json, line_end

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\r\n]*|/\*.*?\*/', re.DOTALL)
_KEY = re.compile(r'[\s,]*("(?:\\.|[^"\\])*")\s*:\s*')


def loads(text: str) -> Any:
    return json.loads(_blanked(text))


def updated(text: str, wanted: Json) -> str:
    """The text of one object, changed so that it holds `wanted`."""
    if not text.strip():
        return json.dumps(wanted, indent=2) + "\n"
    plain = _blanked(text)
    for start, end, new in sorted(_edits(plain, plain.index("{"), wanted, 1), reverse=True):
        text = text[:start] + new.replace("\n", line_end(text)) + text[end:]
    return text


def _blanked(text: str) -> str:
    """With spaces for its comments, so that all else keeps its line and column."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _edits(plain: str, start: int, wanted: Any, depth: int) -> Iterator[tuple[int, int, str]]:
    """Each span to replace, and its new text, for the value that begins at `start`."""
    decode = json.JSONDecoder().raw_decode
    present, end = decode(plain, start)
    if present == wanted:
        return
    if not (isinstance(present, dict) and isinstance(wanted, dict) and present.keys() <= wanted.keys()):
        yield start, end, json.dumps(wanted, ensure_ascii=False)
        return
    added = [json.dumps({key: wanted[key]})[1:-1] for key in wanted if key not in present]
    lines = ",".join(f"\n{'  ' * depth}{member}" for member in added)
    yield start + 1, start + 1, lines + "," * bool(added and present)
    at = start + 1
    while member := _KEY.match(plain, at):
        yield from _edits(plain, member.end(), wanted[json.loads(member[1])], depth + 1)
        at = decode(plain, member.end())[1]
