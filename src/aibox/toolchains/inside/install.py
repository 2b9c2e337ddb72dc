"""Jobs that install tools: the JavaScript package managers from npm's registry, and the rest with mise.

Each exact version has a folder, `NAME/VERSION`, which never changes, with its programs in `bin`. A link says
which one a request means. The job sees no project, so no project's settings, plugins or tasks reach it.
"""

import fcntl
import json
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aibox.agents.inside.install import NPM_OPTIONS
from aibox.core import inside
from aibox.core.errors import AiboxError, NotFound
from aibox.core.files import remove_tree, write_whole
from aibox.core.tool import LATEST, Tool, tool_version
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened
from aibox.toolchains.inside import java
from aibox.toolchains.inside.pins import RUST_PARTS

MISE_VERSION = "2026.9.15"

_EXACT = re.compile(r"\d+\.\d+\.\d+|nightly-[\d-]+")
_FROM_NPM = ("npm", "pnpm", "yarn")
# mise's own installers, and aqua's, which unpack a release's archive. The others run a plugin or a build.
_BACKENDS = ("core:", "aqua:")
_MISE_SETTINGS = {
    "MISE_NO_CONFIG": "1",
    "MISE_SAFE": "1",
    "MISE_YES": "1",
    "MISE_USE_VERSIONS_HOST_TRACK": "0",
    **{f"MISE_{name}_COMPILE": "0" for name in ("NODE", "PYTHON", "ERLANG")},
    "RUBY_CONFIGURE_OPTS": "--enable-load-relative",  # for an old Ruby, which has no build to download
    "MISE_JAVA_SHORTHAND_VENDOR": "temurin",  # the default, OpenJDK's own builds, ends after two updates
    "MISE_DOTNET_ISOLATED": "1",
    "MISE_NODE_NPM_SHIM": "0",  # it would call mise, which no sandbox has
    "NO_COLOR": "1",
}
_RUST_OPTIONS = f"[profile=minimal,components='{','.join(RUST_PARTS)}']"
# How those lines of npm's and mise's errors start that do not say what went wrong.
_NO_REASONS = ("code ", "errno ", "syscall ", "mise ", "Version:", "Run with")
# The text files in which an installer writes the place of the installation.
_NAMING_THEIR_PLACE = ("bin/*", "lib/python*/_sysconfigdata*.py", "lib/pkgconfig/*.pc")


class RegistryError(AiboxError):
    """npm failed."""


def installed(job: Job) -> list[tuple[str, str, str]]:
    """The name and version of each request, and the exact version that it stands for."""
    with opened(job.root):
        links = sorted((job.root / layout.TOOLS).glob("*/for-*"))
        return [(link.parent.name, link.name.removeprefix("for-"), os.readlink(link)) for link in links]


def install(job: Job, name: str, version: str, renew: bool, env: dict[str, str], home: dict[str, str]) -> str:
    """Install a tool, and return its exact version. The job's root is the tools' slice alone.

    `home` has the files of the installers' home, by their paths.
    """
    tool = Tool(name, version)
    link = job.root / tool.link
    with _locked(job.root / ".work" / name) as work, tempfile.TemporaryDirectory() as scratch:
        if link.exists() and not renew:
            return os.readlink(link)
        for place, text in home.items():
            write_whole(Path(scratch, place), text.encode())
        installer = (_Npm if name in _FROM_NPM else _Mise)(job.root, work, {**env, "HOME": scratch})
        exact = version if _EXACT.fullmatch(version) else installer.resolve(tool)
        if not (folder := link.with_name(exact)).exists():
            made = installer.install(Tool(name, exact))
            _relocate(made, f"{inside.TOOLS}/{name}/{exact}")
            if name == "java":
                java.link_trust_store(made)
            _publish(made, folder)
        (work / "link").symlink_to(exact)
        (work / "link").replace(link)
        return exact


@contextmanager
def _locked(work: Path) -> Iterator[Path]:
    """An empty folder to work in, which no other job uses meanwhile."""
    work.parent.mkdir(exist_ok=True)
    with open(f"{work}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        remove_tree(work)
        work.mkdir()
        try:
            yield work
        finally:
            remove_tree(work)


def _publish(made: Path, folder: Path) -> None:
    os.sync()  # a version's folder must never have files that a power cut left empty
    folder.parent.mkdir(exist_ok=True)
    made.rename(folder)


class _Npm:
    def __init__(self, root: Path, work: Path, env: dict[str, str]) -> None:
        self._root, self._work, self._env = root, work, env

    def resolve(self, tool: Tool) -> str:
        found = json.loads(self._npm("view", "--json", self._package(tool), "version") or "[]")
        versions = [found] if isinstance(found, str) else found
        return _exact(max(versions, key=lambda text: [*map(int, re.findall(r"\d+", text))], default=""))

    def install(self, tool: Tool) -> Path:
        self._add(self._package(tool), prefix := self._work / "npm")
        return prefix

    def _add(self, package: str, prefix: Path) -> None:
        # pnpm's script puts its native program in place.
        self._npm("install", "--global", f"--prefix={prefix}", package, npm_config_allow_scripts="pnpm")

    def _package(self, tool: Tool) -> str:
        if not re.fullmatch(r"\d+(\.\d+){0,2}|\d+\.\d+\.\d+-[\w.-]+(?<!\.tgz)|latest", tool.version):
            raise AiboxError("there is no such version")
        is_modern_yarn = tool.name == "yarn" and not re.match(r"[01]\b|latest", tool.version)
        return f"{'@yarnpkg/cli-dist' if is_modern_yarn else tool.name}@{tool.version}"

    def _npm(self, *args: str, **more: str) -> str:
        return _run(["npm", *args, *NPM_OPTIONS], self._env | more, RegistryError)


class _Mise(_Npm):
    def resolve(self, tool: Tool) -> str:
        request = self._backend(tool) + ("" if tool.version == LATEST else f"@{tool.version}")
        return _exact(self._mise("latest", request))

    def install(self, tool: Tool) -> Path:
        if tool.name == "rust":  # without rustup, which cannot work in a read-only folder
            self._mise("install", f"rust{_RUST_OPTIONS}@{tool.version}")
            return next((self._work / "rustup/toolchains").iterdir())
        self._mise("install", request := f"{self._backend(tool)}@{tool.version}")
        made = Path(self._mise("where", request)).resolve()
        _gather(made, [Path(line).resolve() for line in self._mise("bin-paths", request).splitlines()])
        return made

    def _backend(self, tool: Tool) -> str:
        try:
            backends = self._mise("registry", tool.name).split()
        except AiboxError as error:
            if "not found in registry" not in error.message:
                raise
            raise NotFound("mise knows no tool of that name") from None
        if not (backend := next((one for one in backends if one.startswith(_BACKENDS)), None)):
            raise NotFound("mise could install it only by running a plugin or a package's scripts")
        return backend

    def _mise(self, *args: str) -> str:
        places = {"MISE_DATA_DIR": "mise", "MISE_CACHE_DIR": "cache", "TMPDIR": ""}
        places |= {"RUSTUP_HOME": "rustup", "CARGO_HOME": "cargo"}
        env = _MISE_SETTINGS | self._env | {name: str(self._work / part) for name, part in places.items()}
        return _run([str(self._program()), *args], env)

    def _program(self) -> Path:
        """Its makers publish it on npm too, so it comes by the user's own registry."""
        folder = self._root / ".mise" / MISE_VERSION
        if not folder.exists():
            with _locked(self._root / ".work/.mise") as work:
                if not folder.exists():
                    package = f"@jdxcode/mise-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}"
                    self._add(f"{package}@{MISE_VERSION}", work / "npm")
                    _publish(work / "npm", folder)
        return folder / "bin/mise"


def _run(argv: list[str], env: dict[str, str], failure: type[AiboxError] = AiboxError) -> str:
    done = subprocess.run(
        argv,
        env={**os.environ, **env},
        cwd=env["HOME"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not done.returncode:
        return done.stdout.strip()
    log = re.sub(r"(?<=://)[^/@\s]*@", "", done.stderr)  # a proxy's address may hold a password
    lines = (re.sub(r"^(mise ERROR|npm error) ?", "", line) for line in log.splitlines())
    reasons = [line for line in lines if line and not line.startswith(_NO_REASONS)]
    said = ": ".join(reasons[-2:] if "mise ERROR" in log else reasons[:1])
    said = said or f"{Path(argv[0]).name} ended with code {done.returncode}"
    raise failure(said[:400], log=log[-3000:])


def _exact(said: str) -> str:
    with suppress(ValueError):
        return tool_version(said)
    raise AiboxError("there is no such version")


def _gather(made: Path, folders: list[Path]) -> None:
    """Link into `bin` the programs that an archive has elsewhere."""
    programs = [path for folder in folders if folder != made / "bin" for path in folder.glob("*")]
    (made / "bin").mkdir(exist_ok=True)
    for path in programs:
        if path.is_file() and os.access(path, os.X_OK) and not os.path.lexists(made / "bin" / path.name):
            (made / "bin" / path.name).symlink_to(os.path.relpath(path, made / "bin"))


def _relocate(made: Path, destination: str) -> None:
    """It was installed in one place, and a sandbox has it in another."""
    for path in made.rglob("*"):
        if path.is_symlink() and (target := path.readlink()).is_relative_to(made):
            path.unlink()
            path.symlink_to(os.path.relpath(target, path.parent))
    old, new = os.fsencode(made), os.fsencode(destination)
    for path in (path for pattern in _NAMING_THEIR_PLACE for path in made.glob(pattern)):
        if path.is_file() and not path.is_symlink():
            text = path.read_bytes()
            if old in text and b"\0" not in text:
                write_whole(path, text.replace(old, new), path.stat().st_mode & 0o777, sync=False)
                for cached in path.parent.glob(f"__pycache__/{path.stem}.*"):
                    cached.unlink()
    # RubyGems would call mise after each `gem install`.
    (made / "lib/ruby/site_ruby/rubygems_plugin.rb").unlink(missing_ok=True)
