"""Say what is wrong with a setting, and where."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from aibox.config.model import Settings
from aibox.core.text import did_you_mean


def explain(error: ValidationError) -> tuple[list[str], str]:
    """The keys that lead to the first problem, and the problem in words."""
    problem = error.errors()[0]
    keys = [part for part in problem["loc"] if isinstance(part, str) and "[" not in part]
    name, given = ".".join(keys), problem["input"]
    if problem["type"] == "extra_forbidden":
        nearest = did_you_mean(keys[-1], [*Settings.model_fields, "projects"]) if len(keys) == 1 else ""
        return keys, f"there is no setting {name}. {nearest}".strip()
    wording = {
        "tuple_type": "should be a list, in square brackets",
        "dict_type": 'should be a table, such as { NAME = "value" }',
        "missing": "is missing",
        **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "should be a whole number"),
        **dict.fromkeys(("float_parsing", "float_type"), "should be a number"),
        **dict.fromkeys(("bool_parsing", "bool_type"), "should be true or false"),
        "string_type": "should be one piece of text, in quotes",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, ").removeprefix("Input "))
    return keys, f"{name} {wording} (got {repr(given)[:60]})"


def line_of(text: str, project: str | None, keys: Sequence[str]) -> int | None:
    """The line of a key. TOML parsers drop positions, so this looks for it as a reader would."""
    lines = text.split("\n")
    start = next((at for at, line in enumerate(lines) if project and re.search(_quoted(project), line)), 0)
    found = None
    for key in keys:
        pattern = rf"^[^#]*?(?<![\w-])[\"']?{re.escape(key)}[\"']?\s*[=.\]]"
        start = next((at for at in range(start, len(lines)) if re.search(pattern, lines[at])), start)
        found = start + 1
    return found


def _quoted(name: str) -> str:
    return rf"^[^#]*[\"'.]{re.escape(name)}[\"'\]]"
