"""Jobs that install the agents' programs.

Each version has a folder of its own, and the link `current` names one. A running agent keeps its files.
"""

import fcntl
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from aibox.core.agent import Agent
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened


def installed(job: Job) -> dict[str, str]:
    """The version of each installed agent."""
    with opened(job.root):
        links = (job.root / layout.AGENTS).glob("*/current")
        return {link.parent.name: os.readlink(link) for link in links if link.is_symlink() and link.exists()}


def install(job: Job, record: dict[str, Any], env: dict[str, str], renew: bool) -> str:
    """Install an agent, and return its version. The job's root is the agents' slice alone."""
    agent = Agent.from_table(record)
    folder = job.root / agent.name
    folder.mkdir(exist_ok=True)
    current, fresh = folder / "current", folder / "fresh"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        old = os.readlink(current) if (current / "bin" / agent.name).exists() else None
        if old and not renew:
            return old
        remove_tree(fresh)
        version = _npm_install(agent, fresh, env)
        if version != old:
            remove_tree(folder / version)
            fresh.rename(folder / version)
            fresh.symlink_to(version)
            fresh.replace(current)
        for path in folder.iterdir():
            if path.name not in ("lock", "current", version, old) and (version != old or path == fresh):
                remove_tree(path)
        return version


def _npm_install(agent: Agent, prefix: Path, env: dict[str, str]) -> str:
    """Install into `prefix`, check that the program starts, and return its version."""
    package = agent.npm_package
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    retries = ["--fetch-retries=1", "--fetch-retry-mintimeout=1000"]
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, **env, "npm_config_allow_scripts": package, "HOME": cache}

        def run(*argv: str) -> None:
            done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if done.returncode:
                lines = (done.stdout + done.stderr).splitlines()[:12]
                log = "\n".join(line for line in lines if cache not in line)  # that folder is about to go
                raise AiboxError(
                    f"cannot install {agent.title}:\n{log}",
                    "Nothing was changed. Check the network and npm's registry setting, then try again.",
                )

        try:
            places = f"--prefix={prefix}", f"--cache={cache}"
            run("npm", "install", "--global", *places, *quiet, *retries, f"{package}@latest")
            run(str(link_program(agent, prefix / "bin")), "--version")
        except AiboxError:
            remove_tree(prefix)
            raise
    os.sync()  # `current` must never name files that a power cut left empty
    return str(json.loads((prefix / "lib/node_modules" / package / "package.json").read_bytes())["version"])


def link_program(agent: Agent, folder: Path) -> Path:
    """Make the package's program available under the agent's name, and return that path."""
    programs = sorted(path.name for path in folder.glob("*"))
    chosen = agent.command or (programs[0] if len(programs) == 1 else agent.name)
    if chosen not in programs:
        raise AiboxError(
            f"cannot install {agent.title}: {agent.npm_package} has no program {chosen}",
            f"Nothing was changed. Set the agent's `command` to one of: {', '.join(programs) or '(none)'}",
        )
    if chosen != agent.name:
        (folder / agent.name).unlink(missing_ok=True)
        (folder / agent.name).symlink_to(chosen)
    return folder / agent.name
