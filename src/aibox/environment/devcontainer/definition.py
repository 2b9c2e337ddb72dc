"""Read a project's dev container, and keep only what stays inside a sandbox."""

import json
import os
import posixpath
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aibox.core import dockerfile
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.names import hash6
from aibox.core.text import listed
from aibox.environment import manifest
from aibox.environment.devcontainer.model import AT_START, ONCE, Build, Config, Metadata, Variables, checked
from aibox.environment.devcontainer.snapshot import HINT, Entry, Snapshot, unignored

_OWN_FOLDER = ".devcontainer"
_FEATURE = "devcontainer-feature.json"
# These need a privileged container, or the host's engine. The sandbox's own engine stands in for them.
_DOCKER_FEATURE = re.compile(r".*/docker-(in-docker|outside-of-docker|from-docker)([:@].*)?")
_IMAGE = re.compile(r"[A-Za-z0-9][\w./:@-]*", re.ASCII)


@dataclass(frozen=True)
class Services:
    """The other services of its Compose files."""

    files: list[str]
    own: str
    wanted: list[str] | None  # or else all
    ports: list[str]  # of `forwardPorts`, as SERVICE:PORT


@dataclass
class Definition:
    path: str  # of its devcontainer.json
    snapshot: Snapshot
    config: Config
    variables: Variables
    workspace: str  # the folder in which its commands run
    alias: str  # the path at which it expects that folder
    is_mounted: bool = False  # other tools would mount it there, over what the image has
    dockerfile: str = ""
    build: Build = field(default_factory=Build)
    images: list[str] = field(default_factory=list)  # first the one that it starts from
    context_folder: str = "."
    is_wanted: Callable[[str, bool], bool] = lambda *_: True  # by its .dockerignore
    copied: list[str] = field(default_factory=list)  # what its build gets of the snapshot
    folders: list[str] = field(default_factory=list)  # what it copies whole. See approval.py
    in_folders: dict[str, Entry] = field(default_factory=dict)
    features: dict[str, Any] = field(default_factory=dict)
    feature_files: dict[str, Entry] = field(default_factory=dict)  # by their paths from the project's top
    service_env: Metadata = field(default_factory=Metadata)
    services: Services | None = None
    needs_engine: bool = False
    left_out: list[str] = field(default_factory=list)

    @property
    def context(self) -> dict[str, Entry]:
        """The files of its build, by their paths from the context's top."""
        entries = self.in_folders | {path: self.snapshot.entries[path] for path in self.copied}
        top = self.context_folder
        return {posixpath.relpath(path, top): entry for path, entry in entries.items() if path != top}

    def read_folders(self) -> None:
        """In a snapshot of their own, so that an edit there neither asks nor makes a launch cold."""
        now = self.snapshot.anew()
        paths = (path for folder in self.folders for path in now.tree(folder, self.is_wanted))
        self.in_folders = {path: now.entries[path] for path in paths if path != "."}

    @property
    def grants(self) -> list[str]:
        """What it does, in words."""
        config = self.config
        copied = [path for path, entry in self.context.items() if entry.kind != tarfile.DIRTYPE]
        parts = {
            "starts from": self.images,
            "copies in": [listed(copied, 5)] * bool(copied),
            "adds the features": list(self.features),
            "sets": list(self.service_env.containerEnv | config.containerEnv | config.remoteEnv),
            "runs": [key for key in (*ONCE, *AT_START) if config.commands(key)],
            "has a Docker engine of": ["its own"] * self.needs_engine,
        }
        return [f"{verb} {', '.join(names)}" for verb, names in parts.items() if names]


def read(snapshot: Snapshot, path: str) -> Definition:
    document, project = snapshot.document(path), snapshot.project
    try:
        variables = Variables(project, hash6(project))
        config = checked(Config, variables.filled(document), path)
    except RecursionError as error:
        raise AiboxError(f"{path} is nested too deep", HINT) from error
    alias = posixpath.normpath(config.workspaceFolder or f"/workspaces/{posixpath.basename(project)}")
    found = Definition(path, snapshot, config, variables, project, alias)
    mount = str((config.model_extra or {}).get("workspaceMount"))
    targets = re.findall(r"(?:^|,)(?:target|dst|destination)=([^,]+)", mount)
    found.is_mounted = beneath(alias, ["/workspaces", *map(posixpath.normpath, targets)])
    found.left_out = [*config.left_out, *(f"build.{key}" for key in config.build.left_out)]

    folder = posixpath.dirname(path)
    if config.dockerComposeFile:
        _read_compose(found, folder)
    elif named := config.build.dockerfile or config.dockerFile:
        context = snapshot.resolve(folder, config.build.context or config.context or ".", "context")
        _read_build(found, config.build, snapshot.resolve(folder, named, "Dockerfile"), context)
    else:
        _from_image(found, config.image)
    _read_features(found, folder)
    found.left_out = list(dict.fromkeys([*found.left_out, *variables.unread]))
    return found


def _from_image(found: Definition, image: str | None) -> None:
    if not image:
        raise AiboxError(f"{found.path} names neither an image nor a Dockerfile", HINT)
    found.dockerfile, found.images = f"FROM {image}\n", [_image(found, image)]


def _image(found: Definition, name: str) -> str:
    if not _IMAGE.fullmatch(name):
        raise AiboxError(f"{found.path}: {name[:100]!r} is not the name of an image", HINT)
    return name


def _read_build(found: Definition, build: Build, file: str, context: str) -> None:
    snapshot = found.snapshot
    # These steer the builder itself: one names a program that it runs in place of its own.
    steering = [name for name in build.args if name.upper().startswith(("BUILDKIT_", "_DEV_CONTAINERS_"))]
    found.left_out += [f"build.args.{name}" for name in steering]
    arguments = {name: value for name, value in build.args.items() if name not in steering}
    found.dockerfile, found.build = snapshot.text(file), Build(args=arguments, target=build.target)

    given = dockerfile.platform("arm64" if os.uname().machine in ("arm64", "aarch64") else "amd64")
    reads = dockerfile.reads(found.dockerfile, given | arguments, build.target)
    if not reads.images:
        raise AiboxError(f"{file} has no {f'stage {build.target}' if build.target else 'FROM line'}", HINT)
    found.images = [_image(found, reads.images[0]), *reads.images[1:]]

    places = (f"{file}.dockerignore", posixpath.normpath(f"{context}/.dockerignore"))
    is_wanted = unignored(next((snapshot.text(it) for it in places if snapshot.exists(it)), ""))

    def wanted(path: str, is_folder: bool) -> bool:
        return is_wanted(posixpath.relpath(path, context), is_folder)

    found.context_folder, found.is_wanted = context, wanted
    for top in (top for source in reads.sources for top in snapshot.matching(context, source)):
        if beneath(top, [_OWN_FOLDER]) or not snapshot.is_folder(top):
            found.copied += snapshot.tree(top, wanted)
        elif wanted(top, True):
            found.folders.append(top)
            found.copied += snapshot.tree(_OWN_FOLDER, wanted) if top == "." else ()


def _read_compose(found: Definition, folder: str) -> None:
    from aibox.environment.devcontainer import compose  # its libraries are slow to import

    snapshot, config = found.snapshot, found.config
    if not config.service:
        raise AiboxError(f"{found.path} has a dockerComposeFile, and names no service", HINT)
    files = [snapshot.resolve(folder, file, "Compose file") for file in config.dockerComposeFile]
    service = compose.read(snapshot, files, config.service)
    found.service_env = checked(Metadata, {"containerEnv": service.env}, files[-1])
    found.left_out += service.left_out + found.service_env.left_out
    if build := service.build:
        context = snapshot.resolve(service.folder, build.context or ".", "context")
        found.left_out += [f"{config.service}'s build.{key}" for key in build.left_out]
        file = snapshot.resolve(context, build.dockerfile or "Dockerfile", "Dockerfile")
        _read_build(found, build, file, context)
    elif service.image:
        _from_image(found, service.image)
    else:
        raise AiboxError(
            f"{files[-1]}: the service {config.service} has neither an image nor a build",
            f"It must have one of its own, since `extends` is left out. {HINT}",
        )

    for source, target in service.volumes:
        rest = posixpath.relpath(found.alias, target or "/")
        shows_workspace = source.startswith((".", "/")) and rest.partition("/")[0] != ".."
        if shows_workspace and (inner := snapshot.within(service.folder, f"{source}/{rest}")):
            found.workspace, found.is_mounted = posixpath.normpath(f"{snapshot.project}/{inner}"), True
        else:
            found.left_out.append(f"{config.service}'s volume {source}")
    if service.others or service.includes:
        forwarded = (config.model_extra or {}).get("forwardPorts")
        ports = [port for port in forwarded if isinstance(port, str)] if isinstance(forwarded, list) else []
        found.services = Services(files, config.service, config.runServices, ports)
        found.needs_engine = True


def _read_features(found: Definition, folder: str) -> None:
    snapshot = found.snapshot
    for name, options in found.config.features.items():
        if _DOCKER_FEATURE.fullmatch(name) and not _is_local(name):
            found.needs_engine = True
        else:
            found.features[name] = options

    local = list(filter(_is_local, found.features))
    for name in local:
        top = snapshot.resolve(folder, name, "feature")
        if not top.startswith(".devcontainer/"):
            raise AiboxError(f"{found.path}: the feature {name} should be in the folder .devcontainer", HINT)
        about = snapshot.document(f"{top}/{_FEATURE}")
        for path in snapshot.tree(top):
            if (entry := snapshot.entries[path]).kind == tarfile.SYMTYPE:
                raise AiboxError(f"{path} is a link, and a feature holds plain files alone", HINT)
            if path == f"{top}/install.sh" or manifest.has_shebang(entry.data):
                entry = replace(entry, data=manifest.script(entry.data, Path(path)))
            found.feature_files[path] = entry
        found.feature_files[f"{top}/{_FEATURE}"] = Entry(tarfile.REGTYPE, json.dumps(about).encode())
        if isinstance(needed := about.get("dependsOn"), dict):
            local += [other for other in needed if _is_local(other) and other not in local]

    lock = re.sub(r"\.json$", "-lock.json", found.path)
    if found.features and snapshot.exists(lock):
        found.feature_files[lock] = Entry(tarfile.REGTYPE, snapshot.text(lock).encode())


def _is_local(feature: str) -> bool:
    return feature.startswith((".", "/"))
