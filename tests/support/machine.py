"""A user's machine, for tests: an empty home, a namespace of its own, and the installed `aibox`."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

from aibox.config.model import checked
from aibox.core import names
from aibox.core.files import remove_tree
from aibox.host.locks import Lock
from aibox.runtimes.bwrap import daemon, init
from aibox.runtimes.bwrap.lifecycle import Record
from aibox.runtimes.docker import container, endpoint
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from tests.support import cluster
from tests.support.waiting import until

AIBOX = str(Path(sys.executable).with_name("aibox"))
RUNTIMES = ["docker", "bwrap"]
USUAL_AGENTS = ("claude", "codex")
_STATES = (".local/state", "Library/Application Support")
_IMAGE = "node:24-bookworm"
_LAB_NODE, _MIRROR = "/var/cache/aibox-lab/node", "http://10.213.0.1:8099"
# All that the tests take from their own environment, so no real login can reach one.
_INHERITED = ("PATH", "DOCKER_HOST", "DOCKER_CONTEXT", "npm_config_registry")
_INHERITED += (
    "MISE_URL_REPLACEMENTS",
    "MISE_GITHUB_ATTESTATIONS",
    "MISE_HTTP_TIMEOUT",
)  # the lab's stand-ins
_IN_WORKSPACE = """#!/bin/sh
case "$PWD $1 $2 " in
  *" --workspace "* | *" --copy "* | *" work "*) ;;
  */code/*) set -- --workspace {name} "$@" ;;
esac
exec {aibox} "$@"
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def docker(*args, check=True, **options):
    done = subprocess.run(["docker", *map(str, args)], capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


@cache
def _engine():
    """For set-up and clean-up. To start the `docker` client takes longer than most requests."""
    return Engine(endpoint.resolve(None), "test")


def _run_as_root(line, *args, volume=None, folder=None):
    """Run a shell line in a container, in a volume or in a folder of the engine's machine."""
    if not _engine().get(f"/images/{_IMAGE}/json"):
        docker("pull", _IMAGE)
    mount = {"Type": "volume" if volume else "bind", "Source": volume or folder, "Target": "/store"}
    config = _engine().helper(_IMAGE, ["sh", "-ec", line, "-", *args], [mount]) | {"WorkingDir": "/store"}
    code, stdout, stderr = _engine().run(config)
    assert not code, stderr
    return stdout.decode().strip()


class Machine:
    def __init__(self, root, runtime="docker", namespace=None):
        self.root, self.runtime, self.model = Path(root), runtime, None
        self.command = [AIBOX]
        self.namespace = namespace or f"t{uuid.uuid4().hex[:8]}"
        self.home = self.root / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.config_file = self.home / ".config/aibox/config.toml"
        self.config_file.parent.mkdir(parents=True, exist_ok=True)
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "BROWSER": "true",  # or a test's login would open the real one
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker")),
            "AIBOX_CONFIG": str(self.config_file),
            "AIBOX_NAMESPACE": self.namespace,
            "AIBOX_RUNTIME": runtime,
            "AIBOX_PROXY_PORT": str(free_port()),
        }
        self.workspace = None  # see `use_workspace`
        if runtime == "kubernetes":
            self.cluster = cluster.Namespace(self.namespace)
            self.cluster.create(self.home)

    def use_workspace(self, name):
        """Have `aibox` in a project's folder mean this workspace, unless the command names another."""
        (script := self.root / "bin/aibox").parent.mkdir()
        script.write_text(_IN_WORKSPACE.format(aibox=AIBOX, name=name))
        script.chmod(0o755)
        self.workspace, self.command = name, [str(script)]

    def give_toolbox(self):
        """On the cluster: spare it the first run's downloads, by hard links to another's toolbox."""
        source = _toolbox_on_cluster()
        line = (
            'mkdir -p "$2" && cp -al "$1/toolbox" "$2/" && mv "$2/toolbox/current/$1" "$2/toolbox/current/$2"'
        )
        _run_as_root(line, source.name, self.namespace, volume=cluster.CLAIMS)
        self.cluster.copy_claim(source)
        return self

    @property
    def uid_inside(self):
        return container.user(_engine())[0] if self.runtime == "docker" else os.getuid()

    def share_image_facts(self):
        """Asking an image for its registries takes a second, and all tests use the same few images."""
        if self.runtime == "docker":
            (shared := Path(tempfile.gettempdir(), f"aibox-registries-{os.getuid()}")).mkdir(exist_ok=True)
            caches = "Library/Caches" if sys.platform == "darwin" else ".cache"
            (own := self.home / caches / "aibox" / self.namespace).mkdir(mode=0o700, parents=True)
            (own / "registries").symlink_to(shared)

    def check_settings(self):
        """As its first command would, which is spared the import of pydantic."""
        with patch.dict(os.environ, self.env | {"XDG_CACHE_HOME": ""}):
            checked({"runtime": self.runtime, "proxy_port": int(self.env["AIBOX_PROXY_PORT"])})

    def use_model(self, address):
        self.model = address
        self.env |= {
            "ANTHROPIC_BASE_URL": address,
            "ANTHROPIC_AUTH_TOKEN": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "OPENAI_API_KEY": "made-up",
        }

    @property
    def codex_settings(self):
        provider = f"name='lab',base_url='{self.model}/v1',env_key='OPENAI_API_KEY',wire_api='responses'"
        return ["-c", "model_provider=lab", "-c", f"model_providers.lab={{{provider}}}"]

    def match_image(self, *, registries=True):
        """Give bwrap what the lab's image has: a Node that obeys proxy variables, and the mirror."""
        if self.runtime != "bwrap":
            return
        self.env |= {"NVM_DIR": _LAB_NODE, "PATH": f"{_LAB_NODE}/bin:{self.env['PATH']}"}
        if registries:
            (self.home / ".npmrc").write_text(f"registry={_MIRROR}/npm/\n")
            (self.home / ".config/pip").mkdir(exist_ok=True)
            pip = f"[global]\nindex-url = {_MIRROR}/pypi/\ntrusted-host = {urlsplit(_MIRROR).hostname}\n"
            (self.home / ".config/pip/pip.conf").write_text(pip)

    def project(self, name):
        return Project(self, self.home / "code" / name)

    def configure(self, text):
        self.config_file.write_text(text)

    def aibox(self, *args, cwd=None, env=None, code=0, **options):
        """Run aibox, and check its exit code, unless `code` is None. A variable that is None is unset."""
        options = {"text": True, "timeout": 600} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(
            [*self.command, *map(str, args)],
            cwd=cwd or self.home,
            env=self.environment(env),
            capture_output=True,
            **options,
        )
        self.require_no_crash(done.stderr)
        assert code is None or done.returncode == code, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        return done

    def require_no_crash(self, stderr=""):
        assert "Traceback (most recent call last)" not in str(stderr), stderr
        # By the files too, which also a command leaves whose stderr no test reads.
        assert not (saved := [path.read_text() for path in self.tracebacks]), "\n".join(saved)
        assert "which is a bug in aibox" not in str(stderr), stderr

    @property
    def tracebacks(self):
        return sorted(path for state in _STATES for path in self.home.glob(f"{state}/aibox/*/errors/*.txt"))

    def environment(self, extra=None):
        return {name: value for name, value in (self.env | (extra or {})).items() if value is not None}

    def json(self, *args, **options):
        report = json.loads(self.aibox(*args, "--json", **options).stdout)
        assert report["schema"] == 1
        return report

    @property
    def sudo(self):
        """What makes a command in a sandbox as mighty as it can be."""
        return "env" if self.runtime == "bwrap" else "sudo"

    @property
    def state_folder(self):
        """On Linux."""
        return self.home / ".local/state/aibox" / self.namespace

    @property
    def store_folder(self):
        """The store of the bwrap runtime."""
        return self.home / ".local/share/aibox" / self.namespace / "store"

    def in_store(self, line):
        """Run a shell line at the store's root, and return its output."""
        if self.runtime == "docker":
            return _run_as_root(line, volume=f"{self.namespace}-home")
        if self.runtime == "kubernetes":
            store = f"{self.namespace}/store"
            return _run_as_root(f"mkdir -p {store}; cd {store}; {line}", volume=cluster.CLAIMS)
        self.store_folder.mkdir(parents=True, exist_ok=True)
        return subprocess.check_output(["sh", "-ec", line], cwd=self.store_folder, text=True).strip()

    def containers(self, role="sandbox"):
        labels = [f"aibox.namespace={self.namespace}", f"aibox.role={role}"]
        return sorted(item["Names"][0].lstrip("/") for item in _listed("/containers/json", label=labels))

    def give_agents(self, names=USUAL_AGENTS):
        """Put the real agents in the store, as hard links to one real installation."""
        source = installed_agents("bwrap" if self.runtime == "bwrap" else "docker", names)
        # Made with its owner, or the first launch would go through every file to hand it over.
        line = f'install -d -o {self.uid_inside} "$2/shared/agents" && echo 3 >"$2/.aibox-layout"'
        line += "".join(f' && cp -al "$1/shared/agents/{name}" "$2/shared/agents/"' for name in names)
        if self.runtime == "docker":
            own = _engine().post("/volumes/create", {"Name": f"{self.namespace}-home"})
            stores = (f"{machine.namespace}-home/_data" for machine in (source, self))
            _run_as_root(line, *stores, folder=str(Path(own["Mountpoint"]).parents[1]))
        elif self.runtime == "kubernetes":
            stores = f"{source.namespace}-home/_data", f"{cluster.CLAIMS}/_data/{self.namespace}/store"
            volumes = Path(_engine().get(f"/volumes/{cluster.CLAIMS}")["Mountpoint"]).parents[1]
            _run_as_root(line, *stores, folder=str(volumes))
        else:
            subprocess.run(["sh", "-c", line, "-", source.store_folder, self.store_folder], check=True)
        return self

    def clean_up(self, *, keep_store=False):
        if self.runtime != "bwrap":  # a cluster's images are built there
            self._clean_up_engine(keep_store)
        if self.runtime == "kubernetes":
            self.cluster.clean_up(keep_store)
        folders = self.state_folder.glob("bwrap/*")
        init.stop([record.init for record in map(Record.load, folders) if record])
        for pattern in ("bwrap/*/network", "bwrap-sidecars/*"):  # they would end by themselves, but later
            for folder in self.state_folder.glob(pattern):
                daemon.stop(folder)
        with suppress(AssertionError):  # the end of a run may be saved in the background
            until(lambda: not any(self.state_folder.glob("checkpoints/*/runs/*")), seconds=5)
        log = self.end_watcher()
        try:
            self.require_no_crash(log)
        finally:
            if not keep_store:
                remove_tree(self.root)

    def end_watcher(self):
        """Returns its log."""
        places = (self.home / state / "aibox" / self.namespace / "watch" for state in _STATES)
        if not (place := next((place for place in places if (place / "log").exists()), None)):
            return ""
        with socket.socket(socket.AF_UNIX) as connection:
            if not connection.connect_ex(str(place / "socket")):  # so that id is still its own
                with suppress(ProcessLookupError):
                    os.kill(int((place / "pid").read_text()), signal.SIGKILL)
        with Lock(place / "running"):
            return (place / "log").read_text()

    def _clean_up_engine(self, keep_store):
        named, labelled = {"name": [f"^{self.namespace}-"]}, {"label": [f"aibox.namespace={self.namespace}"]}

        def containers():
            return {item["Id"] for by in (named, labelled) for item in _listed("/containers/json", **by)}

        def delete(route):
            with suppress(EngineError):
                _engine().delete(route, force=1, v=1)

        def delete_all(kind, names):
            with ThreadPoolExecutor() as threads:
                return list(threads.map(delete, [f"/{kind}/{name}" for name in names]))

        # In a loop, since one that is removing itself keeps its volumes in use until it is gone.
        until(lambda: not delete_all("containers", containers()) or not containers(), "containers to go")
        delete_all("networks", (item["Id"] for item in _listed("/networks", **named)))
        if not keep_store:
            delete_all("volumes", (item["Name"] for item in _listed("/volumes", **named)))


def _listed(route, **filters):
    reply = _engine().get(route, filters=json.dumps(filters), all=1)
    return reply.get("items") or reply.get("Volumes") or []


class Project:
    def __init__(self, machine, path):
        self.machine, self.path = machine, path
        path.mkdir(parents=True, exist_ok=True)

    def aibox(self, *args, **options):
        return self.machine.aibox(*args, cwd=self.path, **options)

    def json(self, *args, **options):
        return self.machine.json(*args, cwd=self.path, **options)

    def run(self, *argv, **options):
        return self.aibox("run", *argv, **options)

    def shell(self, line, **options):
        return self.aibox("shell", line, **options)

    def claude(self, *args, **options):
        return self.aibox("claude", *args, **options)

    def codex(self, *args, **options):
        """`codex exec`, against the scripted model."""
        return self.run(
            "codex", "exec", "--skip-git-repo-check", *self.machine.codex_settings, *args, **options
        )

    def start(self, *args, env=None, **options):
        """Start aibox, and do not wait for it."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        argv = [*self.machine.command, *map(str, args)]
        return subprocess.Popen(argv, cwd=self.path, env=self.machine.environment(env), **pipes | options)

    @property
    def status(self):
        sandboxes, own = self.machine.json("status")["sandboxes"], (str(self.path), self.machine.workspace)
        return next(item for item in sandboxes if (item["path"], item["workspace"]) == own)

    @property
    def container(self):
        """The name of its main sandbox's container."""
        return names.Sandbox(names.Project(str(self.path))).container(self.machine.namespace)


def scratch_folder():
    """Short, since sockets go in it. Docker on macOS shares the home, but not always the temporary folder."""
    parent = Path.home() if sys.platform == "darwin" else None
    return Path(tempfile.mkdtemp(prefix="aibox-t", dir=parent)).resolve()


def _agents_machine(runtime):
    engine = zlib.crc32(os.environ.get("DOCKER_HOST", "").encode())
    name = f"tagents-{runtime}-{engine:x}"  # users of one engine share its volume, and so one download
    folder = Path(tempfile.gettempdir()).resolve() / f"aibox-{name}-{os.getuid()}"
    return Machine(folder, runtime, namespace=name)


def installed_agents(runtime, names=USUAL_AGENTS):
    """Installed by aibox itself, on first use, and once for all tests."""
    machine = _agents_machine(runtime)
    # A folder, which each of the users who share the namespace can open.
    (shared := machine.root.with_name(f"aibox-{machine.namespace}-lock")).mkdir(exist_ok=True)
    with ExitStack() as held:
        held.callback(os.close, lock := os.open(shared, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX)
        engine = _engine().info["ID"] if runtime == "docker" else ""
        for name in names:
            if not (done := machine.root / f"installed-{name}-{engine}").exists():
                assert any(char.isdigit() for char in machine.project("first").run(name, "--version").stdout)
                machine.clean_up(keep_store=True)
                done.touch()
    return machine


@cache
def _toolbox_on_cluster():
    """Installed by aibox itself, and once for all tests."""
    folder = Path(tempfile.gettempdir()).resolve() / f"aibox-ttoolbox-{os.getuid()}"
    machine = Machine(folder, "kubernetes", "ttoolbox")
    machine.project("first").aibox("--workspace", "first", "create")
    machine.clean_up(keep_store=True)
    return machine.cluster


def forget_agents(runtime):
    """So that the next test run installs the newest."""
    _agents_machine(runtime).clean_up()
