"""`oci_runtime`: sandboxes under gVisor."""

import subprocess

import pytest

from aibox.core.errors import Unsupported
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Plan
from aibox.runtimes.docker import oci_runtime
from tests.conformance.test_attachments import paste_and_drop
from tests.conformance.test_background import detach, shows
from tests.ports.visiting import get
from tests.support.machine import docker
from tests.support.ssh import Ssh
from tests.support.waiting import until

FLAGS = ["--overlay2=none", "-host-uds", "all", "--network=none", "--network=host"]


@pytest.mark.parametrize(
    ("name", "about", "words"),
    [
        ("runsc", None, "no `oci_runtime` called runsc, only runc"),
        ("safe", {"path": "/usr/bin/runsc"}, "without --overlay2=none what is installed would be lost"),
        ("safe", {"runtimeType": "io.containerd.runsc.v1"}, "without --host-uds=all"),
        ("gvisor", {"runtimeArgs": FLAGS[:-1]}, "aibox: without --network=host"),
        ("gvisor", {"runtimeArgs": FLAGS}, None),
        ("kata", {"runtimeType": "io.containerd.kata.v2"}, None),
    ],
)
def test_an_engine_must_have_it_with_the_flags_that_the_promises_need(name, about, words):
    info = {"Runtimes": {"runc": {}} | ({name: about} if about else {})}
    plan = Plan(Sandbox(Project("/shop")), (), oci_runtime=name)
    if words:
        with pytest.raises(Unsupported, match=words):
            oci_runtime.require(info, plan)
    else:
        oci_runtime.require(info, plan)
        assert ("untried" in oci_runtime.caveats(info, plan)[0]) == (name == "kata")


@pytest.fixture
def gvisor():
    if "runsc" not in docker("info", "--format={{range $name, $_ := .Runtimes}}{{$name}} {{end}}").split():
        pytest.skip("the engine has no runsc, as the lab's has")


def git(project, *words):
    return subprocess.run(["git", "-C", project.path, *words], capture_output=True, text=True).stdout


@pytest.mark.slow
def test_a_new_workspace_that_cannot_start_is_not_kept(shop):
    shop.aibox("--workspace", "new", "run", "true", env={"AIBOX_OCI_RUNTIME": "kata"}, code=125)
    assert shop.json("status")["sandboxes"] == shop.json("work", "list")["workspaces"] == []


@pytest.mark.rootful
@pytest.mark.usefixtures("gvisor")
def test_aibox_works_under_gvisor_and_stops_what_it_cannot_cover(machine, shop, agents):
    assert "no `oci_runtime` called" in shop.run("true", env={"AIBOX_OCI_RUNTIME": "kata"}, code=125).stderr
    machine.configure('oci_runtime = "runsc"\nhide = [".env"]')
    git(shop, "init")
    (shop.path / ".env").write_text("secret")
    line = "(dmesg | head -1; cat .env; echo $ANTHROPIC_AUTH_TOKEN; sudo -u node id -u) >seen"
    shop.claude("--yolo", "-p", f"RUN: {line}; git remote add far /far; git config core.fsmonitor evil")
    kernel, token, uid = (shop.path / "seen").read_text().splitlines()
    assert ("gVisor" in kernel, token != "made-up", uid) == (True, True, "1000")
    assert (git(shop, "remote"), git(shop, "config", "core.fsmonitor")) == ("far\n", "")

    line = 'echo "at $AIBOX_URL_BASE"; sudo touch /opt/kept; exec python3 -m http.server 8000'
    name = detach(shop, "shell", line)
    base = shows(machine, name, r"^at (\S+)")[1]
    until(lambda: get(f"8000.{base}", "/.env") == (200, ""))
    assert "running" in shop.aibox("ps").stdout
    assert (shop.status["programs"], shop.status["urls"]) == (["python3"], [f"http://8000.{base}"])

    # As an editor saves it. The mask is gone, and no new one can be added.
    (shop.path / "new").write_text("secret")
    (shop.path / "new").rename(shop.path / ".env")
    until(lambda: docker("inspect", "--format={{.State.Running}}", shop.container) == "false")
    again = shop.shell("cat .env /opt/kept")
    assert (again.stdout, "the sandbox was stopped, since .env" in again.stderr) == ("", True)
    assert "ended" in shop.aibox("ps", "--all").stdout


@pytest.mark.slow
@pytest.mark.rootful
@pytest.mark.usefixtures("gvisor")
def test_under_gvisor_a_terminal_has_its_size_and_claude_gets_images(
    machine, shop, agents, desktop, terminal
):
    machine.configure('oci_runtime = "runsc"')
    machine.env["DISPLAY"] = desktop.display
    screen = terminal(shop, columns=100, rows=30)
    screen.type("aibox run stty size && aibox")
    screen.expect("^30 100")
    screen.expect(r"^❯")
    paste_and_drop(screen, machine, desktop)


@pytest.mark.slow
@pytest.mark.rootful
@pytest.mark.usefixtures("gvisor")
def test_under_gvisor_networks_limits_and_git_settings_hold_as_they_change(machine, shop, here):
    git(shop, "init")
    name = detach(shop, "run", "sleep", "600")
    machine.configure('oci_runtime = "runsc"')
    assert "it does not run under runsc" in shop.run("true", code=125).stderr
    assert any("Under runsc" in note for note in shop.json("plan")["notes"])
    shop.aibox("stop")

    reach = (
        f"curl -sm5 http://public.test/hello; curl -sm5 -o /dev/null http://{here}:8097/names || echo closed"
    )
    assert shop.shell(reach).stdout.split() == ["hello", "closed"]
    assert shop.aibox("--net=none", "shell", reach).stdout == "closed\n"
    shop.aibox("--net=internet", "run", "true", env={"AIBOX_MEMORY": "1g"})
    assert docker("inspect", "--format={{.HostConfig.Memory}}", shop.container) == str(2**30)

    name = detach(shop, "run", "sleep", "600")
    assert "other limits" in shop.run("true", env={"AIBOX_MEMORY": "1g"}, code=125).stderr
    git(shop, "config", "user.name", "Ann")  # which replaces the file under its shadow
    said = shop.shell("git config core.pager evil")
    assert said.stderr.count(".git/config could not be covered") == 1
    until(lambda: not git(shop, "config", "core.pager"))
    assert name in shop.aibox("ps").stdout


@pytest.mark.slow
@pytest.mark.rootful
@pytest.mark.usefixtures("gvisor")
def test_under_gvisor_ssh_works_and_the_allowlist_holds(machine, shop):
    machine.configure('oci_runtime = "runsc"\nnet = "allowlist"\nallow_hosts = ["public.test"]')
    line = (
        "dmesg | grep -c gVisor; curl -sf public.test/hello; curl -sf other.public.test/hello || echo refused"
    )
    line += "; sudo curl -sfm5 --noproxy '*' 203.0.113.7/hello || echo closed"
    assert shop.shell(line).stdout.split() == ["1", "hello", "refused", "closed"]

    machine.aibox("setup", "ssh")
    shop.aibox("stop")
    ssh = Ssh(machine)
    assert ssh("shop.aibox", line).stdout.split() == ["1", "hello", "refused", "closed"]
    assert ssh("-tt", "shop.aibox", "tty; exit 3", code=3).stdout.startswith("/dev/pts/")
    (machine.home / "sent").write_text("there")
    ssh.call("scp", "sent", f"shop.aibox:{shop.path}")
    assert (shop.path / "sent").read_text() == "there"
