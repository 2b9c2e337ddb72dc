"""The real OpenSSH client on a test's machine, and a second machine that it reaches."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from aibox.ports import proxy
from aibox.runtimes.docker import images
from tests.support.machine import docker
from tests.support.waiting import until

# Node, compilers, locales and manuals: four fifths of the base image.
_BULK = (
    *("./opt/*", "./usr/local/*", "./usr/include", "./usr/lib/gcc", "./usr/lib/locale/??_*", "*.a"),
    *("./usr/share/doc", "./usr/share/man", "./usr/share/locale", "./usr/share/perl*", "./var/lib/apt"),
)


class Ssh:
    """OpenSSH finds its config by the account's home and not by HOME, so every call names it."""

    def __init__(self, machine):
        self.machine, self.config = machine, machine.home / ".ssh/config"

    def argv(self, program, *args):
        through = ["-e", shlex.join(["ssh", "-F", str(self.config)])]
        return [program, *(through if program == "rsync" else ["-F", str(self.config)]), *map(str, args)]

    def call(self, program, *args, code=0, env=None, input=""):
        done = subprocess.run(
            self.argv(program, *args),
            cwd=self.machine.home,
            env=self.machine.environment(env),
            input=input,
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.machine.require_no_crash(done.stderr)
        assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def __call__(self, *args, **options):
        return self.call("ssh", *args, **options)

    def start(self, *args):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(self.argv("ssh", *args), env=self.machine.environment(), **pipes)


def own_docker_config(machine):
    """So that the contexts which a test makes stay its own."""
    shared, own = Path(machine.env["DOCKER_CONFIG"]), machine.home / ".docker"
    own.mkdir()
    if (shared / "cli-plugins").exists():
        (own / "cli-plugins").symlink_to(shared / "cli-plugins")
    host = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    machine.env |= {"DOCKER_CONFIG": str(own), "DOCKER_HOST": host}
    machine.env.pop("DOCKER_CONTEXT", None)


def add_context(machine, name, host):
    docker("context", "create", name, f"--docker=host={host}", env=machine.env)


class Far:
    """A second engine, in a container, which sees none of this machine's files. It is `ssh://far`."""

    def __init__(self, machine):
        self.machine, self.container = machine, f"{machine.namespace}-far"
        folder = machine.home / ".ssh"
        folder.mkdir(mode=0o700)
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "far"], check=True)
        image = docker("build", "--quiet", "--tag=aibox-test-far", Path(__file__).parents[1] / "lab/far")
        docker(
            *("run", "--detach", "--privileged", "--init", f"--name={self.container}"),
            *(f"--volume={self.container}:/var/lib/docker", "--publish=127.0.0.1::22"),
            *(image, (folder / "far.pub").read_text()),
        )
        settings = {
            "HostName": "127.0.0.1",
            "Port": docker("port", self.container, "22").rpartition(":")[2],
            "User": "root",
            "IdentityFile": folder / "far",
            "UserKnownHostsFile": folder / "known_hosts",
            "StrictHostKeyChecking": "accept-new",
            "ControlMaster": "auto",
            "ControlPath": folder / "far.sock",
            "ControlPersist": "60",
        }
        (folder / "config").write_text("Host far\n" + "".join(f"  {k} {v}\n" for k, v in settings.items()))
        self._give_docker_the_config()
        until(lambda: self.sh("docker ps 2>/dev/null || :"), lambda: self._log)
        add_context(machine, "far", "ssh://far")

    def sh(self, line):
        return docker("exec", self.container, "sh", "-ec", line)

    def give_images(self):
        """Far quicker than to build and pull them there. The base goes without its bulk."""
        base = images.base(24).tag
        left_out = [f"--exclude={pattern}" for pattern in _BULK]
        pack = ["run", "--rm", "--log-driver=none", base, "tar", "-cC/", "--one-file-system", *left_out, "."]
        self._send(pack, ["import", "--change=LABEL aibox.shell=/usr/bin/zsh", "-", base])
        self._send(["save", proxy.IMAGE, images.interpreter().tag], ["load"])

    def _send(self, here, there):
        with subprocess.Popen(["docker", *here], stdout=subprocess.PIPE) as sending:
            docker("exec", "--interactive", self.container, "docker", *there, stdin=sending.stdout)

    def _give_docker_the_config(self):
        wrapper = self.machine.root / "bin/ssh"
        wrapper.parent.mkdir()
        real = shlex.join([shutil.which("ssh"), "-F", str(self.machine.home / ".ssh/config")])
        wrapper.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
        wrapper.chmod(0o755)
        self.machine.env["PATH"] = f"{wrapper.parent}{os.pathsep}{self.machine.env['PATH']}"

    @property
    def _log(self):
        return subprocess.run(["docker", "logs", self.container], capture_output=True, text=True).stderr
