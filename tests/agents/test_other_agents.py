"""The real OpenCode, GitHub Copilot CLI and pi, against the scripted model."""

import json
import ssl
from urllib.request import urlopen

import pytest

from aibox.core.agent import builtin_agents
from tests.network.outside import Site, authority, serving
from tests.stores.trees import build
from tests.support.internet import AUTHORITY, Account, Names
from tests.support.waiting import until

TASK = "RUN: touch began; until [ -e go ]; do sleep 0.1; done; echo by the agent > made.txt"


def point_at_model(name, machine, shop):
    """Returns the arguments that give it the task in its terminal UI."""
    machine.env["ANTHROPIC_API_KEY"] = "made-up"
    if name == "opencode":
        if registry := machine.env.get("npm_config_registry"):  # it fetches its plugins' library
            (machine.home / ".npmrc").write_text(f"registry={registry}\n")
        machine.env |= {"ANTHROPIC_BASE_URL": f"{machine.model}/v1", "OPENCODE_DISABLE_MODELS_FETCH": "1"}
        return ["--model", "anthropic/claude-sonnet-4-5", "--prompt", TASK]
    if name == "copilot":
        provider = {"TYPE": "anthropic", "BASE_URL": machine.model, "API_KEY": "made-up"}
        machine.env |= {f"COPILOT_PROVIDER_{key}": value for key, value in provider.items()}
        machine.env |= {"COPILOT_MODEL": "claude-sonnet-4.5", "COPILOT_OFFLINE": "true"}
        return ["-i", TASK]
    machine.env |= {"ANTHROPIC_BASE_URL": machine.model, "PI_OFFLINE": "1"}
    models = json.dumps({"providers": {"anthropic": {"baseUrl": "%s"}}})
    shop.shell(f"mkdir -p ~/.pi/agent; printf '{models}' $ANTHROPIC_BASE_URL >~/.pi/agent/models.json")
    return [TASK]


@pytest.mark.parametrize("name", ["opencode", "copilot", "pi"])
@pytest.mark.slow
def test_it_finishes_a_task_unattended_and_shows_its_state(machine, shop, model, name):
    def screen():
        return machine.aibox("peek", program).stdout

    def live():
        return [(each["agent"], each["state"]) for each in machine.json("status", "-w")["agents"]]

    machine.model = model
    machine.give_agents([name])
    program = shop.aibox("--detach", name, "--yolo", *point_at_model(name, machine, shop)).stdout.strip()
    until((shop.path / "began").exists, screen, seconds=240)
    until(lambda: live() == [(name, "working")], live)
    (shop.path / "go").touch()
    until(lambda: live() == [(name, "waiting")], live)
    assert (shop.path / "made.txt").read_text() == "by the agent\n"
    machine.aibox("send", program, "RUN: rm made.txt")
    until(lambda: not (shop.path / "made.txt").exists(), screen)
    assert shop.json("checkpoints")["checkpoints"][0]["reason"] == f"before a turn of {name}"
    assert int(shop.shell("du -sm ~ | cut -f1").stdout) < 100

    [found] = machine.json("sessions", "search", "by the agent")["sessions"]
    assert (found["agent"], found["project"], found["program"]) == (name, str(shop.path), program)
    assert "claude-" in machine.aibox("usage", "--json").stdout


@pytest.mark.slow
def test_opencode_resumes_a_conversation_of_a_dropped_workspace(machine, shop, model):
    machine.model = model
    machine.give_agents(["opencode"])
    options = point_at_model("opencode", machine, shop)[:2]
    task = json.dumps({"description": "Look", "prompt": "by a subagent", "subagent_type": "general"})
    shop.aibox("--workspace", "try", "opencode", "--yolo", "run", *options, input=f"CALL: task {task}\n")
    shop.aibox("work", "drop", "try", "--yes")
    [found] = machine.json("sessions", "list")["sessions"]
    before = machine.aibox("sessions", "export", found["id"]).stdout
    assert "echo: by a subagent" in before

    program = machine.aibox("sessions", "resume", "--detach", found["id"]).stdout.strip()
    until(lambda: "CALL: task" in machine.aibox("peek", program).stdout, seconds=240)
    assert machine.aibox("sessions", "export", found["id"]).stdout == before
    machine.aibox("send", program, "and now?")
    assert "echo: and now?" in machine.aibox("wait", program, "--timeout", "300").stdout
    [after] = machine.json("sessions", "list")["sessions"]
    assert (after["id"], after["messages"]) == (found["id"], found["messages"] + 2)


def _no_real_token(shop, token):
    assert not shop.shell(f"grep -rlsaF --devices=skip '{token}' ~ /tmp /run || true").stdout


@pytest.mark.parametrize("name", ["opencode", "pi"])
@pytest.mark.slow
def test_a_saved_login_moves_to_the_gateway_and_goes_on_working(machine, shop, name):
    machine.configure(f'ca_certs = ["{AUTHORITY}"]\n')
    machine.give_agents([name])
    account, trust = Account(), ssl.create_default_context(cafile=AUTHORITY)
    code = json.dumps({"grant_type": "authorization_code", "code": account.name}).encode()
    tokens = json.load(urlopen("https://platform.claude.com/v1/oauth/token", code, context=trust))
    if name == "pi":  # it has expired, so pi refreshes it
        login = {"type": "oauth", "access": tokens["access_token"], "refresh": tokens["refresh_token"]}
        machine.env["PI_OFFLINE"], login["expires"], task = "1", 1, ["--print"]
    else:
        if registry := machine.env.get("npm_config_registry"):
            (machine.home / ".npmrc").write_text(f"registry={registry}\n")
        login, task = {"type": "api", "key": tokens["access_token"]}, ["run"]
        machine.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    file = f"~/{builtin_agents()[name].keyring.file}"
    shop.shell(f"mkdir -p $(dirname {file}); cat >{file}", input=json.dumps({"anthropic": login}))

    model = "--model", "anthropic/claude-sonnet-4-5"
    done = shop.aibox(name, "--yolo", *task, *model, input=f"RUN: cat {file}\n")
    assert "aibox-kept-" in done.stdout, done.stderr
    assert "api.anthropic.com/v1/messages" in account["requests"]
    assert account["refreshes"] == (name == "pi")
    for secret in account["secrets"]:
        _no_real_token(shop, secret)


@pytest.mark.slow
def test_copilots_login_moves_to_the_gateway_and_goes_on_working(machine, shop):
    address, token, files = "203.0.113.61", "gho_REAL0123456789012345678901234567890", machine.root / "github"
    hosts = builtin_agents()["copilot"].keyring.all_hosts
    Names(dict.fromkeys(hosts, address))
    certificate, tls = authority(machine.root, *hosts)
    machine.configure(f'ca_certs = ["{certificate}"]\n')
    machine.give_agents(["copilot"])
    user = {
        "login": "ann",
        "id": 1,
        "cli_enabled": True,
        "endpoints": {"api": "https://api.githubcopilot.com"},
    }
    build(files, {"user": user, "copilot_internal/user": user})
    shop.shell("""mkdir -p ~/.copilot; echo '{"storeTokenPlaintext": true}' >~/.copilot/settings.json""")
    with serving(Site(address, files, 443, tls)) as github:
        shop.aibox("copilot", "login", "--with-token", input=f"{token}\n")
        _no_real_token(shop, token)
        shop.aibox("stop")
        github.requests.clear()
        shop.aibox("copilot", "-p", "hello", code=1)  # the mock has no models
    assert {headers["Authorization"] for path, headers in github.requests if path == "/models"} == {
        f"Bearer {token}"
    }
    _no_real_token(shop, token)
