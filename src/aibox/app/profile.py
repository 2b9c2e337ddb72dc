"""Show, edit and import the profile."""

import json
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.guest.agents import claude_profile
from aibox.guest.agents.claude import MERGED_FILES, PROFILE_FILES
from aibox.guest.store import profile
from aibox.host import editor


@dataclass(frozen=True)
class Import:
    source: str
    files: dict[str, bytes]  # only those that differ from the profile's
    replaces: set[str]
    left_out: list[str]


def files(context: Context) -> dict[str, bytes]:
    store = context.runtime.store
    return profile.decode(store.call(profile.read)) if store.exists() else {}


def save(context: Context, changed: dict[str, bytes]) -> None:
    context.runtime.store.call(profile.write, profile.encode(changed))


def edit(context: Context, name: str) -> bool:
    path = PurePosixPath(name)
    top, present = "".join(path.parts[:1]), files(context)
    usual = top in (*PROFILE_FILES, *MERGED_FILES) and ("." in top) == (len(path.parts) == 1)
    if ".." in path.parts or not (usual or str(path) in present):
        raise UsageError(
            f"Claude reads no file {name} from the profile",
            "Name CLAUDE.md, settings.json, mcp.json, or a file such as commands/review.md.",
        )

    def check_and_save(draft: Path) -> None:
        data = draft.read_bytes()
        try:
            if path.suffix == ".json":
                json.loads(data)
        except ValueError as error:
            raise AiboxError(f"{name} is not valid JSON: {error}") from error
        save(context, {str(path): data})

    empty = b"{\n}\n" if path.suffix == ".json" else b""
    return editor.edit(path.name, present.get(str(path), empty), check_and_save)


def prepare_import(context: Context, *, from_project: bool) -> Import:
    if from_project:
        sandbox = context.sandbox
        offer = context.runtime.store.call(profile.offer_of_project, sandbox.project.path, sandbox.workspace)
        source, offered, left_out = f"the sandbox {sandbox.name}", profile.decode(offer.files), offer.left_out
    else:
        moved = os.environ.get("CLAUDE_CONFIG_DIR")
        folder = Path(moved or Path.home() / ".claude").absolute()
        state = (folder if moved else Path.home()) / ".claude.json"
        if not (folder.is_dir() or state.exists()):
            raise AiboxError(f"there is no {folder} to import", "`aibox profile edit` starts from nothing.")
        source = str(folder)
        offered, left_out = claude_profile.collect(Path("/"), folder, state, trusted=True)
    current = files(context)
    changed = {name: data for name, data in sorted(offered.items()) if current.get(name) != data}
    return Import(source, changed, changed.keys() & current.keys(), left_out)
