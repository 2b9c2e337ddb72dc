"""Jobs that install the agents' programs.

Each version has a folder of its own, and the link `current` names one. A running agent keeps its files.
"""

import fcntl
import json
import os
import subprocess
import tempfile
from pathlib import Path

from aibox.agents.inside.records import AGENTS
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened


def installed(job: Job) -> dict[str, str]:
    """The version of each installed agent."""
    with opened(job.root):
        links = {name: job.root / layout.AGENTS / name / "current" for name in AGENTS}
        return {name: os.readlink(link) for name, link in links.items() if link.exists()}


def install(job: Job, name: str, env: dict[str, str], renew: bool) -> str:
    """Install an agent, and return its version. The job's root is the agents' slice alone."""
    folder = job.root / name
    folder.mkdir(exist_ok=True)
    current, fresh = folder / "current", folder / "fresh"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        old = os.readlink(current) if (current / "bin" / name).exists() else None
        if old and not renew:
            return old
        remove_tree(fresh)
        version = _npm_install(name, fresh, env)
        if version != old:
            remove_tree(folder / version)
            fresh.rename(folder / version)
            fresh.symlink_to(version)
            fresh.replace(current)
        for path in folder.iterdir():
            if path.name not in ("lock", "current", version, old) and (version != old or path == fresh):
                remove_tree(path)
        return version


def _npm_install(name: str, prefix: Path, env: dict[str, str]) -> str:
    agent = AGENTS[name]
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    patience = ["--fetch-retries=1", "--fetch-retry-mintimeout=1000"]
    with tempfile.TemporaryDirectory() as cache:
        npm = ["npm", "install", "--global", f"--prefix={prefix}", f"--cache={cache}", *quiet, *patience]
        env = {**os.environ, **env, "npm_config_allow_scripts": agent.package}
        for argv in ([*npm, f"{agent.package}@latest"], [f"{prefix}/bin/{name}", "--version"]):
            done = subprocess.run(
                argv, env=env | {"HOME": cache}, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            if done.returncode:
                remove_tree(prefix)
                said = (done.stdout + done.stderr).splitlines()
                log = "\n".join(line for line in said[:12] if cache not in line)  # that folder is about to go
                raise AiboxError(
                    f"cannot install {agent.title}:\n{log}",
                    "Nothing was changed. Check the network and npm's registry setting, then try again.",
                )
    os.sync()  # `current` must never name files that a power cut left empty
    return str(
        json.loads((prefix / "lib/node_modules" / agent.package / "package.json").read_bytes())["version"]
    )
