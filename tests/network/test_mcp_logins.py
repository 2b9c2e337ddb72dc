"""Logins to MCP servers, on plain folders: the real gateway, hook and shim."""

import json
import re
import shutil
import ssl
import subprocess
import threading
from base64 import b64encode
from dataclasses import replace
from urllib.parse import quote_plus, urlencode

import pytest

from aibox.agents.inside import mcp_keyring, vault
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.keyring import SYNC_HOST, SYNC_PATH
from aibox.agents.inside.mcp_keyring import McpSync
from aibox.core.agent import builtin_agents
from aibox.core.files import remove_tree
from aibox.network.inside import relay
from aibox.network.inside.messages import Grant, Hook, Policy, Secret
from tests.network import plain
from tests.network.outside import authority, serving
from tests.stores.trees import build, texts
from tests.support.mcp import McpServer
from tests.support.waiting import until

MAIL, LOGIN, OTHER = "mail.example.com", "login.example.com", "other.example.com"
URL = f"https://{MAIL}/mcp"
AGENT = replace(builtin_agents()["claude"], name="mock-agent", folder="mock-agent")
SECRET = "REAL/client+secret=="


def encoded(login):
    return b64encode(login.encode()).decode()


class Sandbox:
    def __init__(self, world, name, home=None, policy=None, releases=False):
        self.world, self.home, self.led = world, home or world.root / name, []
        self.file, self.notes = self.home / AGENT.mcp_keyring.file, world.root / f"{name}-notes"
        self.home.mkdir(exist_ok=True)
        options = {"issuers": [f"{MAIL}/token"], "releases": releases}
        hook = Hook("aibox.network.inside.keyring:handle", (SYNC_HOST,), options, True, not releases)
        policy = policy or Policy(
            "open", proxies={"https_proxy": f"http://127.0.0.1:{world.server_address[1]}"}
        )
        secret = Secret("a-placeholder", "another-secret", ("api.example.com",))
        self.way = world.gateway.grant(name, Grant(policy, (secret,), (hook,), (world.certificate,)))

    def ask(self, host, message, path):
        (connection := self.way.proxy()).request("POST", f"https://{host}{path}", json.dumps(message))
        return json.load(connection.getresponse())

    def run(self, keyring=AGENT.mcp_keyring, agent=AGENT):
        start = Start(self.home, str(self.home / "project"), self.home, None, {})
        ways = self.ask, self.way.socket, lambda host: not self.led.append(host)
        (sync := McpSync(agent, keyring, start, *ways, self.notes)).begin()
        return sync

    def sign_in(self, url=URL, issuer=f"https://{LOGIN}/", refreshes=True, secret=""):
        tokens = self.world.issue()
        entry = {"accessToken": tokens["access_token"], "refreshToken": tokens["refresh_token"] * refreshes}
        entry |= {"serverUrl": url, "discoveryState": {"authorizationServerUrl": issuer}}
        entry |= {"clientSecret": secret} if secret else {}
        build(self.home, {AGENT.mcp_keyring.file: {"mcpOAuth": {"mail|1": entry}}})
        return self

    @property
    def tokens(self):
        entry = json.loads(self.file.read_text())["mcpOAuth"]["mail|1"]
        return entry["accessToken"], entry["refreshToken"]

    @property
    def secret(self):
        return json.loads(self.file.read_text())["mcpOAuth"]["mail|1"]["clientSecret"]

    @property
    def is_real(self):
        return "REAL" in self.file.read_text()

    def send(self, url, bearer="", basic="", **form):
        """Returns the reply. The server has noted what it got."""
        host, _, path = url.partition("/")
        headers = {"Authorization": f"Basic {encoded(basic)}" if basic else f"Bearer {bearer}"}
        headers |= {"Content-Type": "application/x-www-form-urlencoded"} if form else {}
        (connection := self.way.proxy()).request("POST", f"https://{host}/{path}", urlencode(form), headers)
        text = (reply := connection.getresponse()).read()
        assert b"REAL" not in text
        return reply.status, json.loads(text or "{}")

    def issuer(self, host, protocols=(), by_proxy=True):
        trust = ssl.create_default_context(cafile=self.way.folder / relay.AUTHORITIES)
        trust.set_alpn_protocols(protocols)
        connection = self.way.tunnel(host, 443)[1] if by_proxy else self.way.socket()
        with trust.wrap_socket(connection, server_hostname=host) as secured:
            return str(secured.getpeercert()["issuer"])

    @property
    def opened(self):
        """The hosts for which the gateway ends TLS."""
        return [host for host in (MAIL, LOGIN) if "aibox gateway" in self.issuer(host)]

    def is_signed_in(self):
        return self.send(f"{MAIL}/mcp", self.tokens[0])[0] == 202


@pytest.fixture
def world(tmp_path):
    certificate, tls = authority(tmp_path, MAIL, LOGIN, OTHER)
    server = McpServer(("127.0.0.1", 0), tls, f"https://{MAIL}", f"https://{LOGIN}", as_proxy=True)
    with plain.running(tmp_path / "store") as server.gateway, serving(server):
        server.root, server.certificate = tmp_path, certificate.read_text()
        yield server


@pytest.fixture
def shop(world):
    return Sandbox(world, "5a0b00")


def kept(world):
    return texts(world.gateway.store / vault.KEYRING)


def test_a_saved_login_is_used_refreshed_revoked_and_dropped_by_its_placeholders(world, shop):
    run = shop.sign_in().run()
    (access, refresh), seen = shop.tokens, set()
    assert not shop.is_real and shop.is_signed_in() and shop.led == [MAIL, LOGIN]
    for _ in range(2):  # as from a workspace, whose copy of the file is older
        world.access.clear()
        seen.add(shop.send(f"{LOGIN}/token", refresh_token=refresh)[1]["access_token"])
        assert shop.is_signed_in()
    assert len({access, *seen}) == 3
    shop.send(f"{LOGIN}/revoke", token=refresh)
    assert world.revoked == world.secrets[-1:] and not world.rejected

    assert "REAL" in kept(world)
    shop.file.unlink()
    run.end()
    assert "REAL" not in kept(world)


def other_agents_files(name, tokens):
    """As each has written them, in short."""
    file, issuer = builtin_agents()[name].mcp_keyring.file, {"authorizationServerUrl": f"https://{LOGIN}"}
    access = {"accessToken": tokens["access_token"]}
    both, server = access | {"refreshToken": tokens["refresh_token"]}, {"serverUrl": URL}
    return {
        "opencode": {file: {"mail": server | {"tokens": both}}},
        "pi": {file: {URL: server | {"discovery": issuer, "tokens": tokens | {"id_token": "REAL.id.token"}}}},
        "copilot": {
            f"{file}/0a.json": server | issuer,
            f"{file}/0a.tokens.json": both,
            f"{file}/0a.verifier": "no JSON",
            f"{file}/5f.tokens.json": access,
        },
    }[name]


@pytest.mark.parametrize("name", ["opencode", "pi", "copilot"])
def test_each_agents_way_of_saving_a_login_is_held_until_it_signs_out(world, shop, name):
    build(shop.home, files := other_agents_files(name, world.issue()))
    run = shop.run(builtin_agents()[name].mcp_keyring)
    assert "REAL" not in texts(shop.home)
    [refresh] = re.findall(r"aibox-kept-\w+-refresh_token-\w+", texts(shop.home))
    access = shop.send(f"{LOGIN}/token", refresh_token=refresh)[1]["access_token"]
    assert shop.send(f"{MAIL}/mcp", access)[0] == 202
    for file in [*files][:2]:  # Copilot leaves its copy of the access token
        (shop.home / file).unlink()
    run.end()
    assert "REAL" not in kept(world)


def test_a_file_that_is_being_written_in_a_folder_of_logins_signs_nobody_out(world, shop):
    build(shop.home, files := other_agents_files("copilot", world.issue()))
    run = shop.run(builtin_agents()["copilot"].mcp_keyring)
    for half in ("", '{"accessToken": "aib'):
        (shop.home / [*files][1]).write_text(half)
        run.end()
        assert "REAL" in kept(world)


def test_each_token_goes_to_its_own_place_alone(world, shop):
    shop.sign_in().run()
    access, refresh = shop.tokens
    shop.ask(SYNC_HOST, {"hosts": [OTHER]}, SYNC_PATH)
    world.requests.clear()
    for url in (f"{OTHER}/mcp", f"{LOGIN}/token"):
        shop.send(url, f"{access} a-placeholder")
    for url in (f"{MAIL}/open", f"{MAIL}/token", f"{OTHER}/token", f"{LOGIN}/token?copy", f"{LOGIN}/notes"):
        shop.send(url, refresh, refresh_token=refresh, token=refresh)
    assert len(world.requests) == 7 and "REAL" not in str(world.requests)
    assert "another-secret" not in str(world.requests)
    assert "error" in shop.ask(SYNC_HOST, {"release": [access]}, SYNC_PATH)


def test_a_client_secret_is_put_back_as_the_client_would_have_sent_it(world, shop):
    world.clients["me"] = SECRET
    shop.sign_in(secret=SECRET).run()
    assert not shop.is_real
    for grant in ({"refresh_token": shop.tokens[1]}, {"code": "wrong"}):
        for client in (
            {"client_id": "me", "client_secret": shop.secret},
            {"basic": f"me:{quote_plus(shop.secret)}"},
        ):
            reply = shop.send(f"{LOGIN}/token", **client, **grant)[1]
            assert reply.get("error") == ("invalid_grant" if "code" in grant else None)
    assert world.refreshes == 2 and shop.is_signed_in()
    shop.send(f"{LOGIN}/token", basic=f"me:{shop.secret}", code="wrong")
    assert world.requests[-1][1] == f"Basic {encoded(f'me:{SECRET}')}"


def test_a_client_secret_goes_to_its_own_endpoints_alone(world, shop):
    shop.sign_in(secret=SECRET).run()
    shop.ask(SYNC_HOST, {"hosts": [OTHER]}, SYNC_PATH)
    world.requests.clear()
    secret, places = shop.secret, (f"{MAIL}/mcp", f"{MAIL}/token", f"{OTHER}/token", f"{LOGIN}/token?copy")
    for url in (*places, f"{MAIL}/revoke"):
        shop.send(url, secret, client_secret=secret, token=secret)
        shop.send(url, basic=f"me:{secret}", refresh_token=secret)
    assert len(world.requests) == 10 and "REAL" not in str(world.requests)
    assert {it[1] for it in world.requests} == {secret, f"Basic {encoded(f'me:{secret}')}"}


def test_a_client_secret_is_released_with_its_login(world, shop):
    shop.sign_in(secret=SECRET).run()
    assert not shop.is_real and shop.is_signed_in()
    start = Start(shop.home, "/project", shop.home, None, {})
    McpSync(AGENT, AGENT.mcp_keyring, start, Sandbox(world, "5a0b00", releases=True).ask).release()
    assert [*shop.tokens, shop.secret] == [*world.secrets, SECRET]


def test_nonsense_from_a_sandbox_changes_nothing(world, shop):
    before = sorted(world.gateway.store.glob("gateway/**/*"))
    shop.ask(
        SYNC_HOST, {"hosts": ["../grant", "*.example.com", "203.0.113.7", "a b", "", 1, None]}, SYNC_PATH
    )
    shop.ask(SYNC_HOST, {"agent": "a", "new": [], "used": [], "real": ["../grant", [], None]}, SYNC_PATH)
    assert sorted(world.gateway.store.glob("gateway/**/*")) == before
    for endpoints in (1, {"token": []}, {"token": [1], "revocation": []}):
        new = [{"hosts": [MAIL], "tokens": {}, "endpoints": endpoints}]
        assert "error" in shop.ask(SYNC_HOST, {"agent": "a", "new": new, "used": []}, SYNC_PATH)
    for content in (
        "1",
        "[1]",
        "{",
        '{"mcpOAuth": {"a": {"serverUrl": 1}, "b": []}}',
    ):
        build(shop.home, {AGENT.mcp_keyring.file: content})
        shop.run().end()
        assert shop.file.read_text() == content


def test_nothing_is_done_for_a_server_that_nobody_has_signed_in_to(world, shop):
    servers = {"mcpServers": {"mail": {"url": URL}}}
    asked_only = {"mcpOAuth": {"mail|1": {"serverUrl": URL, "accessToken": "", "clientSecret": SECRET}}}
    build(
        shop.home, {".claude.json": servers, "project/.mcp.json": servers, AGENT.mcp_keyring.file: asked_only}
    )
    shop.run().end()
    assert not shop.led and not world.requests and not shop.opened and not (shop.home / ".aibox").exists()


@pytest.mark.parametrize("between_runs", [False, True])
def test_the_gateway_stops_ending_tls_at_a_sign_out(world, shop, between_runs):
    run = shop.sign_in(secret=SECRET).run()
    assert shop.opened == [MAIL, LOGIN]
    shop.file.unlink()
    if between_runs:
        remove_tree(shop.notes)  # as a restart of the sandbox does
        shop.run()
    else:
        run.sync()
    assert not shop.opened and "REAL" not in kept(world)
    shop.sign_in().run()
    assert not shop.is_real and shop.is_signed_in()


def test_a_host_stays_with_the_gateway_while_another_agent_or_a_provider_needs_it(world, shop):
    other = builtin_agents()["opencode"].mcp_keyring
    build(shop.home, other_agents_files("opencode", world.issue()))
    runs = shop.sign_in().run(), shop.run(other, replace(AGENT, name="other-agent"))
    shop.ask(SYNC_HOST, {"hosts": [MAIL]}, SYNC_PATH)  # as for a `[keyring]`
    for run, file, left in zip(
        runs, (shop.file, shop.home / other.file), ([MAIL, LOGIN], [MAIL]), strict=True
    ):
        file.unlink()
        run.end()
        assert shop.opened == left


def test_a_workspace_gives_up_the_hosts_of_a_login_that_its_project_has_dropped(world, shop):
    run = shop.sign_in().run()
    (workspace := Sandbox(world, "5a0b00-fix", shutil.copytree(shop.home, world.root / "fix"))).run()
    assert workspace.opened == [MAIL, LOGIN]
    shop.file.unlink()
    run.end()
    workspace.run()
    assert not workspace.opened


def test_a_sign_in_after_a_sign_out_waits_for_its_agent_again_and_keeps_its_hosts_meanwhile(world, shop):
    run = shop.sign_in().run()
    with subprocess.Popen([AGENT.name], executable="cat", stdin=subprocess.PIPE):
        for _ in range(2):  # the second time, the login has not moved
            shop.file.unlink()
            run.sync()
            assert not shop.opened
            shop.sign_in()
            run.sync()
            assert shop.is_real and shop.opened == [MAIL, LOGIN]
    run.end()
    assert not shop.is_real and shop.is_signed_in()


def test_a_server_that_hangs_delays_one_start_and_its_login_moves_once_it_answers(world, shop, monkeypatch):
    waits = []
    with monkeypatch.context() as patch:
        patch.setattr(mcp_keyring.threading.Thread, "join", lambda _, seconds: waits.append(seconds))
        world.answering.clear()
        shop.sign_in().run()
        run = (restarted := Sandbox(world, "5a0b00-again", shop.home)).run()
    assert len(waits) == 1 and restarted.is_real
    world.answering.set()
    until(lambda: run.sync() or not restarted.is_real)
    assert restarted.is_signed_in()


def test_a_login_that_is_never_refreshed_leaves_a_mere_token_host_alone(world, shop):
    world.revokes = False
    shop.sign_in(refreshes=False).run()
    assert not shop.is_real and shop.is_signed_in() and shop.led == [MAIL]


@pytest.mark.parametrize("by_proxy", [True, False])
def test_a_client_that_speaks_only_http2_reaches_the_server_itself(world, shop, by_proxy):
    def issuer(*protocols):
        return shop.issuer(MAIL, protocols, by_proxy)

    shop.sign_in().run()
    assert all("aibox gateway" in issuer(*it) for it in ([], ["http/1.1"], ["h2", "http/1.1"]))
    assert all("aibox gateway" not in issuer(*it) for it in (["h2"], ["grpc-exp", "h2"]))


def test_refreshes_at_once_and_after_a_killed_gateway_keep_the_login(world, shop):
    def refresh():
        statuses.append(shop.send(f"{LOGIN}/token", refresh_token=shop.tokens[1])[0])

    shop.sign_in().run()
    statuses, threads = [], [threading.Thread(target=refresh) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    world.gateway.kill()
    world.gateway.start()
    refresh()
    assert statuses == [200] * 5 and shop.is_signed_in() and not world.rejected


def test_to_name_a_host_does_not_open_it(world):
    closed = Sandbox(world, "c105ed", policy=Policy("allowlist")).sign_in()
    closed.run()
    assert closed.is_real and not closed.led
    closed.ask(SYNC_HOST, {"hosts": [MAIL]}, SYNC_PATH)
    assert closed.send(f"{MAIL}/mcp")[0] == 403 and not world.requests


def test_a_login_that_the_gateway_cannot_carry_stays_as_it_is(world, shop):
    unreachable = ("http://localhost:3000/mcp", f"http://{MAIL}/mcp", f"https://{MAIL}:8443/mcp", "https://[")
    for url in (*unreachable, "https://has-no-certificate.example.com/mcp", f"https://{OTHER}/mcp"):
        shop.sign_in(url, "").run().end()
        assert shop.is_real, url
    shop.sign_in(f"https://{MAIL}/needs-a-client-certificate").run().end()
    assert shop.is_real
    for issuer in (f"https://{OTHER}", f"http://{LOGIN}"):
        shop.sign_in(URL, issuer).run().end()
        assert shop.is_real, issuer
    assert not shop.led


def test_a_login_waits_for_the_end_of_an_agent_that_may_have_a_connection_past_the_gateway(world, shop):
    run = shop.run()
    with subprocess.Popen([AGENT.name], executable="cat", stdin=subprocess.PIPE):
        shop.sign_in()
        run.sync()
        shop.run().end()
        assert shop.is_real
    run.end()
    assert not shop.is_real and shop.is_signed_in()


def test_a_login_follows_a_moved_project_and_returns_to_a_home_without_inject_keys(world, shop):
    shop.sign_in().run()
    (moved := Sandbox(world, "b106ed", shop.home.rename(world.root / "moved"))).run()
    Sandbox(world, "5a0b00").sign_in().run()
    assert moved.led == [LOGIN, MAIL] and moved.is_signed_in()

    start = Start(moved.home, "/project", moved.home, None, {})
    McpSync(AGENT, AGENT.mcp_keyring, start, Sandbox(world, "b106ed", releases=True).ask).release()
    assert [*moved.tokens] == world.secrets[:2]


def test_a_silent_stream_ends_with_its_client(world, shop):
    shop.sign_in().run()
    (client := shop.way.https(MAIL)).request(
        "GET", "/sse", headers={"Authorization": f"Bearer {shop.tokens[0]}"}
    )
    with client.getresponse() as reply:
        assert reply.readline() == b"event: endpoint\n" and world.streams
    client.close()
    until(lambda: not world.streams)
