"""The one proxy: where it listens, and how it comes and goes."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.ports.visiting import answers_as, serve
from tests.support.machine import docker, free_port


def url_base(project, **options):
    return project.shell('printf %s "${AIBOX_URL_BASE-}"', **options)


def test_racing_first_runs_give_one_proxy_and_a_dead_one_is_replaced(machine, shop, blog):
    proxy = f"{machine.namespace}-proxy"
    docker("run", "--detach", f"--name={proxy}", "caddy:2-alpine")  # as the bash aibox leaves it
    projects = [shop, blog, machine.project("other/shop")]
    with ThreadPoolExecutor() as threads:
        bases = list(threads.map(lambda project: serve(project, "127.0.0.1:3000"), projects))

    def all_answer():
        return all(
            answers_as(one.path.name, f"3000.{base}") for one, base in zip(projects, bases, strict=True)
        )

    assert len(set(bases)) == 3 and all_answer()
    assert machine.containers("proxy") == [proxy]
    assert docker("port", proxy) == f"80/tcp -> 127.0.0.1:{machine.env['AIBOX_PROXY_PORT']}"

    docker("kill", proxy)
    said = shop.aibox("ports")
    assert "3000" in said.stdout and "http" not in said.stdout and "proxy is not running" in said.stderr
    assert url_base(shop).stdout == bases[0]
    assert all_answer()

    machine.aibox("stop", "--all")
    assert machine.containers("proxy") == []


@pytest.mark.alone
def test_a_taken_port_80_gives_8080_and_no_port_at_all_gives_a_warning(machine, shop):
    del machine.env["AIBOX_PROXY_PORT"]
    assert serve(shop, "127.0.0.1:3000") == "shop.aibox.localhost"
    assert answers_as("shop", "3000.shop.aibox.localhost")

    docker("rm", "--force", f"{machine.namespace}-proxy")
    docker(
        "run", "--detach", f"--name={machine.namespace}-web", "--publish=127.0.0.1:80:80", "caddy:2-alpine"
    )
    assert url_base(shop).stdout == "shop.aibox.localhost:8080"
    assert answers_as("shop", "3000.shop.aibox.localhost:8080")
    assert shop.json("ports")["ports"][0]["url"] == "http://3000.shop.aibox.localhost:8080"

    port = free_port()
    machine.configure(f"proxy_port = {port}")
    with socket.create_server(("127.0.0.1", port)):
        done = url_base(shop)
        assert done.stdout == "" and done.stderr.count("warning:") == 1
        assert f"port {port} is taken" in done.stderr and "proxy_port" in done.stderr
        assert answers_as("shop", "3000.shop.aibox.localhost:8080"), "the one that worked is left alone"
    assert url_base(shop).stdout == f"shop.aibox.localhost:{port}"
    assert answers_as("shop", f"3000.shop.aibox.localhost:{port}")


def test_one_project_cannot_move_the_proxy_of_all(offline):
    offline.configure('[projects."~/code/shop"]\nproxy_port = 81\n')
    assert "line 2: all projects share one proxy_port" in offline.aibox("config", code=1).stderr
