"""Keys that never enter, and capture, with the real agents."""

import json
import socket
import stat
import subprocess

import pytest

from tests.network.outside import Site
from tests.support.machine import docker

ANTHROPIC, OPENAI = "sk-ant-real-0123456789", "sk-real-9876543210"
# The brackets keep the search from finding its own command line.
SEARCH = (
    "sudo grep -rlsaE 'rea[l]-(0123456789|9876543210)' /home /root /tmp /run /etc /var/log /var/tmp"
    " /.aibox/logins $PWD; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    " | grep -aE 'rea[l]-[0-9]{10}'; echo searched"
)


@pytest.fixture
def upstream(here, model, start, files):
    """The scripted model, behind a site that notes requests. The model's own note is every test's."""
    return start(Site(here, files, model=model))


def use(machine, here, upstream):
    url = f"http://{here}:{upstream.port}"
    machine.env |= {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": OPENAI}
    machine.env |= {"ANTHROPIC_API_KEY": ANTHROPIC, "ANTHROPIC_AUTH_TOKEN": None}


def posted(upstream, path):
    return [headers for asked, headers in upstream.requests if asked.startswith(path)]


@pytest.mark.usefixtures("agents")
def test_agents_finish_a_task_with_keys_that_are_nowhere_in_the_sandbox(machine, shop, here, upstream):
    use(machine, here, upstream)
    machine.configure(f'net = "allowlist"\ninject_keys = true\nenv = {{ SPARE = "x {ANTHROPIC}" }}\n')
    codex = ["run", "-e", "OPENAI_API_KEY", "-e", f"COPY={OPENAI}", "codex", "--yolo", "exec"]
    shop.aibox("--yolo", "-p", f"RUN: ({SEARCH}; env) > claude.txt")
    shop.aibox(*codex, "--skip-git-repo-check", f"RUN: ({SEARCH}; env) > codex.txt")

    assert {headers["x-api-key"] for headers in posted(upstream, "/v1/messages")} == {ANTHROPIC}
    assert {headers["authorization"] for headers in posted(upstream, "/v1/responses")} == {f"Bearer {OPENAI}"}
    assert not any(OPENAI in str(headers) for headers in posted(upstream, "/v1/messages"))
    for name in ("claude.txt", "codex.txt"):
        found = (shop.path / name).read_text()
        assert found.startswith("searched\n") and "SPARE=x aibox-placeholder" in found
    assert shop.shell(SEARCH).stdout == "searched\n"

    (gateway,) = machine.containers("gateway")
    elsewhere = [
        docker("inspect", gateway, shop.container),
        docker("logs", gateway),
        docker(
            "exec", gateway, "sh", "-c", "cat /run/gateway/*.conf /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
        ),
        shop.aibox("plan", "--json").stdout,
    ]
    assert not any(key in text for key in (ANTHROPIC, OPENAI) for text in elsewhere)
    assert machine.in_store("grep -rlE 'real-[0-9]{10}' --exclude-dir=agents . || true") == ""
    on_host = subprocess.run(["grep", "-rlE", "real-[0-9]{10}", machine.root], capture_output=True, text=True)
    assert on_host.stdout.split() == [str(machine.config_file)]


def test_the_relay_streams_and_gives_the_key_to_its_upstream_alone(machine, shop, here, start, files):
    upstream, other = start(Site(here, files)), start(Site(here, files))
    machine.configure("inject_keys = true\n")
    assert "subscription login does live in the sandbox" in shop.run("true").stderr
    machine.env |= {
        "ANTHROPIC_BASE_URL": f"http://{here}:{upstream.port}/api/",
        "ANTHROPIC_API_KEY": ANTHROPIC,
    }
    ask = 'curl -sN --path-as-is -H "x-api-key: $ANTHROPIC_API_KEY"'

    streaming = shop.start("shell", f"{ask} $ANTHROPIC_BASE_URL/stream")
    assert streaming.stdout.readline() == "first\n"
    upstream.go_on.set()
    assert streaming.communicate()[0] == "second\n"

    said = shop.shell(
        f"echo body | {ask} -X POST -T - $ANTHROPIC_BASE_URL/echo;"
        f"{ask} -H 'Host: {here}:{other.port}' $ANTHROPIC_BASE_URL/hello;"
        f"{ask} http://{here}:{other.port}/hello;"
        f"for bad in /%2e%2e/hello 0/hello; do {ask} ${{ANTHROPIC_BASE_URL}}$bad; echo; done;"
        f"{ask} -X TRACE -o /dev/null -w '%{{http_code}}' $ANTHROPIC_BASE_URL/hello"
    ).stdout.splitlines()
    assert said[:3] == ["body", "hello", "hello"] and said[5] == "501"
    assert "leads out of the base URL" in said[3] and "Run aibox again" in said[4]
    assert [(path, headers["x-api-key"], headers["host"]) for path, headers in upstream.requests] == [
        (f"/api/{path}", ANTHROPIC, f"{here}:{upstream.port}") for path in ("stream", "echo", "hello")
    ]
    assert [headers["x-api-key"].startswith("aibox-placeholder") for _, headers in other.requests] == [True]

    with socket.socket() as closed:
        closed.bind((here, 0))
        nobody = {"ANTHROPIC_BASE_URL": f"http://{here}:{closed.getsockname()[1]}"}
        down = shop.shell(f"{ask} $ANTHROPIC_BASE_URL/hello", env=nobody).stdout
    assert "cannot reach" in json.loads(down)["error"]["message"] and ANTHROPIC not in down
    (gateway,) = machine.containers("gateway")
    address = docker("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", gateway)
    itself = shop.run("true", env={"ANTHROPIC_BASE_URL": f"http://{address}:3129"}, code=125)
    assert "is the gateway itself" in itself.stderr
    assert shop.aibox("--net", "none", "shell", "echo $ANTHROPIC_API_KEY").stdout.startswith(
        "aibox-placeholder"
    )


@pytest.mark.usefixtures("agents")
def test_capture_keeps_each_body_and_no_header(machine, shop, here, upstream):
    use(machine, here, upstream)
    folder = machine.home / "captured"
    claude = shop.aibox("--capture", folder, "--yolo", "-p", "RUN: echo by claude")
    codex = shop.aibox(
        "--net", "allowlist", "--capture", folder, "run", "codex", "exec", "--skip-git-repo-check", "hi"
    )
    assert claude.stdout == "done: by claude\n"

    captured = sorted(folder.iterdir())
    assert [path.name for path in captured] == ["0001.json", "0002.json", "0003.json"]
    sent = [*posted(upstream, "/v1/messages"), *posted(upstream, "/v1/responses")]
    assert [path.stat().st_size for path in captured] == [int(headers["content-length"]) for headers in sent]
    assert sent[0]["x-api-key"] == ANTHROPIC
    for path in captured:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert json.loads(path.read_text())["model"] and "real-" not in path.read_text()

    for done, first, tool in ((claude, captured[0], "tool ToolSearch"), (codex, captured[2], "tool exec")):
        rows = (line.split(None, 1) for line in done.stderr.partition("in bytes:\n")[2].splitlines())
        sizes = {name: int(size.replace(",", "")) for size, name in rows if size[0].isdigit()}
        assert sizes["system prompt"] > 1000 and sizes[tool] > 100 and sizes["messages"] > 0
        whole = sizes.pop("in all")
        assert whole == first.stat().st_size and 0.9 * whole < sum(sizes.values()) < whole
