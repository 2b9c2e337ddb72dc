"""`runtime = "auto"` picks once, and then only the user changes it."""

import sys

import pytest

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.runtimes import choose
from aibox.runtimes.docker import endpoint
from tests.support.machine import RUNTIMES


class Computer:
    def __init__(self, root):
        self.root = root
        self.folders = Folders(
            "aibox", *(root / name for name in ("config", "old", "data", "state", "cache"))
        )

    def install(self, name):
        (self.root / name).touch(0o755)

    def runtime(self, setting="auto"):
        return choose.choose(self.folders, Settings(runtime=setting), None, None).name

    def use_bwrap(self):
        (self.folders.data / "store").mkdir(parents=True)


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """A Linux machine with nothing of Docker's on it."""
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    for name in ("PATH", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(endpoint, "DEFAULT_HOST", f"unix://{tmp_path}/docker.sock")
    monkeypatch.setattr(endpoint, "_DAEMON_FOLDERS", ())
    return Computer(tmp_path)


@pytest.mark.parametrize(
    ("file", "runtime"), [("docker", "bwrap"), ("dockerd", "docker"), ("docker.sock", "docker")]
)
def test_an_engine_counts_running_or_not_and_a_client_does_not(computer, file, runtime):
    computer.install(file)
    assert computer.runtime() == runtime


def test_an_engine_that_goes_away_is_still_the_choice(computer, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{computer.root}/elsewhere.sock")
    assert computer.runtime() == "docker"
    monkeypatch.delenv("DOCKER_HOST")
    assert (computer.runtime(), computer.runtime("bwrap")) == ("docker", "bwrap")


def test_a_new_engine_does_not_take_over_from_bwrap(computer):
    assert computer.runtime() == "bwrap"
    computer.use_bwrap()
    computer.install("dockerd")
    assert [computer.runtime(setting) for setting in ("auto", "docker", "auto")] == [
        "bwrap",
        "docker",
        "bwrap",
    ]


def test_trying_bwrap_beside_an_engine_changes_no_default(computer):
    computer.install("dockerd")
    assert computer.runtime("bwrap") == "bwrap"
    computer.use_bwrap()
    assert computer.runtime() == "docker"


def test_status_and_stop_cover_both_runtimes(machine, shop):
    for name in RUNTIMES:
        shop.aibox("--runtime", name, "shell", f"test ! -e ~/mark && echo {name} > ~/mark")
    for default in RUNTIMES:
        listed = machine.json("status", env={"AIBOX_RUNTIME": default})["sandboxes"]
        assert {item["runtime"]: item["state"] for item in listed} == dict.fromkeys(RUNTIMES, "running")
    machine.aibox("stop", "--all")
    assert [item["state"] for item in machine.json("status")["sandboxes"]] == ["stopped"] * 2
