"""The JSON Schemas of all `--json` output, made from the models that print it. usage: FOLDER"""

import json
import sys
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

from aibox.cli.commands import COMMANDS
from aibox.console import output


def reports() -> list[type[output.Report]]:
    for command in COMMANDS.values():
        import_module(command.target.partition(":")[0])
    return output.Report.__subclasses__()


def documents() -> dict[str, str]:
    """The text of each schema, by its file's name."""
    found = {}
    for report in reports():
        schema = TypeAdapter(report).json_schema(mode="serialization")
        head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        title = {"title": f"aibox {report.command} --json"}
        name = "-".join(word.strip("-") for word in report.command.split())
        found[f"{name}.json"] = json.dumps(head | title | schema | title, indent=2) + "\n"
    return found


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, text in documents().items():
        (folder / name).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
