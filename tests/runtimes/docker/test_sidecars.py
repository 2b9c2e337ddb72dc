"""What features rely on in a sidecar. tests/network and tests/ports have the gateway and the proxy."""

import json
import subprocess
import sys

from tests.support.machine import docker
from tests.support.waiting import until

FIND = """
import json
from aibox.context import Context, Options
context = Context(Options(), None)
print(json.dumps(context.runtime.sidecars.find("gateway", context.sandbox).address))
"""
# As the warm path does, with nothing but the address.
LOOK = """
import json, sys
from aibox.network.gateway import parse_log
from aibox.runtimes import entry
gateway = entry.sidecar(tuple(json.loads(sys.argv[1])))
hosts = [line.host for line in parse_log(gateway.log(since=float(sys.argv[2])))]
print(json.dumps([gateway.running(), hosts]))
"""


def test_an_address_leads_to_one_run_of_a_sidecar_and_to_its_log(machine, shop):
    def python(script, *args):
        argv = [sys.executable, "-c", script, *map(str, args)]
        return subprocess.check_output(argv, cwd=shop.path, env=machine.environment(), text=True)

    def look(since=0):
        return json.loads(python(LOOK, address, since))

    machine.configure('net = "allowlist"')
    shop.shell("curl -s one.test")
    address = python(FIND)
    until(lambda: look()[1], "the first refusal")
    (gateway,) = machine.containers("gateway")
    since = docker("exec", gateway, "date", "+%s.%N")
    shop.shell("curl -s two.test")
    assert until(lambda: look(since)[1]) == ["two.test"]
    running, log = look()
    assert running and log == ["one.test", "two.test"]

    docker("restart", gateway)
    assert look() == [False, log]
    shop.aibox("stop")
    assert look() == [False, []]
