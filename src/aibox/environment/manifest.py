"""Read a kit's folder, and check its kit.toml."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import webencodings
from pydantic import BeforeValidator, Field, ValidationError

from aibox.config import toml_reader
from aibox.config.load import line_of
from aibox.config.model import INHERITED, InvalidValue, Settings, checked
from aibox.config.rules import Line, Table, explain
from aibox.core.arguments import AGENT_NAMES
from aibox.core.errors import AiboxError
from aibox.core.files import open_beneath
from aibox.core.kit import MANIFEST, Kit, Service
from aibox.core.text import did_you_mean, size
from aibox.core.walk import MAX_DEPTH, is_too_deep

MAX_FILES = 1000
MAX_BYTES = 20 * 10**6
_IGNORED = (".git", ".DS_Store", "__pycache__")
_CONFIG_KEYS = ("packages", "env", "allow_hosts")
_HINT = "Nothing was changed. Mend the kit, or go on without it: --kit none"


class ServiceTable(Table):
    command: Line
    ready: Line | None = None


def _as_table(service: object) -> object:
    return {"command": service} if isinstance(service, str) else service


class Manifest(Table):
    description: str = ""
    setup: str | None = None
    agents: tuple[str, ...] = ()
    docker: bool = False
    services: dict[str, Annotated[ServiceTable, BeforeValidator(_as_table)]] = Field({})


def read(folder: Path, reference: str, *, exposed: bool) -> Kit:
    """An `exposed` kit may hold no link, or a sandbox could have any file of the user's built in."""
    files, path = _files(folder, exposed), folder / MANIFEST
    text = toml_reader.settings_text(files.get(MANIFEST, b""), path)
    try:
        manifest, shared = _validate(toml_reader.toml(text, path, _HINT), files)
    except InvalidValue as error:
        where = f"{path}, line {line_of(text, None, error.keys)}"
        raise AiboxError(f"{where}: {error.problem}", _HINT) from error

    setup = manifest.setup and str(PurePosixPath(manifest.setup))
    scripts = [name for name, data in files.items() if name == setup or has_shebang(data)]
    return Kit(
        name="-".join(re.findall("[a-z0-9]+", folder.name.lower()))
        or f"kit-{os.fsencode(folder.name).hex()}",
        reference=reference,
        files=files | {name: script(files[name], folder / name) for name in scripts},
        description=" ".join(manifest.description.replace("\0", "").split()),
        packages=shared.packages,
        setup=setup,
        env=shared.env,
        allow_hosts=tuple(host for host in shared.allow_hosts if host != INHERITED),
        agents=manifest.agents,
        services={name: Service(it.command, it.ready or "") for name, it in manifest.services.items()},
        docker=manifest.docker,
        exposed=exposed,
    )


def _validate(table: dict[str, Any], files: dict[str, bytes]) -> tuple[Manifest, Settings]:
    """The keys that a kit shares with the config are checked as they are there."""
    shared = Settings(**checked({key: table.pop(key) for key in _CONFIG_KEYS if key in table}))
    try:
        manifest = Manifest.model_validate(table)
    except ValidationError as error:
        keys, problem = explain(error)
        if error.errors()[-1]["type"] == "extra_forbidden":  # a typo also shows as a key that is missing
            keys = list(map(str, error.errors()[-1]["loc"]))
            known = [*ServiceTable.model_fields] if keys[1:] else [*Manifest.model_fields, *_CONFIG_KEYS]
            hint = did_you_mean(keys[-1], known) or f"There are {', '.join(known)}."
            problem = f"a kit has no key {'.'.join(keys)}. {hint}".strip()
        raise InvalidValue(keys, problem) from error

    if manifest.setup is not None and not (
        manifest.setup.isprintable() and str(PurePosixPath(manifest.setup)) in files.keys() - {MANIFEST}
    ):
        hint = did_you_mean(manifest.setup, files.keys() - {MANIFEST})
        raise InvalidValue(
            ["setup"], f"setup names no script in the kit: {manifest.setup[:60]}. {hint}".strip()
        )
    for name in manifest.agents:
        if name not in AGENT_NAMES:
            hint = did_you_mean(name, AGENT_NAMES) or f"There are {', '.join(AGENT_NAMES)}."
            raise InvalidValue(["agents"], f"there is no agent {name}. {hint}".strip())
    for name in manifest.services:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise InvalidValue(
                ["services", name], f"{name!r} cannot name a service: use letters, digits and -"
            )
        if name in ("command", "ready"):
            raise InvalidValue(["services", name], "give the service a name, as in [services.redis]")
    for name in shared.env:
        if name in ("HOME", "USER") or name.startswith("AIBOX_"):
            raise InvalidValue(["env", name], f"a kit cannot set {name}, which is the sandbox's own")
    if "PATH" in shared.env:
        raise InvalidValue(["env", "PATH"], "a kit cannot set PATH: link its programs into /usr/local/bin")
    return manifest, shared


def has_shebang(data: bytes) -> bool:
    return webencodings.decode(data[:8], "utf-8")[0].startswith("#!")


def script(data: bytes, path: Path) -> bytes:
    """As UTF-8 with LF line ends and no byte order mark. Bytes that are not UTF-8 stay as they are."""
    if data.startswith(b"#!") and b"\0" in data:  # an installer with an archive at its end
        return data
    text = toml_reader.decode(data, path, "surrogateescape")
    return text.replace("\r\n", "\n").encode(errors="surrogateescape")


def _files(folder: Path, exposed: bool) -> dict[str, bytes]:
    files, room = {}, MAX_BYTES
    for count, name in enumerate(_names(folder, exposed), 1):
        path = folder / name
        try:
            if not stat.S_ISREG(path.stat(follow_symlinks=not exposed).st_mode):
                kinds = "plain files alone, outside aibox's config folder" if exposed else "files alone"
                raise AiboxError(f"{path} is a link or a special file, and a kit holds {kinds}", _HINT)
            with open_beneath(folder, name) if exposed else open(path, "rb") as file:
                files[name] = file.read(room + 1)
        except OSError as error:
            raise AiboxError(f"cannot read {path}: {error.strerror}", _HINT) from error
        room -= len(files[name])
        if room < 0 or count > MAX_FILES:
            raise AiboxError(
                f"the kit {folder} has more than {MAX_FILES} files or {size(MAX_BYTES)}",
                "Give the kit a folder of its own, and let its set-up script download what is large.",
            )
    return files


def _names(folder: Path, exposed: bool, inner: str = "") -> Iterator[str]:
    for name in sorted(set(os.listdir(folder / inner)) - set(_IGNORED)):
        path = folder / inner / name
        if path.is_dir() and not (exposed and path.is_symlink()):
            if is_too_deep(inner + name):
                raise AiboxError(f"the kit {folder} has folders nested more than {MAX_DEPTH} deep", _HINT)
            yield from _names(folder, exposed, f"{inner}{name}/")
        else:
            yield inner + name
