"""`--kit docker` on a real engine."""

import json
import os
import shutil
import subprocess

import pytest

from tests.ports.visiting import get
from tests.support import registry
from tests.support.internet import AUTHORITY
from tests.support.machine import docker
from tests.support.waiting import until

pytestmark = pytest.mark.rootful

WEB = """
services:
  web:
    build: .
    init: true
    command: httpd -f -p 80 -h /site
    ports: ["8080:80"]
    volumes: [".:/site"]
"""
DATABASE = """
services:
  db:
    image: {registry}/postgres
    ports: ["5432:5432"]
    volumes: ["{data}:/var/lib/postgresql/data"]
    healthcheck: {{test: pg_isready -h localhost, interval: 1s, retries: 100}}
  client:
    image: {registry}/postgres
    entrypoint: psql -qAt -h db -U postgres -c
    profiles: [tools]
volumes:
  data:
"""
TESTCONTAINERS = """
import sys

import pg8000.native
from testcontainers.core.container import DockerContainer
from testcontainers.core.waiting_utils import wait_for_logs

with DockerContainer(sys.argv[1]).with_exposed_ports(5432) as database:
    wait_for_logs(database, "ready to accept connections")
    place = {"host": database.get_container_host_ip(), "port": int(database.get_exposed_port(5432))}
    print(pg8000.native.Connection("postgres", **place).run("select 6 * 7"))
"""
RUN = 'docker run --rm -v "$PWD:/w" -w /w'
BUSYBOX = "stand-in/busybox"


def load(project, *options):
    project.aibox(*options, "run", "docker", "load", input=registry.saved("busybox"), text=False)


def processes(project):
    return docker("top", f"{project.container}.nested", "-o", "pid,comm").split()[3::2]


def git(project, *args):
    return subprocess.run(["git", *args], cwd=project.path, capture_output=True, text=True, check=True).stdout


@pytest.mark.both_users
def test_a_compose_project_runs_after_init_and_its_files_stay_the_users(machine, shop):
    (shop.path / "compose.yaml").write_text(WEB)
    (shop.path / "Dockerfile").write_text(f"FROM {BUSYBOX}\nRUN echo built >/built\n")
    (shop.path / "hello").write_text("hello\n")
    (shop.path / ".env.local").write_text("secret\n")
    git(shop, "init")
    machine.configure('hide = [".env.local"]')
    shop.aibox("init", "--yes")
    shop.aibox("create")
    assert sorted(processes(shop)) == ["docker-init", "perl"], "no engine runs before its first use"
    for name in (shop.container, f"{shop.container}.nested"):
        settings = json.loads(docker("inspect", "--format={{json .HostConfig}}", name))
        assert not (settings["Privileged"] or settings["CapAdd"] or settings["PidMode"])
    shop.shell("sudo unshare --user true", code=1)

    load(shop)
    up = "docker compose up --detach >&2 && curl -s --retry 9 --retry-all-errors localhost:8080/hello"
    assert shop.shell(up).stdout == "hello\n"
    shop.aibox("create")  # a cold launch leaves the engine alone
    status = shop.status
    assert get(f"8080.{status['url_base']}", "/hello") == (200, "hello\n")
    assert status["programs"] == ["httpd (container)"] and status["docker_bytes"] > 10**6

    line = "cat .env.local; echo x >>.git/config; touch by-root; mkdir -m 700 db; touch db/a; chown -R 999 db"
    inside = shop.shell(f"docker compose down >&2 && {RUN} {BUSYBOX} sh -c '{line}'")
    assert not inside.stdout and ".git/config: Read-only" in inside.stderr
    assert (shop.path / "by-root").stat().st_uid == os.getuid()
    assert shop.shell(f"{RUN} --user 999 {BUSYBOX} stat -c %u db/a").stdout == "999\n"
    shop.aibox("undo", "--yes")
    assert not (shop.path / "db").exists()

    shop.aibox("stop")
    assert not machine.containers("nested")


def test_without_the_kit_docker_says_how_to_get_it(shop):
    assert "--kit docker" in shop.run("docker", "ps", code=127).stderr


@pytest.mark.slow
@pytest.mark.both_users
def test_two_workspaces_run_a_database_each_and_testcontainers_works(machine, shop, start):
    hub = start(registry.Registry()).host
    machine.configure(
        f'kits = ["docker"]\nca_certs = ["{shutil.copy(AUTHORITY, machine.config_file.parent)}"]'
    )
    (shop.path / "compose.yaml").write_text(DATABASE.format(registry=hub, data="data"))
    (shop.path / "check.py").write_text(TESTCONTAINERS)

    def sql(name, text):
        line = f'docker compose up --wait --quiet-pull >&2 && docker compose run --rm client "{text}"'
        return shop.aibox("--workspace", name, "shell", line).stdout

    for name in ("one", "two"):
        sql(name, f"create table notes as select '{name}' as text")
    assert [sql(name, "table notes") for name in ("one", "two")] == ["one\n", "two\n"]

    line = f"RYUK_CONTAINER_IMAGE={hub}/ryuk python check.py {hub}/postgres"
    shop.aibox("--workspace", "one", "run", "pip", "install", "testcontainers", "pg8000")
    assert shop.aibox("--workspace", "one", "shell", line).stdout == "[[42]]\n"

    # Volumes are in a backup, taken while the databases run. Images are not.
    shop.aibox("backup", machine.root / "backups")
    shop.aibox("rm", "--purge", "--yes")
    assert not machine.containers("nested") and not machine.in_store("find . -name docker")
    machine.aibox("restore", "--yes", *(machine.root / "backups").glob("*.zst"))
    assert not shop.aibox("--workspace", "two", "run", "docker", "images", "--quiet").stdout
    assert sql("two", "table notes") == "two\n"

    shop.aibox("--workspace", "two", "rm", "--yes")
    assert shop.aibox("--workspace", "two", "run", "docker", "images", "--quiet").stdout
    assert sql("two", "table notes") == "two\n"


@pytest.mark.slow
@pytest.mark.both_users
def test_a_databases_folder_in_the_project_can_be_deleted_after_a_stop_or_a_crash(machine, shop, start):
    hub = start(registry.Registry()).host
    machine.configure(
        f'kits = ["docker"]\nca_certs = ["{shutil.copy(AUTHORITY, machine.config_file.parent)}"]'
    )
    (shop.path / "compose.yaml").write_text(DATABASE.format(registry=hub, data="./data"))
    up = "docker compose up --wait --quiet-pull >&2 && docker compose run --rm client"
    shop.shell(f"{up} 'create table notes as select 1'")
    assert "aibox stop" in shop.aibox("undo", "--yes", code=1).stderr
    shop.aibox("stop")
    shop.aibox("undo", "--yes")
    assert not (shop.path / "data").exists()

    shop.shell(f"{up} 'create table notes as select 1'")
    shop.aibox("stop")
    assert os.access(shop.path / "data/base", os.W_OK)

    assert shop.shell(f"{up} 'table notes'").stdout == "1\n"
    docker("kill", f"{shop.container}.nested", shop.container)
    shop.run("docker", "ps")
    shutil.rmtree(shop.path / "data")


@pytest.mark.slow
@pytest.mark.both_users
def test_what_the_user_replaces_stays_covered_in_containers(machine, shop):
    def save(name, text):
        (shop.path / "new").write_text(text)
        (shop.path / "new").replace(shop.path / name)

    def started():
        return shop.shell("docker inspect --format '{{.State.Running}} {{.State.StartedAt}}' idle").stdout

    git(shop, "init")
    save(".env", "old\n")
    save(".envrc", "# mine\n")
    machine.configure('kits = ["docker"]\nhide = [".env*", "!.envrc"]')
    load(shop)
    shop.shell(f'docker run -d --name idle -v "$PWD:/w" -w /w {BUSYBOX} sleep 1000')
    first = started()
    git(shop, "config", "user.name", "Someone")
    assert started() == first, "the user's git restarts nothing"

    save(".env", "new\n")
    save(".env.test", "new\n")
    until(lambda: (now := started()) != first and now.startswith("true"))
    assert not shop.shell(f"docker exec idle cat .env .env.test; {RUN} {BUSYBOX} cat .env .env.test").stdout

    # With no program left in the sandbox, a container writes what the host would run.
    line = "until [ -e go ]; do sleep 0.1; done; echo more >>.envrc; echo {} >.mcp.json; touch done"
    shop.shell(f"docker exec -d idle sh -c '{line}'")
    (shop.path / "go").touch()
    until(lambda: (shop.path / "done").exists() and not (shop.path / ".mcp.json").exists())
    assert (shop.path / ".envrc").read_text() == "# mine\n"

    # A container could have replaced it too.
    save(".envrc", "# whose?\n")
    until(lambda: shop.status["host_runs_changed"] and (shop.path / ".envrc").read_text() == "# mine\n")


@pytest.mark.slow
@pytest.mark.both_users
def test_what_a_container_could_have_moved_stays_hidden_or_is_put_back(machine, shop):
    (shop.path / "legal").mkdir()
    for name in (".env", ".env.local", "rules.txt"):
        (shop.path / name).write_text("mine\n")
    rules = shop.path / "rules.txt"
    machine.configure('kits = ["docker"]\nhide = [".env*"]\nread_only = ["rules.txt", "legal"]')
    load(shop)
    shop.shell(f'docker run -d --init -v "$PWD:/w" {BUSYBOX} sleep 1000')

    (shop.path / ".env").rename(shop.path / "notes")
    (shop.path / "new").write_text("whose?\n")
    (shop.path / "new").replace(rules)
    until(lambda: rules.read_text() == "mine\n")
    assert ".env is now notes" in shop.shell("! echo more >>rules.txt").stderr
    assert "+whose?" in shop.aibox("review", "--accept", "--yes").stdout

    machine.end_watcher()
    (shop.path / ".env.local").rename(shop.path / "more")
    shop.aibox("stop")
    line = f"cat notes more; {RUN} {BUSYBOX} cat notes more rules.txt"
    assert shop.shell(line).stdout == "whose?\n"
    assert not shop.aibox("--workspace", "two", "shell", "cat notes more", code=1).stdout

    shop.shell(f"docker run -d --init {BUSYBOX} sleep 1000")
    (shop.path / "legal").rename(shop.path / "old")
    until(lambda: docker("inspect", "--format={{.State.Paused}}", shop.container) == "true")
    assert "legal is read_only" in shop.aibox("stop").stderr


@pytest.mark.slow
@pytest.mark.both_users
def test_a_container_with_the_users_own_uid_can_write_the_project(machine, shop):
    (shop.path / ".env").write_text("secret\n")
    machine.configure('kits = ["docker"]\nhide = [".env"]')
    load(shop)
    shop.shell(f"{RUN} -d --name app --user $(id -u) {BUSYBOX} sh -c 'touch first; exec sleep 1000'")
    assert not shop.shell("docker exec app sh -c 'mkdir made && touch made/a && cat .env'").stdout
    shop.shell("docker exec --user 4321 app touch other", code=1)
    assert "no privileged container" in shop.shell(f"{RUN} --privileged {BUSYBOX} true", code=None).stderr
    shop.aibox("stop")
    assert {(shop.path / name).stat().st_uid for name in ("first", "made/a")} == {os.getuid()}


@pytest.mark.slow
def test_the_network_policy_and_the_limits_hold_for_containers(machine, shop, start, here):
    hub = start(registry.Registry()).host
    authority = shutil.copy(AUTHORITY, machine.config_file.parent)
    machine.configure(f'kits = ["docker"]\nca_certs = ["{authority}"]\nmemory = "800m"\npids = 800\ncpus = 2')
    run = f"docker run --rm {hub}/busybox"

    def fetched(url, *options):
        return shop.aibox(*options, "shell", f"{run} timeout 20 wget -qO- {url}", code=None).stdout

    assert fetched("http://public.test/hello") == "hello\n"
    assert not fetched(f"http://{here}:8098/last")
    limits = "--format={{.HostConfig.Memory}} {{.HostConfig.PidsLimit}} {{.HostConfig.CpuQuota}}"
    for name in (shop.container, f"{shop.container}.nested"):
        assert docker("inspect", limits, name) == f"{400 << 20} 400 100000", "together they keep to them"
    shop.shell(f"{run} dd if=/dev/zero of=/dev/null bs=600M count=1", code=137)

    assert not fetched("http://public.test/hello", "--net", "allowlist")
    assert f"aibox net allow {hub}" in shop.shell(f"docker pull {hub}/ryuk", code=1).stderr
    shop.aibox("net", "allow", hub, "public.test")
    shop.shell(f"docker pull {hub}/ryuk")
    step = f"FROM {hub}/busybox\nRUN wget -O- http://public.test/hello && ! wget http://other.public.test"
    shop.run("docker", "build", "-", input=step)

    assert not fetched("http://public.test/hello", "--net", "none")
    assert shop.shell(f"{run} echo offline").stdout == "offline\n"
