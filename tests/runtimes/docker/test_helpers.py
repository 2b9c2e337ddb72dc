"""The helper container that jobs share."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from aibox.runtimes.docker import endpoint
from aibox.runtimes.docker.engine import Engine
from tests.support.machine import docker
from tests.support.waiting import until


@pytest.mark.rootful  # to pause a container takes cgroups
def test_jobs_share_one_offline_helper_that_heals_and_that_stop_all_removes(machine, shop):
    volume = f"{machine.namespace}-home"

    def status_at_once():
        with ThreadPoolExecutor() as threads:
            for report in threads.map(machine.json, ["status"] * 3):
                assert [item["path"] for item in report["sandboxes"]] == [str(shop.path)]
        [helper] = until(lambda: len(found := machine.containers("helper")) == 1 and found)
        return json.loads(docker("inspect", helper))[0]

    shop.aibox("create", "--net", "none")
    first = status_at_once()
    assert re.findall(r"(\w+):", docker("exec", first["Id"], "cat", "/proc/net/dev")) == ["lo"]
    assert [mount["Name"] for mount in first["Mounts"] if mount["RW"]] == [volume]
    calls = re.findall(r"engine: \w+ \S*/(\S+):", machine.aibox("ps", env={"AIBOX_DEBUG": "1"}).stderr)
    assert calls.count("exec") == 1 and calls[0] == "exec"  # its job starts before all else

    docker("pause", first["Id"])
    assert status_at_once()["Id"] == first["Id"]
    Engine(endpoint.resolve(None), machine.namespace).unpause(first["Id"])  # as whoever comes second
    docker("kill", "--signal=TERM", first["Id"])  # it ends as when idle, while new jobs arrive
    assert status_at_once()["Id"] != first["Id"]

    shop.aibox("rm", "--yes")
    machine.aibox("stop", "--all")
    until(lambda: not docker("ps", "--all", "--quiet", f"--filter=volume={volume}"), seconds=30)
    docker("volume", "rm", volume)
    assert not machine.json("status")["sandboxes"] and not machine.containers("helper")
