"""What a cluster adds to the promises of tests/conformance, on the lab's."""

import os
import re
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from aibox.core import processes
from tests.conformance.test_background import detach, shows
from tests.network.outside import Site
from tests.support import cluster
from tests.support.internet import Names
from tests.support.machine import docker
from tests.support.ssh import Ssh
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("runtime", ["kubernetes"])]


@pytest.fixture(autouse=True)
def _in_a_workspace(machine):
    machine.give_toolbox().use_workspace("main")


def answers(project, *targets, net="internet"):
    line = "".join(f"sudo curl -sf --noproxy '*' -m 3 -o /dev/null {it} && echo {it}; " for it in targets)
    return project.aibox("--net", net, "shell", f"{line}true").stdout.split()


@pytest.mark.both_users
def test_net_holds_though_the_cluster_ignores_network_policies(machine, shop, blog, here, start, files):
    name, private = f"{uuid.uuid4().hex}.test", f"{here}:{start(Site(here, files)).port}"
    Names({name: "203.0.113.7"})
    machine.configure(f'allow_hosts = ["{name}:{private.partition(":")[2]}"]')
    detach(blog, "run", "python3", "-m", "http.server", "8000")
    until(lambda: answers(blog, "localhost:8000"))
    [neighbour] = (f"{pod['status']['podIP']}:8000" for pod in machine.cluster.pods().values())
    targets = "public.test/hello", f"{private}/hello", neighbour

    assert answers(shop, *targets, net="open") == [*targets[:2]]
    assert answers(shop, *targets) == [targets[0]]
    gateway = machine.cluster.kubectl("get", "services", "--output=jsonpath={.items[0].spec.clusterIP}")
    said = shop.shell(f"for it in {gateway}:7300 {private}; do curl -s $it; done", code=7).stderr
    assert private in said and gateway not in said
    # The firewall's container shares this file, and a launch has it look a new name up.
    shop.shell(f"echo {here} other.{name} | sudo tee -a /etc/hosts")
    shop.aibox("net", "allow", f"other.{name}:{private.partition(':')[2]}")
    assert answers(shop, *targets) == [targets[0]]
    shop.shell("sudo nft flush ruleset", code=1)
    assert shop.shell("env | grep KUBERNETES; ls /run/secrets /var/run/secrets", code=2).stdout == ""

    shop.aibox("net", "allow", "public.test")
    assert answers(shop, *targets, net="allowlist") == []
    assert (
        shop.shell("curl -sf public.test/hello; curl -sf other.public.test/hello", code=22).stdout
        == "hello\n"
    )
    assert answers(shop, *targets, net="none") == []
    shop.shell("curl -sf -x 127.77.0.1:3128 public.test/hello || getent hosts public.test", code=2)


def test_a_pod_that_cannot_be_as_planned_says_why_and_runs_nothing(machine, shop):
    def refusal(setting):
        machine.configure(setting)
        said = shop.run("true", code=125).stderr
        until(lambda: not machine.cluster.pods())
        assert machine.json("status")["sandboxes"] == shop.json("work", "list")["workspaces"] == []
        return said

    assert "Insufficient memory" in refusal('memory = "900g"')
    assert 'RuntimeClass "absent" not found' in refusal('oci_runtime = "absent"')
    for name, handler in ((f"{machine.namespace}-plain", "runc"), (f"{machine.namespace}-kata", "kata")):
        machine.cluster.apply(cluster.manifest("RuntimeClass", name, "node.k8s.io/v1", handler=handler))
    assert 'no runtime for "kata"' in refusal(f'oci_runtime = "{machine.namespace}-kata"')

    machine.configure(f'oci_runtime = "{machine.namespace}-plain"\nmemory = "300m"\ncpus = 0.5')
    shop.run("true")
    [pod] = machine.cluster.pods().values()
    assert pod["spec"]["runtimeClassName"] == f"{machine.namespace}-plain"
    assert pod["spec"]["containers"][1]["resources"]["requests"] == {"cpu": "500m", "memory": "314572800"}
    program = shop.aibox("--detach", "run", "sleep", "600").stdout.strip()
    assert program in shop.shell("find ~/.aibox -name '*.lease'").stdout


def test_a_wrong_node_version_leaves_the_gateway_to_the_other_workspaces(machine, shop, blog):
    blog.aibox("create")
    gateway = [*machine.cluster.pods("service")]
    machine.cluster.kubectl("delete", "pod", *machine.cluster.pods("helper"))
    machine.configure("node_version = 99")
    assert "cannot pull the image node:99-bookworm" in shop.run("true", code=125).stderr
    assert [*machine.cluster.pods("service")] == gateway
    assert [item["state"] for item in machine.json("status")["sandboxes"]] == ["running"]


def test_an_interrupted_start_leaves_no_pod_that_waits_for_room(machine, shop):
    machine.configure('memory = "900g"')
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        waiting = shop.start("run", "true")
        until(machine.cluster.pods)
        if number == signal.SIGINT:
            said = machine.aibox("status").stdout
            assert re.search(r"shop-main +waiting .*shop-main waits for a node: .*Insufficient", said, re.S)
        waiting.send_signal(number)
        assert waiting.wait(60) == 128 + number
        until(lambda: not machine.cluster.pods())
        assert machine.json("status")["sandboxes"] == []


def test_a_stopped_job_can_be_killed(shop, terminal):
    shop.run("true")
    screen = terminal(shop)
    screen.type("aibox run cat & wait; sleep 1; kill %%; while kill -0 $!; do sleep 0.1; done; echo gone")
    screen.expect("^gone")


def test_memory_is_limited_and_a_program_that_is_killed_for_it_is_told_so(machine, shop):
    limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; kill -9 $$"
    killed = shop.shell(limit, code=137)
    assert int(killed.stdout) == 8 << 30 and "warning" not in killed.stderr
    machine.configure('memory = "200m"')
    assert "run out of memory" in shop.run("python3", "-c", "b'x' * (400 << 20)", code=137).stderr
    machine.configure('memory = "900g"')
    shop.run("true", code=125)
    assert shop.status["state"] == "stopped"  # only a new workspace goes with a failed start


def test_without_the_runtime_commands_say_where_the_workspace_is(machine, shop):
    def on_docker(*args, code=0):
        return shop.aibox(*args, env={"AIBOX_RUNTIME": "docker"}, code=code).stderr

    hint, name = "aibox --runtime kubernetes --context lab", detach(shop, "run", "sleep", "600")
    for args in (["work", "apply", "main"], ["peek", "main"], ["peek", name], ["stop", "main"]):
        assert hint in on_docker(*args, code=1)
    for args in (["status"], ["ps"], ["work", "list"], ["stop"], ["rm"]):
        assert hint in on_docker(*args)
    assert hint not in shop.aibox("status").stderr
    shop.aibox("work", "drop", "main", "--yes")
    assert hint not in on_docker("status")


def test_the_ssh_agent_is_refused_by_name_and_never_advised(machine, shop):
    said = shop.aibox("--share", "ssh", "run", "true", code=125).stderr
    assert "cannot share your SSH agent" in said and "ssh-agent" not in said
    (machine.home / ".gitconfig").write_text("[commit]\ngpgsign = true\n[gpg]\nformat = ssh\n")
    assert "unsigned. Your SSH agent stays outside." in shop.aibox("plan").stdout


def test_under_a_quota_that_counts_limits_only_cpus_is_asked_for(machine, shop):
    kubectl = machine.cluster.kubectl
    kubectl("create", "quota", "team", "--hard=limits.memory=16Gi,limits.cpu=6,requests.memory=4Gi")
    kubectl("wait", "quota/team", "--for=jsonpath={.status.used}")
    assert "aibox config set cpus" in shop.run("true", code=125).stderr
    machine.configure('cpus = 0.3\nnet = "allowlist"\nallow_hosts = ["public.test"]')
    assert shop.shell("curl -sf public.test/hello | tee note").stdout == "hello\n"
    shop.aibox("work", "apply", "main")
    assert (shop.path / "note").read_text() == "hello\n"


def test_a_namespace_that_takes_no_such_pod_is_told_the_way_out(machine, shop):
    def refusal(words):
        assert words in shop.run("true", code=125).stderr

    shop.aibox("--workspace", "other", "create")
    kubectl = machine.cluster.kubectl
    kubectl("create", "quota", "small", "--hard=requests.cpu=1m")
    kubectl("wait", "quota/small", "--for=jsonpath={.status.used}")
    refusal("a larger quota")
    kubectl("delete", "quota", "small")
    small = {"limits": [{"type": "Container", "max": {"memory": "2Gi"}}]}
    machine.cluster.apply(cluster.manifest("LimitRange", "small", spec=small))
    refusal("Set `memory` and `cpus`")
    kubectl("delete", "limitrange", "small")
    kubectl("label", "namespace", machine.namespace, "pod-security.kubernetes.io/enforce=restricted")
    refusal("`baseline`")


def test_a_claim_that_gets_no_volume_takes_a_class_or_says_how_to_replace_it(machine, shop):
    def refusal():
        return shop.run("true", code=125, env={"AIBOX_NAMESPACE": "bare"}).stderr

    assert "aibox config set storage_class" in (said := refusal()) and "delete" not in said
    # As a cloud's default does, it makes no volume before a pod has its node, and then none to share.
    late = {"provisioner": "absent.test/disks", "volumeBindingMode": "WaitForFirstConsumer"}
    machine.cluster.apply(cluster.manifest("StorageClass", machine.namespace, "storage.k8s.io/v1", **late))
    machine.configure(f'storage_class = "{machine.namespace}"')
    said = refusal()
    assert "absent.test/disks" in said and f"--namespace {machine.namespace} delete pvc bare-home" in said


def test_a_built_image_comes_from_the_registry(machine, shop):
    machine.configure(f'packages = ["ed"]\nregistry = "{cluster.REGISTRY}"')
    assert shop.shell("ed --version; sudo id -u").stdout.startswith("GNU ed")
    # This machine pushes to its own loopback under either name, and the nodes know only the first.
    machine.configure(f'packages = ["ed"]\nregistry = "{cluster.REGISTRY.replace("localhost", "127.0.0.1")}"')
    assert "cannot pull the image 127.0.0.1:5000/aibox:" in shop.run("true", code=125).stderr


def test_another_image_runs_with_a_kit_and_its_service(machine, shop):
    (kit := machine.config_file.parent / "kits/clock").mkdir(parents=True)
    (kit / "setup.sh").write_text("#!/bin/sh\necho built >/built\n")
    (kit / "kit.toml").write_text(
        'setup = "setup.sh"\nenv = { WORD = "set" }\n[services.clock]\n'
        'command = "echo served >/tmp/served; exec sleep 600"\nready = "test -s /tmp/served"'
    )
    machine.configure(f'image = "caddy:2-alpine"\nkits = ["clock"]\nregistry = "{cluster.REGISTRY}"')
    line = "cat /built /tmp/served; echo $WORD; caddy version >/dev/null && git init -q && sudo id -u"
    assert shop.shell(f"{line}; curl -sf public.test/hello").stdout == "built\nserved\nset\n0\nhello\n"
    until(lambda: shop.status["programs"] == [], "the pod's next report")


def test_a_kit_is_built_with_private_networks_closed(machine, shop, here, start, files):
    private = start(Site(here, files))
    (kit := machine.config_file.parent / "kits/fetch").mkdir(parents=True)
    (kit / "kit.toml").write_text('setup = "setup.sh"\n')
    fetch = f"curl -sf -m 30 public.test/hello {here}:{private.port}/hello >/fetched # {machine.namespace}"
    (kit / "setup.sh").write_text(fetch)
    machine.configure(f'kits = ["fetch"]\nregistry = "{cluster.REGISTRY}"')
    said = shop.run("true", code=125).stderr
    assert not private.requests and not machine.containers("router")
    shop.aibox("net", "allow", re.search(r"aibox net allow (\S+)", said)[1])
    assert shop.run("cat", "/fetched").stdout == "hello\nhello\n"


def test_the_stock_image_is_completed_and_apt_can_replace_what_was_added(shop):
    tools = "rg --version && git lfs version && python -m venv /tmp/venv && zsh -ic 'whence -w _git'"
    assert shop.shell(tools).stdout.endswith("_git: function\n")
    assert "nano" in shop.shell("$(TERM=xterm git var GIT_EDITOR) --version").stdout
    assert shop.shell("$(git var GIT_PAGER) --version").stdout.startswith("less")
    shop.shell("sudo apt install -y ed")  # as on Docker, with no update first
    shop.shell("sudo -E pip install --no-user --upgrade wheel && wheel version")
    shop.shell("sudo apt-get update && sudo apt-get install -y ripgrep && rg --version")


@pytest.mark.both_users
def test_a_deleted_pod_saves_its_system_files_and_names_its_packages(machine, shop):
    shop.shell("echo mine | sudo tee /opt/note; sudo apt-get update && sudo apt-get install -y ed")
    live = shop.start("shell", "echo up; sleep 600")
    assert live.stdout.readline() == "up\n"
    machine.cluster.kubectl("delete", "pod", *machine.cluster.pods())
    assert live.wait(60) == 143
    again = shop.shell("tar -xOf ~/aibox-saved/*.tar.gz")
    assert again.stdout == "mine\n" and "sudo apt install ed" in again.stderr


def test_a_detached_program_outlasts_this_machine_and_its_gateway_is_replaced(machine, shop):
    machine.configure('net = "allowlist"\nallow_hosts = ["public.test"]')
    name = detach(shop, "shell", "while read -r word; do echo $word $(curl -sf public.test/hello); done")
    for process in processes.table():
        if process.pid != os.getpid() and runs_in(process, machine.home):
            process.signal(signal.SIGKILL)
    machine.cluster.kubectl("delete", "pod", *machine.cluster.pods("service"))
    machine.aibox("send", name, "still")
    shows(machine, name, "^still hello$")


def runs_in(process, home):
    try:
        return f"HOME={home}\0".encode() in process.read("environ")
    except OSError:
        return False


def test_after_a_node_is_lost_the_workspace_comes_back_on_the_other(machine, shop):
    shop.shell("echo kept | tee note ~/note /tmp/note")
    [(name, lost)] = ((name, pod["spec"]["nodeName"]) for name, pod in machine.cluster.pods().items())
    docker("pause", f"cluster-{lost}")
    try:
        machine.cluster.kubectl("wait", f"pod/{name}", "--for=condition=Ready=false", "--timeout=300s")
        assert shop.shell("cat note ~/note /tmp/note").stdout == "kept\n" * 3
        assert machine.cluster.pods()[name]["spec"]["nodeName"] != lost
    finally:
        docker("unpause", f"cluster-{lost}")
        machine.cluster.kubectl("wait", f"node/{lost}", "--for=condition=Ready", "--timeout=300s")


@pytest.mark.usefixtures("agents")
def test_ssh_cp_usage_and_a_backup_work_as_on_docker(machine, shop):
    shop.claude("-p", "the launch is on Friday")
    machine.aibox("setup", "ssh")
    shop.aibox("stop")
    assert Ssh(machine)("shop-main.aibox", "echo $AIBOX_WORKSPACE").stdout == "main\n"
    assert "shop" in machine.aibox("usage").stdout
    (machine.home / "sent").write_text("there and back")
    machine.aibox("-C", shop.path, "cp", "sent", "main:/tmp/kept")
    machine.aibox("-C", shop.path, "cp", "main:/tmp/kept", "returned")
    assert (machine.home / "returned").read_text() == "there and back"

    live = shop.start("shell", "echo monday >note; echo up; exec cat")
    assert live.stdout.readline() == "up\n"
    archive = Path(machine.aibox("backup").stdout.strip())
    assert live.communicate("on\n")[0] == "on\n"
    assert "/tree/note" in subprocess.check_output(["tar", "-tf", archive], text=True)
    shop.shell("echo today >note")
    machine.aibox("restore", archive, "--yes")
    assert shop.shell("cat note; grep -rlc 'on Friday' ~/.claude/projects").stdout.startswith("monday\n/")


def test_doctor_tries_a_lock_across_nodes_and_status_asks_no_more_for_more(machine, shop):
    def requests():
        return machine.aibox("status", env={"AIBOX_DEBUG": "1"}).stderr.count(" cluster: ")

    report = machine.aibox("doctor").stdout
    assert re.search(r"held on node(\d) is seen on node(?!\1)", report) and "FAIL" not in report
    shop.aibox("create")
    assert "has no dev URLs" in shop.aibox("ports").stderr
    for_one = requests()
    for name in ("second", "third"):
        shop.aibox("--workspace", name, "create")
    assert requests() == for_one > 0
    assert [item["memory_bytes"] > 10**6 for item in machine.json("status")["sandboxes"]] == [True] * 3
