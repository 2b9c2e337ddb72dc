"""Read the files that users type, however their editor saved them."""

import re
import tomllib
from pathlib import Path
from typing import Any

import webencodings

from aibox.core.errors import AiboxError
from aibox.core.text import one_line

MAX_BYTES = 2**20
# Common mistakes in a line that is not TOML, each with its hint. The first that matches counts.
_MISTAKES = {
    "\xa0": "It has a no-break space, which looks like a space.",
    "[\u2018\u2019\u201c\u201d]": 'Use straight quotes: ".',
    r"^\s*```": "Leave out the ``` lines.",
    r"^\s*[\w.-]+\s*:": 'Write it as key = "value".',
    r"=\s*(True|False|yes|no|on|off)\s*$": "Write true or false.",
    r"""[=\[,]\s*(?!true\b|false\b)[\d.]*[^\s\d"'\[\]{}.,#+-][^=]*$""": "Text needs quotes.",
}


def read_text(path: Path) -> str:
    """A missing file is empty."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise AiboxError(
            f"cannot read {path}: {error.strerror}", "Check that it is a file of yours."
        ) from error
    if len(data) > MAX_BYTES:
        raise AiboxError(f"{path} is larger than 1 MB", "That is no settings file. Move it away.")
    return settings_text(data, path)


def settings_text(data: bytes, path: Path) -> str:
    return re.sub("\r\n?", "\n", decode(data, path))


def decode(data: bytes, path: Path, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 with a byte order mark."""
    hint = "Save the file as UTF-8."
    try:
        text, _ = webencodings.decode(data, "utf-8", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AiboxError(f"{path}, line {line}: this is not {error.encoding.upper()}", hint) from error
    if "\0" in text:  # as when UTF-32, or UTF-16 with no mark, is read as something else
        raise AiboxError(f"{path} is not text: it has null bytes", hint)
    return text


def toml(text: str, path: Path, hint: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        lines = text.rstrip("\n").split("\n")
        where = str(error).replace("(at end of document)", f"(at line {len(lines)})")
        number = re.search(r"at line (\d+)", where)
        line = "".join(lines[int(number[1]) - 1 :][:1]) if number else ""
        if "overwrite" in where or "twice" in where:
            mistake = "That is set twice."
        else:
            mistake = next(
                (words for pattern, words in _MISTAKES.items() if re.search(pattern, line[:200])), ""
            )
        raise AiboxError(
            f"{path} is not valid TOML: {where}", f"{mistake} {hint}".strip(), log=one_line(line[:200])
        ) from error
