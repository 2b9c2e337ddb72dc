"""Jobs that install the agents' programs, from npm or PyPI.

Each version has a folder of its own, and the link `current` names one. A running agent keeps its files.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aibox.core import inside
from aibox.core.agent import Agent
from aibox.core.arguments import AGENT_NAMES
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree, write_whole
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

NPM_OPTIONS = (
    *("--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"),
    *("--fetch-retries=1", "--fetch-retry-mintimeout=1000"),
)

Run = Callable[[list[str], dict[str, str]], None]  # a command, and more variables for it


def installed(job: Job) -> dict[str, str]:
    """The version of each installed agent, by its folder."""
    with opened(job.root):
        links = (job.root / layout.AGENTS).glob("*/current")
        return {link.parent.name: os.readlink(link) for link in links if link.is_symlink() and link.exists()}


def install(job: Job, record: dict[str, Any], renew: bool, env: dict[str, str], home: dict[str, str]) -> str:
    """Install an agent, and return its version. The job's root is the agents' slice alone.

    `home` has the files of the package manager's home, by their paths.
    """
    agent = Agent.from_table(record)
    folder = job.root / agent.folder
    folder.mkdir(exist_ok=True)
    current, fresh = folder / "current", folder / "fresh"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        old = os.readlink(current) if os.path.lexists(current / "bin" / agent.name) else None
        if old and not renew:
            return old
        remove_tree(fresh)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                for place, text in home.items():
                    write_whole(Path(scratch, place), text.encode())
                version = _install_package(agent, fresh, scratch, env)
        except Exception:
            remove_tree(fresh)
            raise
        if version != old:
            _relocate(fresh, f"{inside.AGENTS}/{agent.folder}/{version}")
            os.sync()  # `current` must never name files that a power cut left empty
            remove_tree(folder / version)
            fresh.rename(folder / version)
            fresh.symlink_to(version)
            fresh.replace(current)
        for path in folder.iterdir():
            if path.name not in ("lock", "current", version, old) and (version != old or path == fresh):
                remove_tree(path)
        return version


def _install_package(agent: Agent, prefix: Path, scratch: str, env: dict[str, str]) -> str:
    """Install into `prefix`, and return the version."""

    def run(argv: list[str], more: dict[str, str]) -> None:
        variables = {**os.environ, **env, "HOME": scratch, **more}
        done = subprocess.run(argv, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            lines = (done.stdout + done.stderr).splitlines()[:12]
            log = "\n".join(line for line in lines if scratch not in line)  # that folder is about to go
            hint = f"Check the network, the registry, and the name {agent.package}."
            if argv[-1] == "--version":
                hint = "It does not start, and may need a newer Node: on bwrap, that is your own."
            raise AiboxError(f"cannot install {agent.title}:\n{log}", f"Nothing was changed. {hint}")

    version = (_from_npm if agent.registry == "npm" else _from_pypi)(agent, prefix, run)
    program = link_program(agent, prefix / "bin")
    if agent.name in AGENT_NAMES:  # another might take this option for a prompt
        run([str(program), "--version"], agent.variables_in(str(prefix)))
    return version


def _from_npm(agent: Agent, prefix: Path, run: Run) -> str:
    name, wanted = agent.package_name, agent.requirement
    argv = ["npm", "install", "--global", f"--prefix={prefix}", *NPM_OPTIONS]
    run([*argv, f"{name}@latest" if wanted == name else wanted], {"npm_config_allow_scripts": name})
    return str(json.loads((prefix / "lib/node_modules" / name / "package.json").read_bytes())["version"])


def _from_pypi(agent: Agent, prefix: Path, run: Run) -> str:
    """uv also fetches a Python, if the package needs a newer one than the system's."""
    if not (uv := shutil.which("uv", path=f"{sys.prefix}/tools:{os.environ['PATH']}")):
        raise AiboxError(f"cannot install {agent.title}: that takes uv", "Install uv, then try again.")
    places = {"UV_TOOL_DIR": "tools", "UV_TOOL_BIN_DIR": "bin", "UV_PYTHON_INSTALL_DIR": "python"}
    argv = [uv, "tool", "install", "--quiet", "--compile-bytecode", "--link-mode=copy", agent.requirement]
    run(argv, {name: str(prefix / folder) for name, folder in places.items()})
    from importlib import metadata  # slow, and every cold launch imports this module

    libraries = [str(path) for path in prefix.glob("tools/*/lib/python*/site-packages")]
    return next(iter(metadata.distributions(name=agent.package_name, path=libraries))).version


def _relocate(prefix: Path, destination: str) -> None:
    """A virtual environment names its own place, which is another in a sandbox."""
    old, new = os.fsencode(prefix), os.fsencode(destination)
    for pattern in ("bin/*", "python/*", "tools/*/bin/*", "tools/*/pyvenv.cfg"):
        for path in prefix.glob(pattern):
            if path.is_symlink():
                if (target := path.readlink()).is_relative_to(prefix):
                    path.unlink()
                    path.symlink_to(os.path.relpath(target, path.parent))
            elif path.is_file() and (text := path.read_bytes()).startswith((b"#!", b"home")):
                path.write_bytes(text.replace(old, new))


def link_program(agent: Agent, folder: Path) -> Path:
    """Make the package's program available under the agent's name, and return that path."""
    programs = sorted(path.name for path in folder.glob("*"))
    chosen = agent.command or (programs[0] if len(programs) == 1 else agent.name)
    if chosen not in programs:
        raise AiboxError(
            f"cannot install {agent.title}: {agent.package_name} has no program {chosen}",
            f"Nothing was changed. Set the agent's `command` to one of: {', '.join(programs) or '(none)'}",
        )
    if chosen != agent.name:
        (folder / agent.name).unlink(missing_ok=True)
        (folder / agent.name).symlink_to(chosen)
    return folder / agent.name
