import os
import subprocess

import pytest

from aibox.context import Context
from aibox.core.arguments import parse
from aibox.launch.planning import make_plan


class Planner:
    """Makes real plans for a project in a home of its own, and starts nothing."""

    def __init__(self, home):
        self.home, self.project, self.warnings = home, home / "code/shop", []
        self.project.mkdir(parents=True)

    def warn(self, text):
        self.warnings.append(text)

    def files(self, *names):
        for name in names:
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text("text\n")

    def git(self, *args):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *author, *args], cwd=self.project, check=True, capture_output=True)

    def modes(self, config, *options):
        """The mode of each mount of a host path, by its path from the project."""
        (self.home / ".config/aibox/config.toml").write_text(config)
        plan = make_plan(Context(parse(["-C", str(self.project), *options]).options, self))
        return {
            os.path.relpath(mount.target, self.project): "private" if mount.stored else mount.mode
            for mount in plan.mounts
            if mount.target.startswith(str(self.home.parent))
        }


@pytest.fixture
def planner(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AIBOX_", "XDG_", "GIT_", "SSH_"))]:
        monkeypatch.delenv(name)
    home = tmp_path.resolve() / "home"
    (home / ".config/aibox").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("AIBOX_CONFIG", str(home / ".config/aibox/config.toml"))
    monkeypatch.setenv("AIBOX_RUNTIME", "bwrap")
    return Planner(home)
