"""Build images. Each is tagged by a hash of its inputs, so one that exists is up to date."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cache

from aibox.config.folders import Folders
from aibox.core import dockerfile, inside, variables
from aibox.core.errors import AiboxError
from aibox.core.kit import MANIFEST, Kit
from aibox.core.plan import Image, Recipe
from aibox.core.text import one_line
from aibox.core.ui import Ui
from aibox.runtimes import shipped
from aibox.runtimes.docker import any_image, confinement, downloads, endpoint
from aibox.runtimes.docker.classic import rewrite
from aibox.runtimes.docker.classic.stage import NeedsBuildKit
from aibox.runtimes.docker.engine import Engine, Json, packed
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.inside.salvage import APT_BASELINE, APT_MISSING

KITS = "/.aibox/kits"
PYTHONS = ("/usr/bin/python3.11", "/bin/python3.11")  # of the base image

HOST = "host.docker.internal"
HOST_ENTRY = f"{HOST}:host-gateway"  # Docker Engine on Linux knows that name only if it is told

_CURRENT_GIT = "/usr/local/bin/git"
_APT_UPDATE = "RUN export DEBIAN_FRONTEND=noninteractive LC_ALL=C && apt-get update --error-on=any"
_APT_INSTALL = f"{_APT_UPDATE} && apt-get install -y --no-install-recommends"
_NOTE_PACKAGES = f"RUN [ ! -e {APT_BASELINE} ] || apt-mark showmanual >{APT_BASELINE}"


@cache
def base(node_version: int) -> Recipe:
    """For helpers too, so that a broken Dockerfile.extra never blocks a backup."""
    return Recipe(
        "base",
        "the image that all sandboxes share",
        "Check that this machine can reach Docker Hub and Debian's packages, then try again.",
        {"Dockerfile": (shipped.IMAGES / "Dockerfile").read_bytes()},
        pulls=f"node:{node_version}-bookworm",
        arguments={"NODE_VERSION": str(node_version)},
    )


@cache
def interpreter() -> Recipe:
    """The toolbox's Python and libraries, for `Images.derive`."""
    return Recipe(
        "interpreter",
        "aibox's own Python",
        "Check that Docker can reach PyPI, or set PIP_INDEX_URL to a mirror of it, then try again.",
        {path.name: path.read_bytes() for path in (shipped.REQUIREMENTS, shipped.INTERPRETER)},
    )


@cache
def system(node_version: int) -> Recipe:
    """The stock image, with the programs that other images get from it."""
    return Recipe(
        "system",
        "the programs that aibox adds to other images",
        "Check that this machine can reach Debian's packages, then try again.",
        {name: (shipped.SYSTEM / name).read_bytes() for name in ("Dockerfile", "gather.sh")},
        base(node_version),
    )


def _start(image: Image) -> Recipe:
    if not image.base:
        return base(image.node_version)
    hint = "Your sandbox is unchanged. The log says what aibox's programs miss in that image."
    purpose = f"a sandbox from {_title(image.base)}"
    sources = {"Dockerfile": "adapter.dockerfile", "adapt.sh": "adapt.sh"}
    files = {name: (shipped.SYSTEM / source).read_bytes() for name, source in sources.items()}
    return Recipe("adapted", purpose, hint, files, system(image.node_version), adapts=image.base)


def _title(source: str | Recipe) -> str:
    return source.purpose if isinstance(source, Recipe) else f"the image {source}"


def trusting(parent: Recipe, certificates: Sequence[str]) -> Recipe:
    if not certificates:
        return parent
    hint = "Your sandbox is unchanged. Check the files that `ca_certs` names."
    files = {f"certificates/aibox-{number}.crt": text.encode() for number, text in enumerate(certificates)}
    files["Dockerfile"] = (shipped.IMAGES / "trust.dockerfile").read_bytes()
    return Recipe("trusting", "your `ca_certs` into the image", hint, files, parent)


def planned(image: Image) -> Recipe:
    recipe = _custom(image)
    for source in image.overlays:
        files = {"Dockerfile": f"COPY --from={source.tag} /overlay /".encode()}
        recipe = Recipe("overlay", "a sidecar's client", source.hint, files, recipe, adapts=source)
    for kit in image.kits:
        if files := kit_context(kit):
            hint = "Your sandbox is unchanged. Mend what the log names, or go on without it: --kit none"
            recipe = Recipe("kit", f"the kit {kit.name}", hint, files, recipe, needs_apt=bool(kit.packages))
    return recipe


def _custom(image: Image) -> Recipe:
    recipe = trusting(_start(image), image.certificates)
    hint = "Your sandbox is unchanged. Mend what the log names: `aibox config` shows the file."
    for purpose, steps, apt in (
        ("your `packages`", image.packages and f"{_APT_INSTALL} {' '.join(image.packages)}", True),
        ("your Dockerfile.extra", image.extra.strip() and f"{image.extra}\nUSER root", False),
    ):
        if steps:
            text = f"{steps}\n{_NOTE_PACKAGES}".encode()
            recipe = Recipe("custom", purpose, hint, {"Dockerfile": text}, recipe, needs_apt=apt)
    return recipe


def with_packages(parent: Recipe, packages: Sequence[str]) -> Recipe:
    """What `sudo apt install` added, as a layer, so that a new container has it from the start."""
    names = " ".join(sorted(packages))
    # One that came from a file or another repository must not hold up the rest.
    singly = f"for name in {names}; do apt-get install -y $name || echo $name >>{APT_MISSING}; done"
    text = f"{_APT_UPDATE} && (apt-get install -y {names} || {singly})"
    return Recipe(
        "restored", "the apt packages that this sandbox had", "", {"Dockerfile": text.encode()}, parent
    )


@dataclass(frozen=True)
class Guard:
    """Gives a build a network that is closed but for an image's registries, by its id, and some proxies."""

    network: Callable[[str, Iterable[str]], AbstractContextManager[str]] | None  # None leaves it open
    stock: Recipe  # runs the steps that aibox adds


class Images:
    def __init__(self, engine: Engine, folders: Folders, ui: Ui, guard: Guard | None = None) -> None:
        self._engine, self._folders, self._ui, self._guard = engine, folders, ui, guard

    def behind(self, guard: Guard) -> "Images":
        """Builds what a project or a kit has written on the network that `guard` gives."""
        return Images(self._engine, self._folders, self._ui, guard)

    def id_of(self, tag: str) -> str | None:
        image = self._engine.get(f"/images/{tag}/json")
        return str(image["Id"]) if image else None

    def ensure(self, recipe: Recipe) -> str:
        """Build what is missing, and return the image's id."""
        self.provide(recipe.adapts)  # first, since a wrong name should cost no build
        parent = self.ensure(recipe.parent) if recipe.parent else None
        if found := self._current(recipe, parent):
            return found
        with self._building(recipe) as network:
            return self._current(recipe, parent) or self._build(recipe, parent, network, fresh=False)

    def renew(self, recipe: Recipe) -> str:
        """Build from scratch, with today's base and packages."""
        self.provide(recipe.adapts, fresh=True)
        parent = self.renew(recipe.parent) if recipe.parent else None
        with self._building(recipe) as network:
            return self._build(recipe, parent, network, fresh=True)

    def derive(self, recipe: Recipe, source: Recipe, *, fresh: bool = False) -> str:
        """Build an image out of files of `source`, its argument BASE. Any will do, so the tag omits it."""
        self.ensure(source)
        options = [f"--build-arg=BASE={source.tag}", "--build-arg=PIP_INDEX_URL"]
        with self._building(recipe) as network:
            return self._build(recipe, None, network, *options, fresh=fresh)

    def current(self, recipe: Recipe) -> str | None:
        """The image's id, if nothing needs building."""
        if isinstance(recipe.adapts, Recipe) and not self.current(recipe.adapts):
            return None
        parent = self.current(recipe.parent) if recipe.parent else None
        return None if recipe.parent and not parent else self._current(recipe, parent)

    def system_of(self, image: str) -> any_image.System:
        return any_image.System.of(self._described(image)["Config"]["Labels"] or {})

    def config_of(self, name: str) -> Json:
        return dict(self._provided(name)["Config"] or {})

    def pull(self, name: str) -> None:
        """Get the newest of a public image. Offline, the one that is here will do."""
        failure = self._run(["pull", name], f"Pulling {name}")
        if failure and not self.id_of(name):
            raise any_image.pull_failure(name, failure)

    def push(self, name: str) -> str | None:
        """Returns the end of the log if that fails."""
        return self._run(["push", name], f"Pushing {name}")

    def unused(self, keep: Recipe) -> list[Json]:
        """aibox's images that neither this recipe nor any container's image is made from."""
        ours = {
            image["Id"]: image for image in self._engine.api.images(filters={"label": "aibox.role=image"})
        }
        needed = [self.id_of(interpreter().tag), self.id_of(keep.tag)]
        for container in self._engine.api.containers(all=True):
            needed += [container["ImageID"], (container["Labels"] or {}).get("aibox.helper")]
        while needed:
            if image := ours.pop(needed.pop(), None):
                needed += image["Labels"].get("aibox.parent", "").split()
        # The label is inherited, so an image that the user built on one of ours has it too.
        return [
            one for one in ours.values() if all(tag.startswith("aibox-") for tag in one["RepoTags"] or [])
        ]

    def provide(self, source: str | Recipe | None, *, fresh: bool = False) -> None:
        """Have the engine hold an image that a recipe adapts."""
        if isinstance(source, Recipe):
            (self.renew if fresh else self.ensure)(source)
        elif source and not self.id_of(source):  # a pull could replace one that the user has built
            self.pull(source)

    def _provided(self, name: str) -> Json:
        self.provide(name)
        return self._described(name)

    def _has_shell(self, image: str) -> bool:
        try:
            return not self._engine.run(self._engine.helper(image, ["/bin/sh", "-c", ":"], []))[0]
        except EngineError as error:
            if "/bin/sh" not in error.reason:
                raise
            return False

    def _described(self, name: str) -> Json:
        if not (image := self._engine.get(f"/images/{name}/json")):
            raise AiboxError(f"the image {name} was removed just now", "Run the command again.")
        return image

    def _origin(self, recipe: Recipe, parent: str | None) -> str:
        """The ids of the images that it is made from, for which its tag cannot vouch."""
        return f"{parent} {self.id_of(_name(recipe.adapts))}" if recipe.adapts else parent or ""

    def _current(self, recipe: Recipe, parent: str | None) -> str | None:
        image = self._engine.get(f"/images/{recipe.tag}/json")
        if image and (image["Config"]["Labels"] or {}).get("aibox.parent", "") == self._origin(
            recipe, parent
        ):
            return str(image["Id"])
        return None

    def _steps(self, recipe: Recipe, parent: str | None) -> Recipe:
        """The recipe, with the steps that depend on its start. Raises if it cannot be built on that."""
        if parent and recipe.needs_apt and not (found := self.system_of(parent)).has_apt:
            raise AiboxError(
                f"cannot build {recipe.purpose}: that takes apt, and the `image` is {found.name}",
                "Your sandbox is unchanged. Install those packages in the image itself, "
                "and go without them here: `packages = []` or `--kit none`.",
            )
        if not (parent and recipe.adapts and recipe.kind == "adapted"):
            return recipe
        image = self._described(name := _name(recipe.adapts))
        found = any_image.examine(self._engine, image, self._described(parent), _title(recipe.adapts))
        return any_image.adapted(recipe, name, image["Config"] or {}, found)

    @contextmanager
    def _building(self, recipe: Recipe) -> Iterator[str | None]:
        """The network for its steps, if that is not the engine's default."""
        with self._ui.step(f"Building {recipe.purpose}"), ExitStack() as held:
            network = None
            if self._guard and recipe.confinement:
                self.ensure(self._guard.stock)
            if self._guard and self._guard.network and confinement.is_routed(recipe):
                # What a dev container's own image names is not opened to it.
                trusted = self.ensure((not recipe.is_confined and recipe.parent) or self._guard.stock)
                proxies = [*_build_variables().items(), *endpoint.configured_proxies()]
                network = held.enter_context(self._guard.network(trusted, [url for _, url in proxies]))
            with self._folders.lock("build"):
                yield network

    def _build(
        self, recipe: Recipe, parent: str | None, network: str | None, *options: str, fresh: bool
    ) -> str:
        self._engine.checked_version()
        if recipe.pulls:
            self.pull(recipe.pulls)
        steps = self._steps(recipe, parent)
        files, arguments, hint = dict(steps.files), dict(steps.arguments), recipe.hint
        env = confinement.proxies(_build_variables()) if recipe.is_confined else _build_variables()
        argv = ["build", "--tag", recipe.tag, *_build_options(env), *options, *["--no-cache"] * fresh]
        if recipe.parent:
            files["Dockerfile"] = f"FROM {recipe.parent.tag}\n".encode() + files["Dockerfile"]
        argv += ["--label=aibox.role=image", f"--label=aibox.parent={self._origin(recipe, parent)}"]
        argv += confinement.options(recipe)
        if recipe.confinement:
            env |= confinement.client_variables(self._folders.cache)
        if self._guard and (network or recipe.confinement):
            given = dockerfile.platform((self._engine.get("/version") or {})["Arch"]) | arguments
            text, stock = files["Dockerfile"].decode(errors="replace"), self._guard.stock.tag
            files["Dockerfile"] = (text := downloads.as_steps(text, given, self.config_of, stock)).encode()
            try:
                if network:
                    files |= rewrite.rewritten(
                        text, given, self._provided, self._has_shell, stock, packed(files, recipe.archives)
                    )
                    arguments, env = given, env | {"DOCKER_BUILDKIT": "0"}
                    argv += [f"--network={network}", "--force-rm"]
            except NeedsBuildKit as part:
                argv.append("--network=none")
                hint = (
                    f"It had no network, since Docker cannot close private ones for `{one_line(str(part))}`. "
                    "To build it once with an open one: aibox create --net open"
                )
        argv += [f"--build-arg={name}={value}" for name, value in arguments.items()]
        if old := self.id_of(recipe.tag):
            # containerd's image store drops an image that loses its last tag, even under a container.
            self._engine.api.tag(old, "aibox-replaced", old.rpartition(":")[2][:12])
        context = packed(files, recipe.archives)
        if failure := self._run([*argv, "-"], f"Building {recipe.purpose}", context, env):
            raise AiboxError(f"cannot build {recipe.purpose}", hint, log=failure)
        if recipe.kind == "base":
            self.check_git(recipe.tag)
        return str(self.id_of(recipe.tag))

    def check_git(self, image: str) -> None:
        """The base is built even if the current git is not, since most repositories open without it."""
        code, _, _ = self._engine.run(self._engine.helper(image, ["test", "-x", _CURRENT_GIT], []))
        if code:
            self._ui.warn(
                "the current git did not compile, so sandboxes have Debian 12's. It opens neither reftable "
                "repositories nor relative worktrees. `aibox update` tries again."
            )

    def _run(
        self, argv: list[str], label: str, stdin: bytes = b"", env: Mapping[str, str] | None = None
    ) -> str | None:
        """Run the `docker` client with a build context on stdin. Returns the end of its log if it fails."""
        log: deque[str] = deque(maxlen=40)
        with tempfile.TemporaryFile() as context, self._ui.step(label) as step:
            context.write(stdin)
            context.seek(0)
            with subprocess.Popen(
                [*self._engine.client, *argv],
                stdin=context,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | dict(env or _build_variables()) | {"BUILDKIT_PROGRESS": "plain"},
                text=True,
                errors="replace",
            ) as process:
                for line in rewrite.readable(process.stdout or ()):
                    log.append(line.rstrip())
                    step.note(re.sub(r"^#\d+ (\d+\.\d+ )?", "", line.strip()))  # BuildKit's own counters
        return "\n".join(log) or "(no output)" if process.returncode else None


def _name(source: str | Recipe) -> str:
    return source.tag if isinstance(source, Recipe) else source


def kit_context(kit: Kit) -> dict[str, bytes]:
    """Slow steps first, so that Docker keeps them when a later one changes. Empty if it has no step."""
    folder = f"{KITS}/{kit.name}"
    # Without kit.toml, a change of its variables or hosts builds nothing.
    own = {f"kit/{name}": data for name, data in kit.files.items() if name != MANIFEST}
    wanted = {
        f"services/{name}.json": json.dumps(asdict(service) | {"folder": folder}).encode()
        for name, service in kit.services.items()
    }
    steps = [f"{_APT_INSTALL} {' '.join(kit.packages)}"] if kit.packages else []
    steps += [f"COPY kit {folder}"] if own else [f"RUN mkdir -p {folder}"] if wanted else []
    if kit.setup:
        shell = "" if kit.files[kit.setup].startswith(b"#!") else "sh -e "
        script = shlex.quote(f"./{kit.setup}")
        steps.append(f"RUN cd {folder} && DEBIAN_FRONTEND=noninteractive {shell}{script}")
    if not steps:
        return {}
    steps.append(f"{_NOTE_PACKAGES} && mkdir -p -m 1777 {inside.SERVICE_LOGS}")
    steps += [f"COPY services {inside.SERVICES}"] if wanted else []
    return own | wanted | {"Dockerfile": "\n".join(steps).encode()}


def _build_variables() -> dict[str, str]:
    """For the `docker` client, so that no password of a proxy stands on a command line."""
    return variables.host_proxies(dict(os.environ), HOST)


def _build_options(env: Mapping[str, str]) -> list[str]:
    """Docker keeps these arguments out of the image, its history and its cache."""
    options = [f"--build-arg={name}" for name in env if name.lower().endswith("_proxy")]
    return options + [f"--add-host={HOST_ENTRY}"] * any(HOST in value for value in env.values())
