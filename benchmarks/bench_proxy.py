"""A dev URL and `ports forward`, against a port published with `docker run -p`."""

import shutil
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from benchmarks.harness import Contender, compare, fresh_machine, memory
from tests.support.machine import docker, free_port
from tests.support.waiting import until

SERVER = Path(__file__).with_name("proxy_server.js")


def fetch(port, host, path, size):
    """Work that makes one request on a new connection, as `curl` does."""
    block = bytearray(1 << 20)

    def work():
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", path, headers={"Host": host})
            reply, received = connection.getresponse(), 0
            while count := reply.readinto(block):
                received += count
        if (reply.status, received) != (200, size):
            raise ConnectionError(f"status {reply.status}, with {received} bytes")
        return True

    return work


def succeeds(work):
    with suppress(OSError):
        return work()


def run():
    with fresh_machine() as machine:
        shop, published, forwarded = machine.project("shop"), free_port(), free_port()
        shutil.copy(SERVER, shop.path)
        host = "3000." + shop.shell("printf %s $AIBOX_URL_BASE").stdout
        docker(
            *("run", "--detach", f"--name={machine.namespace}-baseline", f"--volume={shop.path}:/app"),
            *(f"--publish=127.0.0.1:{published}:3000", "node:24-bookworm", "node", f"/app/{SERVER.name}"),
        )
        proxied = int(machine.env["AIBOX_PROXY_PORT"])
        programs = [
            shop.start("run", "node", SERVER.name),
            shop.start("ports", "forward", f"{forwarded}:3000"),
        ]
        try:
            for port in (published, proxied, forwarded):
                until(lambda port=port: succeeds(fetch(port, host, "/", 2)), "the server")
            for title, path, size, target, rounds in (
                ("A small request", "/", 2, 3, 500),
                ("A 200 MB download", "/large", 200_000_000, 4, 9),
            ):
                baseline = Contender("`docker run -p`", fetch(published, host, path, size))
                contenders = [Contender("its URL", fetch(proxied, host, path, size), target=target)]
                if size > 2:  # a forwarded connection begins with an exec, and is meant to last
                    contenders.append(Contender("`ports forward`", fetch(forwarded, host, path, size)))
                compare(title, baseline, *contenders, rounds=rounds)
        finally:
            for program in programs:
                program.terminate()
                program.communicate()
        shop.aibox("stop")
        shop.run("true")
        memory("An idle sandbox, with its relay", shop.status["memory_bytes"], 20)
