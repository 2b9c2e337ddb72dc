"""A whole SSH connection to a sandbox, against `docker exec CONTAINER true`."""

from benchmarks.harness import Contender, command, compare, fresh_machine
from tests.support.ssh import Ssh


def run():
    with fresh_machine() as machine:
        shop = machine.project("shop")
        machine.aibox("setup", "ssh")
        shop.aibox("create")
        connect = command(shop, *Ssh(machine).argv("ssh", "shop.aibox", "true"))
        compare(
            "Over SSH",
            Contender(
                "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
            ),
            Contender("`ssh NAME.aibox true`", connect, target=4),
            rounds=30,
        )
