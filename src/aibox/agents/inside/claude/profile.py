"""Pick the parts of a Claude Code set-up that belong in the profile. A login never does."""

import base64
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aibox.agents.inside.claude.hooks import PROFILE_FILES
from aibox.agents.inside.settings import Unreadable, parse
from aibox.core.errors import AiboxError
from aibox.core.files import create_beneath, folder_beneath, open_beneath
from aibox.core.walk import require_shallow
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

MAX_BYTES = 50_000_000
_SECRET = re.compile(
    r"token(?!s)|secret|passw|credential|authorization|cookie|api[-_]?key|(^|[-_])key$|auth$", re.I
)
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper")


def collect(root: Path, folder: Path, state: Path, *, trusted: bool) -> tuple[dict[str, bytes], list[str]]:
    """Return the profile's files, and a line for each thing left out. Links count only if `trusted`."""
    files: dict[str, bytes] = {}
    left_out: list[str] = []

    def read(path: Path) -> bytes | None:
        try:
            real = (root / path).resolve() if trusted else None
            if real and real.name in (".credentials.json", ".claude.json") and path != state:
                raise OSError("it is a login")
            with open_beneath(real.parent, real.name) if real else open_beneath(root, str(path)) as file:
                data = file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            return None
        except (OSError, RuntimeError):
            left_out.append(f"{path}: a link, a login, or not a plain file")
            return None
        if len(data) + sum(map(len, files.values())) > MAX_BYTES:
            raise AiboxError(
                f"the profile would pass 50 MB at {path}", "Nothing was changed. Move big files away."
            )
        return data

    def table(path: Path) -> dict[str, Any]:
        try:
            return parse(read(path) or b"")
        except Unreadable as error:
            left_out.append(f"{path}: {error}")
            return {}

    for name in _names(root, folder, trusted):
        if (data := read(folder / name)) is not None:
            files[name] = data
    servers = table(state).get("mcpServers")
    for name, value in (
        ("settings.json", table(folder / "settings.json")),
        ("mcp.json", {"mcpServers": servers}),
    ):
        if any(value.values()) or (name == "settings.json" and value):
            files[name] = json.dumps(_without_logins(value, name, left_out), indent=2).encode() + b"\n"
    return files, left_out


def _names(root: Path, folder: Path, trusted: bool) -> Iterator[str]:
    for top in PROFILE_FILES:
        start = root / folder / top
        try:
            with folder_beneath(start if trusted else root, "." if trusted else str(folder / top)):
                pass
        except OSError:
            yield top
            continue
        seen = set()
        for parent, folders, names in os.walk(start, followlinks=trusted):
            require_shallow(os.path.relpath(parent, root / folder), str(folder))
            seen.add(os.path.realpath(parent))
            folders[:] = [
                name
                for name in folders
                if name != ".git" and os.path.realpath(Path(parent, name)) not in seen
            ]
            found = (str(Path(parent, name).relative_to(root / folder)) for name in names)
            yield from (name for name in found if name != "rules/aibox.md")


def _without_logins(value: Any, where: str, left_out: list[str], secrets_here: bool = False) -> Any:
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        # "${NAME}" is filled in from the environment, and holds nothing itself.
        if key in _LOGIN_SETTINGS or (secrets_here and _SECRET.search(key) and "${" not in str(item)):
            left_out.append(f"{where}.{key}: it looks like a login. A variable can come by -e {key}")
        else:
            if key == "args" and any(_SECRET.search(word) for word in re.findall(r"--[\w-]+", str(item))):
                left_out.append(f"nothing of {where}.args, but check it: it may hold a secret")
            kept[key] = _without_logins(item, f"{where}.{key}", left_out, key in ("env", "headers", "oauth"))
    return kept


@dataclass(frozen=True)
class Collected:
    """Files by name, in base64, and a line for each thing that was left out."""

    files: dict[str, str]
    left_out: list[str]


def encode(files: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in sorted(files.items())}


def decode(files: dict[str, str]) -> dict[str, bytes]:
    return {name: base64.b64decode(data) for name, data in files.items()}


def read(job: Job) -> dict[str, str]:
    with opened(job.root):
        folder = job.root / layout.PROFILE
        paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
        return encode({str(path.relative_to(folder)): path.read_bytes() for path in paths})


def write(job: Job, files: dict[str, str]) -> None:
    with opened(job.root):
        with folder_beneath(job.root, layout.PROFILE, make=True) as folder:
            os.fchmod(folder, 0o755)
        for name, data in decode(files).items():
            mode = 0o755 if data.startswith(b"#!") else 0o644
            with create_beneath(job.root / layout.PROFILE, name, mode) as file:
                file.write(data)


def collect_from_project(job: Job, path: str, workspace: str | None) -> Collected:
    with opened(job.root):
        home = job.root / layout.home(path, workspace)
        if not home.is_dir():
            raise AiboxError(f"{path} has no sandbox to import from", "`aibox status` lists the projects.")
        files, left_out = collect(home, Path(".claude"), Path(".claude.json"), trusted=False)
        return Collected(encode(files), left_out)
