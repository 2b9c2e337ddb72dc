"""Keys that never enter, and capture, with the real agents."""

import json
import socket
import stat
import subprocess

import pytest

from tests.network.outside import Site
from tests.support import gateway
from tests.support.internet import AUTHORITY
from tests.support.machine import docker

ANTHROPIC, OPENAI = "sk-ant-real-0123456789", "sk-real-9876543210"
IN_HEADER = "gw-real-0123456789-0"
# The brackets keep the search from finding its own command line.
SEARCH = (
    "$(sudo -n echo sudo 2>/dev/null) grep -rlsaE 'rea[l]-(0123456789|9876543210)'"
    " /home /root /tmp /run /etc /var/log /var/tmp /.aibox/logins /.aibox/gateway $PWD;"
    " cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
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
    machine.env["ANTHROPIC_CUSTOM_HEADERS"] = f"X-Team: platform-team\nHelicone-Auth: Bearer {IN_HEADER}"
    codex = ["run", "-e", "OPENAI_API_KEY", "-e", f"COPY={OPENAI}", "codex", "--yolo", "exec"]
    shop.aibox("--yolo", "-p", f"RUN: ({SEARCH}; env) > claude.txt")
    shop.aibox(*codex, "--skip-git-repo-check", f"RUN: ({SEARCH}; env) > codex.txt")

    assert {headers["x-api-key"] for headers in posted(upstream, "/v1/messages")} == {ANTHROPIC}
    assert {headers["authorization"] for headers in posted(upstream, "/v1/responses")} == {f"Bearer {OPENAI}"}
    custom = {(headers["x-team"], headers["helicone-auth"]) for headers in posted(upstream, "/v1/messages")}
    assert custom == {("platform-team", f"Bearer {IN_HEADER}")}
    assert not any(OPENAI in str(headers) for headers in posted(upstream, "/v1/messages"))
    for name in ("claude.txt", "codex.txt"):
        found = (shop.path / name).read_text()
        assert found.startswith("searched\n") and "SPARE=x aibox-placeholder" in found
        assert "X-Team: platform-team" in found
    assert shop.shell(SEARCH).stdout == "searched\n"

    elsewhere = [gateway.what_shows(machine), shop.aibox("plan", "--json").stdout]
    assert not any(key in text for key in (ANTHROPIC, OPENAI) for text in elsewhere)
    assert machine.in_store("grep -rlE 'real-[0-9]{10}' --exclude-dir=agents . || true") == ""
    on_host = subprocess.run(["grep", "-rlE", "real-[0-9]{10}", machine.root], capture_output=True, text=True)
    assert on_host.stdout.split() == [str(machine.config_file)]


def test_a_base_url_streams_and_it_alone_gets_the_key(machine, shop, here, start, files):
    upstream, other = start(Site(here, files)), start(Site(here, files))
    machine.configure('inject_keys = true\nnet = "open"\n')
    machine.env |= {
        "ANTHROPIC_BASE_URL": f"http://{here}:{upstream.port}/api",
        "ANTHROPIC_API_KEY": ANTHROPIC,
    }
    ask = 'curl -sN --path-as-is -H "x-api-key: $ANTHROPIC_API_KEY"'

    streaming = shop.start("shell", f"{ask} $ANTHROPIC_BASE_URL/stream")
    assert streaming.stdout.readline() == "first\n"
    upstream.go_on.set()
    assert streaming.communicate()[0] == "second\n"

    said = shop.shell(
        f"echo body | {ask} --data-binary @- $ANTHROPIC_BASE_URL/echo;"
        f"{ask} -H 'Host: {here}:{other.port}' $ANTHROPIC_BASE_URL/hello;"
        f"{ask} http://{here}:{other.port}/hello;"
        f"{ask} ${{ANTHROPIC_BASE_URL%/http/*}}/http/{here}:{other.port}/hello"
    ).stdout.splitlines()
    assert said == ["body", "hello", "hello", "hello"]
    assert [(path, headers["x-api-key"], headers["host"]) for path, headers in upstream.requests] == [
        (f"/api/{path}", ANTHROPIC, f"{here}:{upstream.port}") for path in ("stream", "echo", "hello")
    ]
    assert [headers["x-api-key"].startswith("aibox-placeholder") for _, headers in other.requests] == [
        True
    ] * 2

    with socket.socket() as closed:
        closed.bind((here, 0))
        nobody = {"ANTHROPIC_BASE_URL": f"http://{here}:{closed.getsockname()[1]}"}
        down = shop.shell(f"{ask} $ANTHROPIC_BASE_URL/hello", env=nobody).stdout
    assert "cannot reach" in json.loads(down)["error"]["message"] and ANTHROPIC not in down

    # A model on this machine's localhost gets its key under any `net`, and nothing else is in reach.
    local = start(Site("127.0.0.1", files))
    line = f"{ask} $ANTHROPIC_BASE_URL/hello; {ask} -x 127.77.0.1:3128 {here}:{other.port};"
    line += "echo $ANTHROPIC_API_KEY"
    env = {"ANTHROPIC_BASE_URL": f"http://localhost:{local.port}"}
    done = shop.aibox("--net", "none", "shell", line, env=env)
    assert done.stdout.startswith("hello\n") and "refused" in done.stdout and len(other.requests) == 2
    [key], placeholder = [headers["x-api-key"] for _, headers in local.requests], done.stdout.split()[-1]
    assert "aibox-placeholder" in placeholder
    if machine.runtime == "docker" and "rootless" in docker("info", "--format={{.SecurityOptions}}"):
        assert placeholder.endswith(key) and "gets no API key" in done.stderr
    else:
        assert key == ANTHROPIC


ECHO = "https://echo.public.test/echo"
TOOLS = [
    f'curl -sSf -H "Key: $TOKEN" {ECHO}',
    f'$SUDO wget -qO- --header "Key: $TOKEN" {ECHO}',
    f'node -e \'fetch("{ECHO}", {{headers: {{key: process.env.TOKEN}}}})'
    ".then(reply => reply.text()).then(console.log)'",
    f"python3 -c 'import os, urllib.request as web; "
    f'print(web.urlopen(web.Request("{ECHO}", headers={{"Key": os.environ["TOKEN"]}})).read().decode())\'',
]


@pytest.mark.usefixtures("agents")
def test_with_no_base_url_or_proxy_secrets_reach_their_hosts_and_outlast_the_gateway(machine, shop, blog):
    token = "npm_real-0123456789"
    machine.env |= {"ANTHROPIC_BASE_URL": None, "ANTHROPIC_AUTH_TOKEN": None, "TOKEN": token}
    machine.env |= {"ANTHROPIC_API_KEY": f"made-up-{ANTHROPIC}", "CODEX_API_KEY": f"made-up-{OPENAI}"}
    machine.configure(
        f'net = "internet"\ninject_keys = true\nca_certs = ["{AUTHORITY}"]\n'
        f'[projects."{shop.path}"]\nsecrets = {{ TOKEN = ["echo.public.test"] }}\n'
    )
    assert shop.aibox("--yolo", "-p", f"RUN: {SEARCH}").stdout == "done: searched\n"
    assert (
        "done: codex"
        in blog.run("codex", "--yolo", "exec", "--skip-git-repo-check", "RUN: echo codex").stdout
    )

    # The echo shows a mask as long as the real token, which is shorter than its placeholder.
    placeholder = shop.shell("echo $TOKEN; ! env | grep -iE '_proxy|ANTHROPIC_BASE'").stdout.strip()
    echoed = shop.shell(" && ".join([f"SUDO={machine.sudo}", *TOOLS])).stdout
    assert echoed.count(f'"{placeholder[: len(token)]}"') == len(TOOLS) and token not in echoed
    assert placeholder in shop.shell(TOOLS[0].replace("echo.public", "other.public")).stdout
    assert placeholder in blog.shell(f"TOKEN={placeholder}; {TOOLS[0]} -x 127.77.0.1:3128").stdout

    live = shop.start("shell", f"echo up; read _; {TOOLS[0]}")
    assert live.stdout.readline() == "up\n"
    gateway.crash(machine)
    said, errors = live.communicate("\n")
    assert f'"{placeholder[: len(token)]}"' in said, errors

    refused = 'curl -s -d {} -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/messages'
    hints = [shop.shell(refused, env={"ANTHROPIC_API_KEY": "wrong-key"}).stderr for _ in range(2)]
    assert "aibox config set inject_keys false" in hints[0] and "inject_keys" not in hints[1]
    shop.aibox("config", "set", "inject_keys", "false")
    assert shop.aibox("--yolo", "-p", "RUN: echo $ANTHROPIC_API_KEY").stdout == f"done: made-up-{ANTHROPIC}\n"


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
