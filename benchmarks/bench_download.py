"""200 MB over HTTPS from a host with no secret, under each `net`. No launch is timed."""

import shutil
from contextlib import ExitStack, closing

from benchmarks.harness import Contender, Shell, compare, fresh_machine
from tests.support.internet import AUTHORITY
from tests.support.machine import RUNTIMES

CURL = "curl -sf --cacert authority.pem -o /dev/null https://public.test/megabytes/200 && echo"
SETTINGS = {
    "open": 'net = "open"\ninject_keys = false',
    "internet": "",
    "allowlist": 'net = "allowlist"\nallow_hosts = ["public.test"]',
}
TARGETS = {"internet": 1.2, "allowlist": 3}


def run():
    for runtime in RUNTIMES:
        with fresh_machine(runtime) as machine, ExitStack() as shells:
            projects = {net: machine.project(net) for net in SETTINGS}
            machine.configure(
                "\n".join(f'[projects."{projects[net].path}"]\n{SETTINGS[net]}' for net in SETTINGS)
            )
            contenders = []
            for net, project in projects.items():
                shutil.copy(AUTHORITY, project.path)
                shell = shells.enter_context(closing(Shell(project)))
                contenders.append(Contender(net, shell.work(CURL), target=TARGETS.get(net)))
            compare(f"200 MB on {runtime}", *contenders, rounds=21)
