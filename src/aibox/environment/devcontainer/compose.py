"""Read the Compose service that is the dev container. The others run on the sandbox's own engine."""

import io
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import yaml
from dotenv import dotenv_values
from pydantic import BeforeValidator

from aibox.core import dockerfile
from aibox.core.errors import AiboxError
from aibox.core.text import did_you_mean
from aibox.environment.devcontainer.model import Build, Keys, Line, Name, Text, checked
from aibox.environment.devcontainer.snapshot import HINT, Snapshot

_MAX_VALUES = 10_000  # YAML's aliases can make billions of them out of a few lines
# About how it runs as a container of its own, which the sandbox replaces.
_UNREMARKABLE = (
    *("command", "container_name", "depends_on", "expose", "healthcheck", "hostname", "labels", "links"),
    *("networks", "restart", "stdin_open", "tty", "working_dir"),
)


class _Loader(yaml.SafeLoader):
    """Compose reads `no` and `22:22` as text, and has tags of its own."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in known if tag.endswith((":null", ":merge"))]
        for start, known in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _untagged(loader: _Loader, node: yaml.Node) -> object:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node)
    return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


_Loader.add_constructor("!override", _untagged)
_Loader.add_constructor("!reset", lambda *_: None)


def _as_object(value: Any) -> Any:
    """Variables may be a list of NAME=VALUE. One with no value would be the host's."""
    if not isinstance(value, list):
        return value
    return {name: text if equals else None for name, equals, text in (str(it).partition("=") for it in value)}


def _paths(value: Any) -> Any:
    listed = value if isinstance(value, list) else [value]
    return [item.get("path") if isinstance(item, dict) else item for item in listed]


class _Service(Keys):
    image: Line | None = None
    build: Build | None = None
    environment: dict[Name, Text | None] = {}  # noqa: RUF012
    env_file: Annotated[list[Line], BeforeValidator(_paths)] = []  # noqa: RUF012
    volumes: list[Any] = []  # noqa: RUF012


@dataclass(frozen=True)
class Service:
    image: str | None
    build: Build | None  # its context is from `folder`, and its Dockerfile from the context
    folder: str
    env: dict[str, str]
    volumes: list[tuple[str, str]]  # each source and target
    left_out: list[str]
    others: list[str]
    includes: bool  # whether there may be more services, in files that only Compose itself reads


def read(snapshot: Snapshot, files: list[str], name: str) -> Service:
    """A later file overrides an earlier one, and all paths are from the first one's folder."""
    folder = posixpath.dirname(files[0])
    values = _dotenv(snapshot, posixpath.join(folder, ".env")) or {}
    documents = [_document(snapshot, file) for file in files]
    names = list(dict.fromkeys(str(one) for document in documents for one in document["services"]))
    if name not in names:
        raise AiboxError(f"{', '.join(files)} has no service {name}", did_you_mean(name, names) + HINT)

    merged: dict[str, Any] = {}
    interpolation = _Interpolation(values)
    for file, document in zip(files, documents, strict=True):
        if not isinstance(keys := document["services"].get(name) or {}, dict):
            raise AiboxError(f"{file}: the service {name} should have keys", HINT)
        merged = _merged(merged, _long_form(interpolation.filled(keys)))
    service = checked(_Service, merged, f"{files[-1]}, service {name}")

    left_out = [key for key in service.left_out if key not in _UNREMARKABLE and not key.startswith("x-")]
    if str(merged.get("network_mode")).startswith("service:"):  # that service is then on localhost
        left_out.remove("network_mode")
    env: dict[str, str] = {}
    for path in service.env_file:
        inside = snapshot.within(folder, path)
        if inside is None or (found := _dotenv(snapshot, inside)) is None:
            left_out.append(f"env_file {path}")
        else:
            env |= found
    for key, value in service.environment.items():
        if (value := values.get(key) if value is None else value) is None:
            interpolation.unread.append(key)
        else:
            env[key] = value
    left_out = [f"{name}'s {key}" for key in left_out] + [f"${key}" for key in interpolation.unread]
    others = [other for other in names if other != name]
    includes = any("include" in document for document in documents)
    return Service(
        service.image, service.build, folder, env, [*_volumes(service)], left_out, others, includes
    )


def _document(snapshot: Snapshot, file: str) -> dict[str, Any]:
    text = snapshot.text(file)
    try:
        document = yaml.load(text, _Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", error)
        raise AiboxError(f"{file}{where}: this is not valid YAML: {problem}", HINT) from error
    if not isinstance(document, dict) or not isinstance(services := document.get("services") or {}, dict):
        raise AiboxError(f"{file} is not a Compose file", HINT)
    return document | {"services": services}


def _dotenv(snapshot: Snapshot, path: str) -> dict[str, str] | None:
    if not snapshot.exists(path):
        return None
    # Its own interpolation would read the host's variables.
    found = dotenv_values(stream=io.StringIO(snapshot.text(path)), interpolate=False)
    return {name: value for name, value in found.items() if value is not None}


def _long_form(service: dict[str, Any]) -> dict[str, Any]:
    if isinstance(build := service.get("build"), str):
        service["build"] = {"context": build}
    elif isinstance(build, dict) and isinstance(arguments := _as_object(build.get("args") or {}), dict):
        build["args"] = {name: value for name, value in arguments.items() if value is not None}
    if service.get("environment"):
        service["environment"] = _as_object(service["environment"])
    if isinstance(service.get("env_file"), str):
        service["env_file"] = [service["env_file"]]
    return service


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, list) and isinstance(new, list):
        return old + new
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _volumes(service: _Service) -> Iterator[tuple[str, str]]:
    for volume in service.volumes:
        if isinstance(volume, dict):
            yield str(volume.get("source", "")), str(volume.get("target", ""))
        else:
            source, target = [*str(volume).split(":"), ""][:2]
            yield source, target


class _Interpolation(dict[str, str]):
    """The variables of the project's `.env`. Compose would also take the host's, which `unread` names."""

    def __init__(self, values: Mapping[str, str]) -> None:
        super().__init__(values)
        self.unread: list[str] = []
        self._left = _MAX_VALUES

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            self.unread.append(name)
        return super().get(name, default)

    def filled(self, value: Any, depth: int = 0) -> Any:
        self._left -= 1
        if self._left < 0 or depth > 20:
            raise AiboxError("the dev container's Compose service is too large", HINT)
        if isinstance(value, dict):
            return {str(key): self.filled(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item, depth + 1) for item in value]
        if isinstance(value, str):
            return "$".join(dockerfile.expand(part, self) for part in value.split("$$"))
        return value
