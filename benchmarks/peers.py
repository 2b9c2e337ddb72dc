"""The real peers, on the same engine and image as aibox."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.machine import docker

PLAIN_USER = 1234


class Peer:
    def __init__(self, machine, image):
        self.machine, self.image = machine, image
        self.tools = machine.root / self.name
        self.tools.mkdir()
        self.install()

    def call(self, *argv, folder=None):
        where = {"cwd": folder or self.tools, "env": self.machine.env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(argv, capture_output=True, text=True, **where)
        assert done.returncode == 0, done.stdout + done.stderr

    def container(self, project):
        return f"{self.machine.namespace}-{self.name}-{project.path.name}"

    def stop(self, project):
        docker("stop", self.container(project))


class DevContainer(Peer):
    name = "devcontainer"

    def install(self):
        self.call("npm", "install", "--prefix", self.tools, "@devcontainers/cli")

    def _cli(self, command, project, *rest):
        config = self.tools / project.path.name / "devcontainer.json"
        places = ("--workspace-folder", project.path, "--config", config)
        self.call(self.tools / "node_modules/.bin/devcontainer", command, *places, *rest)

    def enter(self, project):
        self._cli("exec", project, "true")

    def start(self, project):
        self._cli("up", project)
        self.enter(project)

    def make(self, project):
        (self.tools / project.path.name).mkdir()
        config = {"image": self.image, "runArgs": ["--name", self.container(project)]}
        (self.tools / project.path.name / "devcontainer.json").write_text(json.dumps(config))
        self.start(project)


class Distrobox(Peer):
    name = "distrobox"

    def install(self):
        # It mounts its own scripts, and the lab's engine cannot see /usr.
        for script in Path(shutil.which("distrobox")).parent.glob("distrobox*"):
            shutil.copy(script, self.tools)
        self._user = ["env", "-u", "DOCKER_CONFIG", f"HOME={self.tools}", "USER=bench", "SHELL=/bin/sh"]
        if os.geteuid() == 0:  # it is for ordinary users alone, so it gets the lab's
            self.machine.root.chmod(0o755)
            os.chown(self.tools, PLAIN_USER, PLAIN_USER)
            self._user += ["setpriv", f"--reuid={PLAIN_USER}", f"--regid={PLAIN_USER}", "--clear-groups"]

    def _cli(self, command, *rest):
        self.call(*self._user, self.tools / f"distrobox-{command}", *rest)

    def enter(self, project):
        self._cli("enter", "--no-tty", self.container(project), "--", "true")

    start = enter

    def make(self, project):
        self._cli("create", "--yes", "--name", self.container(project), "--image", self.image)
        self.enter(project)


class SandboxRuntime(Peer):
    """It has no image, and sets up bubblewrap and its proxies anew for each command."""

    name = "srt"

    def install(self):
        self.call("npm", "install", "--prefix", self.tools, "@anthropic-ai/sandbox-runtime")
        settings = {
            "network": {"allowedDomains": ["public.test"], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
        }
        (self.machine.home / ".srt-settings.json").write_text(json.dumps(settings))

    def enter(self, project):
        self.call(self.tools / "node_modules/.bin/srt", "true", folder=project.path)
