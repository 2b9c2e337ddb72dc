import re
from dataclasses import replace

import pytest

from aibox.config.folders import Folders
from aibox.core.names import Project, Sandbox
from aibox.runtimes.protocol import Machine
from aibox.ssh import hosts

HERE = Machine("docker", "unix:///run/docker.sock", "default", remote=False)
THERE = Machine("docker", "ssh://me@Big.example", "", remote=True)


@pytest.fixture
def name(tmp_path):
    folders = replace(Folders.find(), state=tmp_path)

    def name(path, workspace=None, machine=HERE):
        sandbox = Sandbox(Project(path), workspace)
        return hosts.host_names(folders, machine, [sandbox])[sandbox]

    return name


def test_the_first_to_want_a_name_keeps_it(name):
    def everyone():
        return [
            name("/a/shop"),
            name("/b/shop"),
            name("/a/shop", "fix"),
            name("/a/shop", "fix", THERE),
            name("/a/shop-fix"),
        ]

    twin, lookalike = Project("/b/shop").hash6, Project("/a/shop-fix").hash6
    wanted = ["shop", f"shop-{twin}", "shop-fix", "shop-fix-big-example", f"shop-fix-{lookalike}"]
    assert everyone() == everyone() == [f"{host}.aibox" for host in wanted]


@pytest.mark.parametrize("folder", ["My App", "-x", "店", "café", ".dot", "_default", "\udcff", "a" * 255])
def test_any_folder_gets_a_name_that_ssh_takes(name, folder):
    assert re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}\.aibox", name(f"/code/{folder}"))
