"""A Docker engine of the sandbox's own: its part of the Plan, and the offer of it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from aibox.context import Context
from aibox.core import inside, variables
from aibox.core.errors import AiboxError
from aibox.core.files import beneath, open_beneath
from aibox.core.plan import NETS, Mount, Nested, Plan, Recipe, Sidecar
from aibox.environment.inside.engine import owners, places
from aibox.host import repository
from aibox.host.launch_cache import LaunchCache
from aibox.runtimes import entry, shipped
from aibox.runtimes.protocol import Check
from aibox.store import layout

NAME = "docker"  # of the sidecar, and of the kit that asks for it

_ENV = {
    "DOCKER_HOST": "unix:///run/docker.sock",  # not every image has /var/run
    # In a container, Testcontainers would look for published ports on the outer engine's bridge.
    "TESTCONTAINERS_HOST_OVERRIDE": "localhost",
    "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
    "TESTCONTAINERS_RYUK_CONTAINER_PRIVILEGED": "false",
    "AIBOX_ABOUT_DOCKER": "`docker`, Compose and Testcontainers work, on a rootless engine",  # for the note
}
_ANNOUNCE = f"""
[ -d {places.LINK} ] || exit 0
printf %s "$AIBOX_PROXIES" >{places.PROXIES}
for bundle in "${{SSL_CERT_FILE-}}" {" ".join(inside.CA_BUNDLES)} /dev/null; do
  [ ! -r "$bundle" ] || exec cat "$bundle" >{places.BUNDLE}
done
"""

_COMPOSE_FILE = re.compile(r"(docker-)?compose(\.[\w-]+)?\.ya?ml")
_COMPOSE_FOLDERS = ("", "docker")
_DEPENDENCY_FILES = (
    *("package.json", "pyproject.toml", "requirements*.txt", "Pipfile", "go.mod", "Cargo.toml", "Gemfile"),
    *("pom.xml", "build.gradle*", "composer.json", "mix.exs", "*.csproj", "Directory.Packages.props"),
)


@cache
def recipe() -> Recipe:
    return Recipe(
        "engine",
        "the image of the sandboxes' Docker engines",
        "Check that this machine can reach Docker Hub and Debian's packages. To go on without it: --kit none",
        {name: (shipped.IMAGES / "engine" / name).read_bytes() for name in ("Dockerfile", "runc")},
        pulls="debian:trixie-slim",
    )


def has_engine(plan: Plan) -> bool:
    return any(sidecar.name == NAME for sidecar in plan.sidecars)


def with_engine(context: Context, plan: Plan) -> Plan:
    """It comes after the plan has the project's mounts."""
    if has_engine(plan):
        return plan
    own = layout.docker(plan.sandbox.project.path, plan.sandbox.workspace)
    link = Mount(f"{own}/link", str(places.LINK), "rw", stored=True)
    mounts = [*plan.mounts, link]
    # Tests bind their temporary folders. A workspace has its /tmp in the store anyway.
    if not plan.sandbox.workspace and not any(beneath(one.target, ["/tmp"]) for one in mounts):
        mounts.append(Mount(f"{own}/tmp", "/tmp", "rw", stored=True))
    writable = [one.target for one in mounts if one.mode == "rw" and not beneath(one.target, ["/.aibox"])]
    tops = {"/tmp", *(target for target in writable if not beneath(target, {*writable} - {target}))}
    sidecar = Sidecar(
        name=NAME,
        command=(inside.GUEST, "docker.listen"),
        env={owners.SHARED: json.dumps(sorted(tops))} if os.getuid() else {},  # root can delete any file
        mounts=(
            link,
            Mount(f"{own}/engine", str(places.STORE), "rw", stored=True),
            Mount(layout.gateway_slice(plan.sandbox.id), inside.GATEWAY, "ro", stored=True),
            *_git_folder(plan),
        ),
        ready="listening",
        nets=NETS,
        nested=Nested(recipe(), link),
        needed_to=("have a Docker engine of its own",),
    )
    return replace(
        plan,
        mounts=tuple(mounts),
        env={**_ENV, **plan.env},
        image=replace(plan.image, overlays=(*plan.image.overlays, recipe())),
        sidecars=(*plan.sidecars, sidecar),
    )


def _git_folder(plan: Plan) -> list[Mount]:
    """Read-only, since the user's git often replaces its config, and a new cover would restart the engine."""
    with suppress(repository.Unconfirmed, OSError):
        if found := repository.find(Path(plan.sandbox.project.path)):
            given = (one for one in plan.mounts if one.target == one.source == str(found.common))
            return [Mount(one.source, one.target, "ro") for one in given if one.mode == "rw"]
    return []


def announce(context: Context, cache: LaunchCache) -> None:
    """Leave the sandbox's way out for the engine, which may start long after this command has ended."""
    env = variables.host_proxies(dict(os.environ), context.runtime.host_name) | cache.env
    proxies = "\n".join(f"{name}={env[name]}" for name in env if name.endswith("_proxy"))
    code, _, log = entry.call(
        cache.entrance, ["sh", "-ec", _ANNOUNCE], cache.env | {"AIBOX_PROXIES": proxies}
    )
    if code:
        raise AiboxError(
            "cannot set up the sandbox's Docker engine",
            "Nothing was run. Try again after `aibox stop`.",
            log=log.decode(errors="replace"),
        )


def diagnose(cache: LaunchCache) -> Check:
    """Start the engine, and have it make a network, which takes the kernel's bridges and NAT."""
    code, _, log = entry.call(cache.entrance, ["docker", "network", "create", "trial"], cache.env)
    cause, _, fix = log.decode(errors="replace").strip().partition("\n")
    if not code:
        return Check("Docker inside", "its engine starts")
    if not fix or "aibox doctor" in fix:
        fix = "The engine's machine needs user namespaces, and the modules tun, bridge and nf_tables."
    return Check("Docker inside", cause.removeprefix("Error response from daemon: "), fix)


def signs_of_use(project: Path) -> Iterator[str]:
    """The files by which a project shows that it needs Docker, in words."""
    for folder in _COMPOSE_FOLDERS:
        with suppress(OSError):
            names = sorted(os.listdir(project / folder))
            yield from (os.path.join(folder, name) for name in names if _COMPOSE_FILE.fullmatch(name))
    for name in (*sorted(os.listdir(project)), "gradle/libs.versions.toml"):
        if "/" in name or any(fnmatch(name, pattern) for pattern in _DEPENDENCY_FILES):
            with suppress(OSError, AiboxError), open_beneath(project, name) as file:
                if b"testcontainers" in file.read(1 << 20).replace(b"\0", b"").lower():  # UTF-16 too
                    yield f"Testcontainers in {name}"
