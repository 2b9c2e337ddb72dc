"""One container for each project: what it has, and when it is made anew."""

import json
import os
import signal
import subprocess

import pytest

from aibox.runtimes.docker import activity, endpoint
from aibox.runtimes.docker.engine import Engine
from tests.support.machine import docker
from tests.support.waiting import until


def inspect(project):
    return json.loads(docker("inspect", project.container))[0]


def change_image(machine, text):
    machine.config_file.parent.mkdir(parents=True, exist_ok=True)
    machine.config_file.with_name("Dockerfile.extra").write_text(text)


def keep_busy(project):
    process = project.start("shell", "echo ready; exec sleep 600")
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.both_users
def test_a_sandbox_has_its_tools_and_no_more_power_than_it_needs(machine, shop, terminal):
    tools = "hostname; sudo id -u; whoami; hash git rg fzf jq cc && df -B1G --output=size /dev/shm | tail -1"
    assert shop.shell(tools).stdout.split() == ["shop", "0", "aibox", "2"]
    german = shop.shell("date -d 2024-03-01 +%B", env={"LANG": "de_DE.UTF-8"})
    assert (german.stdout, german.stderr) == ("März\n", "")
    assert (
        shop.shell("npm prefix -g; bash -lc 'which claude'").stdout
        == "/home/aibox/.local\n/.aibox/bin/claude\n"
    )

    assert "Location: /home/aibox/.local/" in shop.shell("pip install -q cowsay && pip show cowsay").stdout

    process = shop.start(
        "-e", "MINE=hush-1", "shell", "echo ready; read", env={"ANTHROPIC_API_KEY": "hush-2"}
    )
    assert process.stdout.readline() == "ready\n"
    details = inspect(shop)
    assert "hush-" not in json.dumps(details)
    assert "hush-2" not in subprocess.check_output(["ps", "-eo", "args"], text=True)
    assert not subprocess.run(["grep", "-rl", "hush-", machine.home], capture_output=True).stdout
    process.communicate("\n")
    host = details["HostConfig"]
    assert (host["Privileged"], host["Init"], host["CapDrop"]) == (False, False, ["NET_RAW"])
    assert not host["PortBindings"]

    screen = terminal(shop)
    screen.type("aibox shell")
    screen.expect("^aibox shop [%#]")


@pytest.mark.rootful
def test_limits_and_the_network_change_in_place(machine, shop):
    interfaces = "ls /sys/class/net | grep -c eth"
    assert shop.shell(interfaces).stdout == "1\n"
    first = inspect(shop)["Id"]
    host = inspect(shop)["HostConfig"]
    assert (host["Memory"], host["PidsLimit"]) == (int(docker("info", "-f", "{{.MemTotal}}")) * 3 // 4, 8192)
    machine.configure('memory = "512m"\ncpus = 1.5\npids = 64')
    assert shop.aibox("--net", "none", "shell", interfaces, code=1).stdout == "0\n"
    host = inspect(shop)["HostConfig"]
    assert (host["Memory"], host["CpuQuota"] / host["CpuPeriod"]) == (512 * 2**20, 1.5)
    reopened = shop.aibox("--net", "open", "run", "python3", "-c", "b'x' * 700_000_000", code=137)
    assert "was none, and is now open" in reopened.stderr
    assert "run out of memory" in reopened.stderr

    assert "fork" in shop.run("sh", "-c", "for _ in $(seq 99); do sleep 99 >&- 2>&- & done", code=2).stderr
    assert "sleep x" in shop.aibox("status").stdout

    machine.configure("")
    shop.aibox("stop")
    assert "memory" not in shop.shell("kill -9 $$", code=137).stderr
    assert shop.shell(f"python3 -c \"b'x' * 700_000_000\" && {interfaces}").stdout == "1\n"
    assert inspect(shop)["Id"] == first


def test_a_live_program_is_never_pulled_from_under(machine, shop):
    machine.env["AIBOX_INJECT_KEYS"] = "false"  # so that the logins are mounts
    busy = keep_busy(shop)
    first = inspect(shop)["Id"]
    change_image(machine, "ENV IMAGE=changed\n")
    joined = shop.shell("echo $IMAGE")
    assert joined.stdout == "\n"
    assert "old set-up" in joined.stderr and "sleep" in joined.stderr
    engine = Engine(endpoint.resolve(None), machine.namespace)
    inside = [row[5] for row in activity.processes_from_inside(engine, first)]
    assert "aibox-start" in inside[0] and "sleep 600" in inside

    assert "sleep" in shop.aibox("--net", "none", "run", "true", code=125).stderr
    machine.configure("logins = []")
    refused = shop.run("touch", "ran", code=125).stderr
    assert "sleep" in refused and "logins/claude" in refused
    assert not (shop.path / "ran").exists()
    assert busy.poll() is None

    busy.terminate()
    busy.communicate()
    assert shop.shell("echo $IMAGE").stdout == "changed\n"
    assert inspect(shop)["Id"] != first


def test_what_was_installed_outlives_a_new_container(machine, shop):
    (shop.path / "tool").mkdir()
    (shop.path / "tool/package.json").write_text('{"name": "tool", "version": "1.0.0", "bin": "tool.sh"}')
    (shop.path / "tool/tool.sh").write_text("#!/bin/sh\necho from npm\n")
    shop.shell("sudo apt-get install -y hello && npm install -g --install-links ./tool")
    shop.shell("echo mine | sudo tee /usr/local/bin/mine; echo '# edited' | sudo tee -a /etc/nanorc")

    change_image(machine, "RUN echo broken-on-purpose && false\n")
    failed = shop.run("true", code=125).stderr
    assert "broken-on-purpose" in failed and "Dockerfile.extra" in failed
    assert docker("exec", shop.container, "cat", "/usr/local/bin/mine") == "mine"

    change_image(machine, "ENV IMAGE=changed\r\n")
    done = shop.shell("echo $IMAGE; hello; tool; tar tf ~/aibox-saved/*.tar.gz | sort")
    assert done.stdout == "changed\nHello, world!\nfrom npm\netc/nanorc\nusr/local/bin/mine\n"
    assert "Saved 2 files" in done.stderr

    shop.aibox("rm", "--yes")
    assert shop.run("hello").stdout == "Hello, world!\n"


def test_a_first_run_that_is_killed_at_any_step_is_healed_by_the_next(machine):
    machine.project("first").run("true")
    # The engine's events mark the steps: the helper, the network, the container, its start.
    for count, event in enumerate(("container create", "container die", "network create", "container start")):
        project = machine.project(f"killed-{count}")
        watch = ["docker", "events", "--since=0s", "--format={{.Type}} {{.Action}} {{.Actor.Attributes}}"]
        with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as events:
            run = project.start("run", "sleep", "600", start_new_session=True)
            mark = project.container if event == "container start" else machine.namespace
            next(line for line in events.stdout if line.startswith(event) and mark in line)
            os.killpg(run.pid, signal.SIGKILL)
            run.communicate()
            events.kill()
        assert project.run("echo", "healed").stdout == "healed\n"
    assert len(machine.containers()) == 5
    until(
        lambda: not any(item["programs"] for item in machine.json("status")["sandboxes"]), "programs to end"
    )


@pytest.mark.slow
def test_a_sandbox_that_cannot_start_shows_its_log(machine, shop):
    machine.give_agents(["claude"])
    pause = shop.path / "pause"
    fault = f"echo the entrypoint is broken; sleep $(cat {pause}); exit 1"
    # Without the user's line in /etc/passwd, the entrypoint writes a new file and runs `mv`.
    line = "sed -i 1d /etc/passwd; cat >/usr/local/bin/mv; chmod +x /usr/local/bin/mv"
    shop.run("sudo", "sh", "-c", line, input=f"#!/bin/sh\n{fault}\n")
    shop.aibox("stop")
    # The engine's answer differs as the end comes before, during or after the program's start.
    for seconds in ("0.5", "0.1", "0.03", "0"):
        pause.write_text(seconds)
        assert "the entrypoint is broken" in shop.run("true", code=125).stderr
    assert "the entrypoint is broken" in shop.claude("-p", "hi", code=125).stderr
    shop.aibox("rm", "--yes")
    shop.aibox("create")
    assert shop.status["state"] == "running"


def test_a_run_that_races_a_stop_either_runs_or_says_that_it_did_not(shop):
    shop.run("true")
    for count in range(6):
        runs = [shop.start("shell", f"echo {count}-{one} | tee -a ran") for one in range(4)]
        docker("stop", "--time=0", shop.container)
        for one, run in enumerate(runs):
            said, complaint = run.communicate()
            assert said in ("", f"{count}-{one}\n") and run.returncode in (0, 125, 137, 143), complaint
            if run.returncode == 125:
                assert "Nothing was run" in complaint
                assert (
                    not (shop.path / "ran").exists()
                    or f"{count}-{one}" not in (shop.path / "ran").read_text()
                )


def test_the_users_settings_for_their_own_images_do_not_reach_aiboxs(machine, shop):
    change_image(machine, f"RUN echo {machine.namespace} >/built\n")
    theirs = {
        "DOCKER_DEFAULT_PLATFORM": "linux/s390x",
        "BUILDX_BUILDER": "elsewhere",
        "DOCKER_API_VERSION": "1.41",
    }
    assert shop.run("cat", "/built", env=theirs).stdout == f"{machine.namespace}\n"


def test_a_dropped_mask_is_renewed_or_else_nothing_runs(machine, shop):
    def drop_mask(path):
        """The very same file comes back."""
        os.link(path, machine.root / "aside")
        path.unlink()
        (machine.root / "aside").rename(path)

    watched, unwatched = shop.path / "a key", machine.home / ".m2/settings.xml"
    unwatched.parent.mkdir()
    for path in (watched, unwatched):
        path.write_text("secret")
    machine.configure('hide = ["a key"]\nmounts = ["~/.m2"]')
    assert shop.run("cat", watched, unwatched).stdout == ""
    drop_mask(watched)
    assert shop.run("cat", watched).stdout == ""
    drop_mask(unwatched)
    assert "dropped the mount" in shop.run("cat", unwatched, code=125).stderr


def test_an_install_with_no_network_says_so(shop):
    failed = shop.claude("-p", "hi", env={"npm_config_registry": "http://127.0.0.1:9"}, code=125).stderr
    assert "cannot install Claude Code" in failed and "ECONNREFUSED" in failed


@pytest.mark.rootful  # `docker top` takes cgroups
def test_an_idle_sandbox_is_known_by_its_count_of_tasks(shop):
    """Otherwise each `status` and each run's end has the engine run `ps`."""
    shop.shell("curl -s http://public.test/hello || true")
    tasks = "top", shop.container, "-eLo", "pid"
    until(lambda: len(docker(*tasks).split()) - 1 == activity._IDLE_TASKS, lambda: docker(*tasks))
