"""Fixtures that give a test a fresh machine, projects on it, and terminals.

A test runs on Docker, unless it is in conformance/ or has `@pytest.mark.parametrize("runtime", RUNTIMES)`.
"""

import gc
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, settings

from aibox.core import processes
from aibox.merge import steps
from tests.network.outside import serving
from tests.support import cluster
from tests.support.desktop import Desktop
from tests.support.machine import Machine, docker, scratch_folder
from tests.support.screen import Screen

# A run in the background inherits these as ignored, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)

settings.register_profile("aibox", deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("aibox")

LONGEST = ("test_kits.py", "test_machines.py", "test_pages.py", "test_sessions.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "machine" in item.fixturenames:
            item.add_marker("sandboxed")
            runtime = getattr(getattr(item, "callspec", None), "params", {}).get("runtime", "docker")
            if needed := {"docker": "engine", "kubernetes": "cluster"}.get(runtime):
                item.add_marker(needed)
            if needed == "cluster" and not cluster.is_up():
                item.add_marker(pytest.mark.skip(reason="run `tests/lab/cluster up` first"))
            if (mainly := item.get_closest_marker("mainly")) and runtime not in mainly.args:
                item.add_marker("slow")
    # Or one of these would begin last, and keep a core busy long after the rest have ended.
    items.sort(key=lambda item: item.path.name not in LONGEST)


def pytest_collection():
    gc.disable()  # collecting the tests makes many objects, and no garbage


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"in CI a skipped test is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def own_writers():
    """A merge in this process looks for open files in it and its descendants, where a test's writers are.

    To look through a busy machine's every process took most of those tests' time. The `aibox` command does.
    """

    def family():
        found = [os.getpid()]
        for pid in found:
            with suppress(OSError):
                found += processes.children(pid)
        return found

    with patch.object(steps, "processes", SimpleNamespace(**vars(processes) | {"pids": family})):
        yield


@pytest.fixture
def runtime():
    return "docker"


@pytest.fixture
def machine(runtime):
    made = Machine(scratch_folder(), runtime)
    made.share_image_facts()
    made.check_settings()
    yield made
    made.clean_up()


@pytest.fixture
def agents(machine, model):
    """The machine has the real agents installed, and they talk to the scripted model."""
    machine.use_model(model)
    machine.give_agents()


@pytest.fixture
def shop(machine):
    return machine.project("shop")


@pytest.fixture
def blog(machine):
    return machine.project("blog")


@pytest.fixture
def terminal():
    """Call it with a project, to get a shell in that folder."""
    screens = []

    def open_screen(project, **size):
        screens.append(Screen(project, **size))
        return screens[-1]

    yield open_screen
    for screen in screens:
        screen.close()


@pytest.fixture
def desktop():
    with closing(Desktop()) as made:
        yield made


@pytest.fixture
def offline(tmp_path):
    """A machine whose engine is down, for commands that need none."""
    made = Machine(tmp_path.resolve())
    made.env |= {"DOCKER_HOST": f"unix://{tmp_path}/engine.sock", "DOCKER_CONFIG": str(made.home / ".docker")}
    made.check_settings()
    return made


@pytest.fixture
def here(model):
    """A private address of this machine, which sandboxes can be allowed to reach."""
    return urlsplit(model).hostname


@pytest.fixture
def start():
    """Call it with a mock, to have that serve until the test ends."""
    with ExitStack() as servers:
        yield lambda server: servers.enter_context(serving(server))


@pytest.fixture
def files(tmp_path):
    """What a site serves: a git repository."""
    folder = tmp_path / "files"
    subprocess.run(["git", "init", "-q", "--bare", folder / "repo.git"], check=True)
    subprocess.run(["git", "-C", folder / "repo.git", "update-server-info"], check=True)
    return folder


@pytest.fixture(scope="session")
def model(request):
    """The address of the scripted model: the lab's, or else one that runs on this machine's engine."""
    if address := os.environ.get("LAB_MODEL"):
        return address
    services = request.getfixturevalue("docker_services")
    port = services.port_for("model", 8098)
    services.wait_until_responsive(lambda: _answers(f"http://{_bridge()}:{port}/last"), timeout=60, pause=0.2)
    return f"http://{_bridge()}:{port}" if sys.platform == "linux" else f"http://host.docker.internal:{port}"


@pytest.fixture(scope="session")
def docker_compose_file():
    os.environ["MODEL_ADDRESS"] = _bridge()
    return str(Path(__file__).parent / "lab/compose.yaml")


def _bridge():
    """An address of this machine that containers reach too."""
    if sys.platform != "linux":
        return "127.0.0.1"
    return docker("network", "inspect", "bridge", "--format={{(index .IPAM.Config 0).Gateway}}")


def _answers(url):
    try:
        return urllib.request.urlopen(url, timeout=2).status == 200
    except OSError:
        return False
