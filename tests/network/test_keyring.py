"""The logins of OpenCode, Copilot CLI and pi, on plain folders: the real gateway, hook and shim."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event
from urllib.parse import parse_qsl

import pytest

from aibox.agents.inside import vault
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.keyring import SYNC_PATH, KeyringSync
from aibox.agents.inside.settings import Unreadable, parse_jsonc
from aibox.core.agent import builtin_agents
from aibox.network.inside import keyring
from aibox.network.inside.messages import Grant, Hook, Policy
from tests.network import plain
from tests.network.outside import authority, serving

HOSTS = [
    "api.github.com",
    "api.x.ai",
    "auth.x.ai",
    "openrouter.ai",
    "api.githubcopilot.com",
    "auth.openai.com",
]
KEY, SIGNED_IN = "sk-or-REAL0123", {"type": "oauth", "access": "REAL-access-0", "refresh": "REAL-refresh-0"}


class Provider(BaseHTTPRequestHandler):
    """Also a company's proxy, so that the gateway finds every host here. A refresh token works once."""

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as connection:
            Provider(connection, self.client_address, self.server)

    def do_POST(self):
        server, bearer = self.server, self.headers["Authorization"]
        fields = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        server.seen.append(bearer or fields)
        status, reply = 200, {"echo": bearer}
        if self.path.endswith("/v2/token"):
            reply = {"token": "tid=1;proxy-ep=proxy.business.githubcopilot.com;8kp=1:REAL"}
        elif self.path.endswith("/token") and fields["refresh_token"] != f"REAL-refresh-{server.refreshes}":
            status, reply = 400, {"error": "invalid_grant"}
        elif self.path.endswith("/token"):
            server.refreshes += 1
            reply = {f"{kind}_token": f"REAL-{kind}-{server.refreshes}" for kind in ("access", "refresh")}
            reply["expires_in"] = 3600
            server.spent.set()
            server.go_on.wait(60)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class World:
    def __init__(self, root, gateway, provider):
        self.root, self.gateway, self.provider = root, gateway, provider
        certificate, provider.tls = authority(root, *HOSTS)
        provider.seen, provider.refreshes, provider.spent, provider.go_on = [], 0, Event(), Event()
        provider.go_on.set()
        agents = builtin_agents()
        issuers = [route for agent in agents.values() if agent.keyring for route in agent.keyring.issuers]
        hosts = sorted({host for it in agents.values() if it.keyring for host in it.keyring.all_hosts})
        codex = {
            "agent": "codex",
            "login": asdict(agents["codex"].login),
            "shares": True,
            "connectors": False,
        }
        hooks = (
            Hook("aibox.network.inside.logins:handle", ("auth.openai.com",), codex),
            Hook(
                "aibox.network.inside.keyring:handle",
                tuple(hosts),
                {"hosts": hosts, "issuers": issuers},
                True,
            ),
        )
        policy = Policy("open", proxies={"https_proxy": f"http://127.0.0.1:{provider.server_port}"})
        self.way = gateway.grant("shop", Grant(policy, hooks=hooks, certificates=(certificate.read_text(),)))

    def ask(self, host, message, path):
        (connection := self.way.proxy()).request("POST", f"https://{host}{path}", json.dumps(message))
        return json.load(connection.getresponse())

    def save(self, name, content, before=""):
        """As that agent would, while its shim watches. Returns what the file then has."""
        agent = builtin_agents()[name]
        (file := self.root / "home" / agent.keyring.file).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(before + json.dumps(content))
        start = Start(self.root / "home", str(self.root), self.root, None, {})
        KeyringSync(agent, agent.keyring, start, self.ask).sync()
        self.ask(HOSTS[0], {"hosts": HOSTS}, SYNC_PATH)
        assert file.read_bytes().startswith(before.encode())
        return parse_jsonc(file.read_text())

    def post(self, url, bearer=None, body=""):
        host, _, path = url.partition("/")
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        headers |= {"Authorization": f"Bearer {bearer}"} if bearer else {}
        (connection := self.way.https(host)).request("POST", f"/{path}", body, headers)
        reply = connection.getresponse().read()
        assert b"REAL" not in reply
        return json.loads(reply)

    def sent(self, url, bearer):
        self.post(url, bearer)
        return self.provider.seen[-1].removeprefix("Bearer ")

    def refresh(self, url, token):
        return self.post(url, body=f"grant_type=refresh_token&refresh_token={token}")

    def kept(self):
        return "".join(file.read_text() for file in (self.gateway.store / keyring.FOLDER).glob("*/*"))


@pytest.fixture
def world(tmp_path):
    with (
        plain.running(tmp_path / "store") as gateway,
        serving(ThreadingHTTPServer(("127.0.0.1", 0), Provider)) as provider,
    ):
        yield World(tmp_path, gateway, provider)


def test_saved_logins_become_placeholders_that_work_at_their_own_provider_alone(world):
    assert world.ask("openrouter.ai", {"new": 1}, SYNC_PATH)["error"]
    before_the_agent_ran = world.way.https("openrouter.ai").sock.getpeercert()
    assert before_the_agent_ran["issuer"][0][0][1] == "company"

    for agent in ("opencode", "pi"):
        saved = world.save(agent, {"openrouter": {"type": "api", "key": KEY}, "xai": SIGNED_IN})
        assert "REAL" not in str(saved)
        assert world.sent("openrouter.ai/api", key := saved["openrouter"]["key"]) == KEY
        assert world.sent("api.x.ai/v1", key) == key
    assert world.save("pi", saved) == saved

    for count in (1, 2):  # as from a workspace, whose copy of the file is older
        assert world.refresh("auth.x.ai/oauth2/token", saved["xai"]["refresh"])["expires_in"] == 3600
        assert world.sent("api.x.ai/v1", saved["xai"]["access"]) == f"REAL-access-{count}"
    world.post("api.x.ai/v1/files", body=f"refresh_token={saved['xai']['refresh']}")
    assert "REAL" not in str(world.provider.seen[-1])

    world.save("pi", {"openrouter": saved["openrouter"]})
    assert "REAL-refresh-2" not in world.kept()
    assert "REAL-refresh-0" in world.kept()  # OpenCode's


def test_a_github_login_keeps_the_parts_that_agents_read(world):
    entries = {f"https://github.com:{name}": {"token": "gho_REAL01"} for name in ("ann", "ann:github")}
    saved = world.save("copilot", {"authTokens": entries}, before="// managed automatically\r\n")
    [token] = {entry["token"] for entry in saved["authTokens"].values()}
    assert token.startswith("gho_")
    assert world.sent("api.githubcopilot.com/models", token) == "gho_REAL01"

    minted = world.post("api.github.com//copilot_internal/v2/token", token)["token"]
    assert "proxy-ep=proxy.business.githubcopilot.com;" in minted
    assert world.sent("api.githubcopilot.com/models", minted).endswith(":REAL")


def test_what_the_gateway_could_not_put_back_is_left_alone(world):
    (world.root / "opencode.jsonc").write_text('{"provider": {"xai": {"options": {"baseURL": "http://a"}},}}')
    entries = {
        "xai": SIGNED_IN,
        "github-copilot": SIGNED_IN | {"enterpriseUrl": "company.ghe.com"},
        "my-own": {"key": KEY},
        "groq": {"key": "!pass-show-groq"},
        "google": {"key": "$GEMINI_API_KEY"},
        "openai": {"access": f"aibox-login-{'0' * 24}-access_token-{'0' * 12}"},
        "mistral": "no table",
    }
    assert world.save("opencode", entries) == entries

    key = world.save("pi", {"openrouter": {"key": KEY}})["openrouter"]["key"]
    with pytest.raises(Unreadable):
        world.save("pi", {}, before="{")
    assert world.sent("openrouter.ai/api", key) == KEY


@pytest.mark.parametrize("agent", ["pi", "codex"])
def test_a_gateway_that_is_killed_in_the_middle_of_a_refresh_loses_no_token(world, agent):
    if agent == "pi":
        url, token = "auth.x.ai/oauth2/token", world.save("pi", {"xai": SIGNED_IN})["xai"]["refresh"]
    else:
        shared = vault.Vault(world.gateway.store, agent, builtin_agents()[agent].login, "shop").shared
        shared.write({"auth.json": {"tokens": {"access_token": "REAL-0", "refresh_token": "REAL-refresh-0"}}})
        url, token = "auth.openai.com/oauth/token", shared.placeholders(shared.tokens())["refresh_token"]
    world.provider.go_on.clear()
    with ThreadPoolExecutor() as threads:
        cut = threads.submit(world.refresh, url, token)
        assert world.provider.spent.wait(60)
        ending = threads.submit(world.gateway.crash)
        assert cut.exception()
        world.provider.go_on.set()
        ending.result()

    world.gateway.start()
    assert "access_token" in world.refresh(url, token)
    assert world.provider.seen[-1]["refresh_token"] == "REAL-refresh-1"
    assert not [*world.gateway.store.rglob("*reply")]
