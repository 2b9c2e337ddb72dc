"""Install an agent's package, from npm or PyPI, into a folder of its own."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from aibox.core.agent import Agent
from aibox.core.arguments import AGENT_NAMES
from aibox.core.errors import AiboxError

Run = Callable[[list[str], dict[str, str]], None]  # a command, and more variables for it


def install(agent: Agent, prefix: Path, scratch: str, env: dict[str, str]) -> str:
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
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    retries = ["--fetch-retries=1", "--fetch-retry-mintimeout=1000"]
    name, wanted = agent.package_name, agent.requirement
    argv = ["npm", "install", "--global", f"--prefix={prefix}", *quiet, *retries]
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


def relocate(prefix: Path, destination: str) -> None:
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
