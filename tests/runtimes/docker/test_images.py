from concurrent.futures import ThreadPoolExecutor

from aibox.config.folders import Folders
from aibox.core.ui import Silent
from aibox.runtimes.docker import endpoint, images
from aibox.runtimes.docker.engine import Engine
from tests.support.machine import docker


def test_an_image_without_the_current_git_is_named(machine):
    ui, warnings = Silent(), []
    ui.warn = warnings.append
    built = images.Images(Engine(endpoint.resolve(None), machine.namespace), Folders.find(), ui)
    built.check_git(built.ensure(base := images.base(24)))
    assert not warnings
    built.check_git(base.pulls)
    assert "the current git did not compile" in warnings[0]


def test_sizes_are_counted_while_other_containers_come_and_go(shop):
    """containerd's image store then fails the count."""
    shop.aibox("create")
    with ThreadPoolExecutor(2) as threads:
        others = [
            threads.submit(docker, "run", "--rm", "--net=none", "caddy:2-alpine", "true") for _ in range(8)
        ]
        while not all(other.done() for other in others):
            assert shop.status["disk_bytes"] > 0
    assert [other.result() for other in others] == [""] * 8
