"""Turn a dev container into the recipe of an image.

The reference CLI writes the Dockerfile, in a job that has neither the project nor an engine. What it gives is
kept on this machine, so a later launch needs no job.
"""

import hashlib
import io
import json
import os
import posixpath
import re
import shlex
import tarfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from aibox.agents import install
from aibox.config.folders import record_file
from aibox.context import Context
from aibox.core import dockerfile, inside, variables
from aibox.core.errors import AiboxError
from aibox.core.files import beneath, write_whole
from aibox.core.plan import Confinement, Net, Recipe
from aibox.environment.devcontainer.definition import Definition
from aibox.environment.devcontainer.inside import reference_cli, start
from aibox.environment.devcontainer.inside.reference_cli import Generated
from aibox.environment.devcontainer.model import AT_START, ONCE, Metadata, can_set, checked
from aibox.environment.devcontainer.snapshot import HINT, Entry, packed
from aibox.store.client import Reach, Wiring

CLOSED: tuple[Net, ...] = ("none", "allowlist")  # a build cannot be held to a list, so it gets no network
_USERS = ("containerUser", "remoteUser")  # features install for them
_PROJECT = "project"  # in the context, so that `COPY . .` takes none of aibox's files
_DOCKERFILE = "aibox.Dockerfile"
_FIRST_FEATURE_STAGE = "FROM $_DEV_CONTAINERS_BASE_IMAGE AS dev_containers_feature_content_normalize"
_LINK = '[ -e "$1" ] || { mkdir -p "${1%/*}/" && ln -s "$2" "$1"; } || :'


@dataclass(frozen=True)
class Prepared:
    generated: Generated
    features: bytes  # a tar file, which only the builder unpacks


def recall(context: Context, found: Definition) -> Prepared | None:
    with suppress(OSError, ValueError):
        key, generated, features = _cache_file(context).read_bytes().split(b"\n", 2)
        if key == _key(found):
            return Prepared(TypeAdapter(Generated).validate_json(generated), features)
    return None


def prepare(context: Context, found: Definition) -> Prepared:
    store, features = context.runtime.store, io.BytesIO()
    base = {} if found.images[0] == "scratch" else context.runtime.describe_image(found.images[0])
    wiring = Wiring(
        feed=lambda stream: stream.write(_workspace(found)),
        drain=lambda stream: features.write(stream.read()),
        reach=Reach(reference_cli.SLICE, online=True),
    )
    # The CLI fills in `${localEnv:...}` from its own variables, in an image's label too.
    proxies = variables.without_logins(variables.host_proxies(dict(os.environ), context.runtime.host_name))
    npm = install.installer_variables(context), install.users_registries(context).get(".npmrc", "")
    with context.ui.step("Preparing the dev container"):
        store.call(reference_cli.make_slice)
        try:
            generated = store.stream(wiring, reference_cli.generate, found.path, dict(base), proxies, *npm)
        except AiboxError as error:
            raise AiboxError(error.message, error.hint or HINT, log=error.log) from error
    parts = _key(found), json.dumps(asdict(generated)).encode(), features.getvalue()
    write_whole(_cache_file(context), b"\n".join(parts), 0o600)
    return Prepared(generated, features.getvalue())


def _workspace(found: Definition) -> bytes:
    """All that the CLI sees. Its devcontainer.json has only the keys that it builds from."""
    config = found.config
    own = {
        "build": {"dockerfile": _DOCKERFILE, **found.build.model_dump(exclude_none=True)},
        "features": found.features,
        "overrideFeatureInstallOrder": [
            it for it in config.overrideFeatureInstallOrder if it in found.features
        ],
        **{key: value for key, value in (config.model_extra or {}).items() if key in _USERS},
    }
    texts = {
        posixpath.join(posixpath.dirname(found.path), _DOCKERFILE): found.dockerfile,
        found.path: json.dumps(own),
    }
    return packed(found.feature_files | {name: _file(text) for name, text in texts.items()})


def _key(found: Definition) -> bytes:
    return hashlib.sha256(reference_cli.VERSION.encode() + _workspace(found)).hexdigest().encode()


def _cache_file(context: Context) -> Path:
    name = record_file(context.folders, "devcontainers", context.project.path).name
    return context.folders.cache / "devcontainers" / name


def metadata(found: Definition, prepared: Prepared) -> list[Metadata]:
    """What its base image and its features add, in the order in which it counts."""
    entries = map(found.variables.filled, prepared.generated.metadata)
    return [checked(Metadata, entry, str(entry.get("id", "its image"))) for entry in entries]


def make(found: Definition, prepared: Prepared, net: Net) -> Recipe:
    parts = [*metadata(found, prepared), found.service_env, found.config]
    spec = {
        "workspace": found.workspace,
        "services": found.services and asdict(found.services) | {"files": _compose_files(found)},
        "once": [(key, part.commands(key)) for key in ONCE for part in parts if part.commands(key)],
        "at_start": [(key, part.commands(key)) for key in AT_START for part in parts if part.commands(key)],
    }
    features = f"FROM scratch AS {reference_cli.FEATURES}\nCOPY .aibox/features /\n"
    arguments = found.build.args | prepared.generated.arguments
    own = dockerfile.reading_from(_PROJECT, prepared.generated.dockerfile, arguments)
    files = {f"{_PROJECT}/{path}": entry for path, entry in found.context.items()}
    steps = [
        "ARG _AIBOX",  # a `# syntax` line counts only before the first instruction
        own.replace(_FIRST_FEATURE_STAGE, features + _FIRST_FEATURE_STAGE),
        "USER root\nWORKDIR /",
        f"RUN {json.dumps(['/bin/sh', '-c', f'mkdir -p -m 1777 {start.FOLDER}; {_link(found)}'])}",
        *_variables({name: value for part in parts for name, value in part.containerEnv.items()}),
        *_variables({name: value or "" for part in parts for name, value in part.remoteEnv.items()}),
        f"COPY .aibox/{start.SPEC} {start.FOLDER}/",
    ]
    hint = HINT
    if net in CLOSED:
        hint = f"Under `{net}` it has no network. To build it once with one: aibox create --net internet"
    return Recipe(
        "devcontainer",
        "the dev container",
        hint,
        {"Dockerfile": "\n".join(steps).encode(), f".aibox/{start.SPEC}": json.dumps(spec).encode()},
        arguments=arguments,
        archives=(packed({_PROJECT: Entry(tarfile.DIRTYPE)} | files), prepared.features),
        confinement=Confinement(owner=found.snapshot.project, offline=net in CLOSED),
    )


def _compose_files(found: Definition) -> list[str]:
    return [f"{found.snapshot.project}/{file}" for file in found.services.files] if found.services else []


def _link(found: Definition) -> str:
    """Scripts may name the project by the path that other tools mount it at."""
    taken = [found.snapshot.project, inside.HOME]
    overlaps = beneath(found.alias, taken) or any(beneath(path, [found.alias]) for path in taken)
    if overlaps or not found.alias.startswith("/"):
        return ":"
    # A `COPY . /app` leaves a copy there, which programs would take for the project.
    clear = "rm -rf" if found.is_mounted else "rmdir"
    return f'set -- {shlex.join([found.alias, found.workspace])}; {clear} "$1" 2>/dev/null; {_LINK}'


def _variables(env: dict[str, str]) -> list[str]:
    """As the image's own, so that they cost a run nothing, and the user's win over them."""

    def quoted(value: str) -> str:
        escaped = re.sub(r'(["\\$])', r"\\\1", value)
        return re.sub(r"\\\$\{containerEnv:(\w+):?(.*?)\}", r"${\1:-\2}", escaped)

    return [f'ENV {name}="{quoted(value)}"' for name, value in env.items() if can_set(name, value)]


def _file(text: str) -> Entry:
    return Entry(tarfile.REGTYPE, text.encode())
