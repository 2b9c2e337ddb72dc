"""Read the files that users type, however their editor saved them."""

import codecs
import re
import tomllib
from pathlib import Path
from typing import Any

from aibox.core.errors import AiboxError
from aibox.core.text import one_line

LARGEST = 2**20
# What a line that is not TOML probably suffers from. The first that matches counts.
_SLIPS = {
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
            data = file.read(LARGEST + 1)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise AiboxError(
            f"cannot read {path}: {error.strerror}", "Check that it is a file of yours."
        ) from error
    if len(data) > LARGEST:
        raise AiboxError(f"{path} is larger than 1 MB", "That is no settings file. Move it away.")
    try:
        text = data.decode("utf-16" if is_utf_16(data) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AiboxError(f"{path}, line {line}: this is not UTF-8", "Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_utf_16(data: bytes) -> bool:
    return data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def toml(text: str, path: Path, hint: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        lines = text.rstrip("\n").split("\n")
        where = str(error).replace("(at end of document)", f"(at line {len(lines)})")
        number = re.search(r"at line (\d+)", where)
        line = "".join(lines[int(number[1]) - 1 :][:1]) if number else ""
        if "overwrite" in where or "twice" in where:
            slip = "That is set twice."
        else:
            slip = next((words for pattern, words in _SLIPS.items() if re.search(pattern, line[:200])), "")
        raise AiboxError(
            f"{path} is not valid TOML: {where}", f"{slip} {hint}".strip(), log=one_line(line[:200])
        ) from error
