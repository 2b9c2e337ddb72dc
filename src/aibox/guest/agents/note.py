"""The note that tells an agent where it is."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from string import Template

from aibox.core.files import write_whole
from aibox.guest.agents import state

_START, _END = "<!-- aibox rewrites this part at each start -->", "<!-- end of aibox's part -->"


def text(env: Mapping[str, str]) -> str:
    """note.md, less each paragraph that names a variable which this sandbox does not have."""
    paragraphs = []
    for paragraph in Path(__file__).with_name("note.md").read_text(encoding="utf-8").strip().split("\n\n"):
        with suppress(KeyError):
            paragraphs.append(Template(paragraph).substitute(env))
    return "\n\n".join(paragraphs)


def put(path: Path, env: Mapping[str, str]) -> None:
    """Keep the note at the top of a file that may also hold the user's own instructions."""
    old = path.read_bytes().decode("utf-8-sig", "surrogateescape") if path.exists() else ""
    rest = without_note(old)
    if (new := f"{_START}\n{text(env)}\n{_END}\n".replace("\n", state.line_end(rest)) + rest) != old:
        write_whole(path.resolve(), new.encode("utf-8", "surrogateescape"))


def without_note(instructions: str) -> str:
    return re.sub(f"{_START}.*?{_END}\r?\n?", "", instructions, flags=re.DOTALL)
