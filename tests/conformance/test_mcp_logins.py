"""The real agents sign in to an MCP server and go on using it, and no real token stays in the sandbox."""

import json
import re
import ssl
from contextlib import suppress
from pathlib import Path

import pytest

from aibox.core.agent import builtin_agents
from tests.agents.test_other_agents import point_at_model
from tests.conformance.test_logins import search
from tests.support.internet import AUTHORITY, Names
from tests.support.mcp import McpServer
from tests.support.waiting import until

pytestmark = pytest.mark.rootful  # for port 443

CLAUDE_CALL = "CALL: mcp__mail__inbox {}"
CODEX_CALL = "CALL: exec " + json.dumps({"code": "text((await tools.mcp__mail__inbox({})).content[0].text)"})
GEMINI_CALL = "CALL: mcp_mail_inbox {}"
ADDRESSES = [f"203.0.113.{number}" for number in range(130, 160)]
AUTHORIZE = r"https?://\S+/authorize\?[^\s\x07\x1b]+"


@pytest.fixture
def mail(machine, agents, start):
    return serve(machine, start, ADDRESSES)


def serve(machine, start, addresses):
    """Its tokens come from another host, as with most companies' sign-in."""
    machine.configure(f'ca_certs = ["{AUTHORITY}"]\n')
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*(Path(AUTHORITY).with_name(name) for name in ("site.pem", "site.key")))
    hosts = [f"{name}-{machine.namespace}.public.test" for name in ("mail", "login")]
    for address in addresses:
        with suppress(OSError):  # another test has it
            server = start(McpServer((address, 443), tls, *(f"https://{host}" for host in hosts)))
            Names(dict.fromkeys(hosts, address))
            return server
    raise AssertionError("no address is free")


def agree(project, url):
    project.run("curl", "-sS", "--noproxy", "*", McpServer.consent(url))


def sign_in(project, terminal, command):
    (screen := terminal(project, columns=600)).type(f"aibox {command}; echo ended $?")
    agree(project, screen.expect(AUTHORIZE)[0])
    screen.expect("^ended 0")


def claude_signs_in(project, terminal, url):
    project.claude("mcp", "add", "--transport", "sse" if url.endswith("sse") else "http", "mail", url)
    sign_in(project, terminal, "claude mcp login --no-browser mail")


def claude_reads(project, *options):
    return project.aibox(*options, "claude", "--yolo", "-p", CLAUDE_CALL).stdout.strip()


def codex_reads(project, *options):
    task = "run", "codex", "exec", "--skip-git-repo-check", *project.machine.codex_settings, CODEX_CALL
    return project.aibox(*options, "--yolo", *task).stdout.strip()


def enter(screen, prompt, line):
    """An Enter that comes with the text counts as a part of a paste."""
    screen.press("-l", line)
    screen.expect(re.escape(f"{prompt} {line}"))
    screen.press("Enter")


def has_token(project):
    return bool(project.shell(search(project)).stdout)


def is_held(project):
    return "REAL" in project.machine.in_store("grep -rsh REAL shared/secrets/_keyring || true")


@pytest.mark.mainly("docker")
def test_claudes_login_moves_to_the_gateway_which_refreshes_and_revokes_it(mail, shop, terminal):
    claude_signs_in(shop, terminal, f"{mail.origin}/mcp")
    assert not has_token(shop)
    mail.access.clear()
    assert claude_reads(shop) == "done: mail after 1 refreshes"
    assert not has_token(shop)
    shop.claude("mcp", "logout", "mail")
    assert set(mail.revoked) == set(mail.secrets[-2:]) and not mail.rejected


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.parametrize("client_auth", ["client_secret_post", "client_secret_basic"])
@pytest.mark.slow
def test_claudes_client_secret_moves_too_and_serves_the_next_sign_in(mail, shop, terminal, client_auth):
    mail.client_auth = client_auth
    claude_signs_in(shop, terminal, f"{mail.origin}/mcp")
    assert mail.clients and not has_token(shop)
    mail.access.clear()
    assert claude_reads(shop) == "done: mail after 1 refreshes"
    sign_in(shop, terminal, "claude mcp login --no-browser mail")
    assert "mail after" in claude_reads(shop)
    assert not has_token(shop) and not mail.rejected
    shop.claude("mcp", "logout", "mail")
    assert set(mail.secrets[-2:]) <= set(mail.revoked) and not mail.rejected and not is_held(shop)


def signs_in_while_running(project, terminal):
    (screen := terminal(project, columns=600)).type("aibox claude --yolo")
    screen.expect("❯")
    screen.type("/mcp")
    screen.expect("mail +needs")
    screen.press("Enter")
    screen.expect("Authenticate|Sign in")
    screen.press("Enter")
    agree(project, screen.expect(AUTHORIZE)[0])
    screen.expect("[Cc]onnected to mail")
    return screen


def reads_through_two_refreshes(mail, screen):
    for count in (1, 2, 3):
        screen.type(CLAUDE_CALL)
        screen.expect(rf"(done: mail after[\s\S]*){{{count}}}")
        mail.access.clear()
    assert mail.refreshes >= 2 and not mail.rejected


@pytest.mark.parametrize(
    ("route", "net", "lifetime_s"),
    [("mcp", "internet", 3600), ("sse", "internet", 60), ("mcp", "allowlist", 60), ("sse", "open", 3600)],
)
@pytest.mark.slow
def test_a_login_in_a_running_claude_moves_as_that_ends_and_serves_the_next(
    mail, machine, shop, terminal, route, net, lifetime_s
):
    mail.lifetime_s = lifetime_s  # with less than five minutes left, Claude refreshes before each request
    with machine.config_file.open("a") as config:
        config.write(f'net = "{net}"\n' + 'allow_hosts = ["*.public.test"]\n' * (net == "allowlist"))
    shop.claude("mcp", "add", "--transport", route.replace("mcp", "http"), "mail", f"{mail.origin}/{route}")
    screen = signs_in_while_running(shop, terminal)
    reads_through_two_refreshes(mail, screen)
    screen.type("/exit")
    until(lambda: not has_token(shop), "the token to move")
    (screen := terminal(shop, columns=600)).type("aibox claude --yolo")
    screen.expect("❯")
    until(lambda: mail.streams, "Claude to connect")
    reads_through_two_refreshes(mail, screen)
    assert not has_token(shop)
    screen.type("/exit")
    until(lambda: not mail.streams, "the gateway to close the stream")


@pytest.mark.slow
def test_the_hosts_of_a_server_that_nobody_has_signed_in_to_stay_as_they_were(mail, shop):
    shop.claude("mcp", "add", "--transport", "http", "mail", f"{mail.origin}/mcp")
    shop.claude("-p", "hi")
    assert mail.requests and "aibox lab" in shop.shell(f"curl -sv {mail.issuer} 2>&1").stdout


@pytest.mark.parametrize("net", ["allowlist", "internet"])
@pytest.mark.slow
def test_the_gateway_stops_ending_tls_at_a_sign_out(mail, machine, shop, terminal, net):
    def issuers():
        return re.findall(
            r"issuer:.*(aibox \w+)", shop.shell(f"curl -sv {mail.origin} {mail.issuer} 2>&1").stdout
        )

    with machine.config_file.open("a") as config:
        config.write(f'net = "{net}"\nallow_hosts = ["*.public.test"]\n')
    claude_signs_in(shop, terminal, f"{mail.origin}/mcp")
    assert issuers() == ["aibox gateway"] * 2
    shop.claude("mcp", "logout", "mail")
    assert issuers() == ["aibox lab"] * 2
    sign_in(shop, terminal, "claude mcp login --no-browser mail")
    assert "mail after" in claude_reads(shop) and not has_token(shop)


@pytest.mark.mainly("bwrap")
def test_codexs_login_moves_to_the_gateway_which_refreshes_it(mail, shop, terminal):
    mail.lifetime_s = 1
    sign_in(shop, terminal, f"codex mcp add mail --url {mail.origin}/mcp")
    assert not has_token(shop)
    mail.lifetime_s = 3600
    assert codex_reads(shop) == "done: mail after 1 refreshes"
    assert not has_token(shop) and not mail.rejected
    assert "Removed" in shop.aibox("codex", "mcp", "logout", "mail").stdout


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.slow
def test_geminis_login_moves_to_the_gateway_which_refreshes_it(machine, shop, terminal, start, model, here):
    machine.give_agents(["gemini"])
    machine.env |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": model}
    mail = serve(machine, start, [here])  # Gemini takes the lab's public addresses for reserved ones
    shop.aibox("net", "allow", f"{here}:443")
    server = {"httpUrl": f"{mail.origin}/mcp", "oauth": {"allowPrivateNetwork": True}}
    settings = json.dumps({"mcpServers": {"mail": server}})
    shop.shell("mkdir -p ~/.gemini; cat >~/.gemini/settings.json", input=settings)
    (shop.path / "xdg-open").symlink_to("/bin/true")  # Gemini waits for it, and the real one for the user
    (screen := terminal(shop, columns=600)).type("aibox shell 'PATH=$PWD:$PATH gemini --yolo'")
    screen.expect("1 MCP server")
    enter(screen, "*", "/mcp auth mail ")
    screen.expect("Do you want to continue")
    screen.press("Enter")
    agree(shop, screen.expect(AUTHORIZE)[0])
    screen.expect("reloaded tools")
    enter(screen, "*", GEMINI_CALL)
    screen.expect("mail after 0")
    shop.aibox("stop")
    assert not has_token(shop)
    shop.shell("""sed -i -E 's/("expiresAt": )[0-9]+/\\11/' ~/.gemini/mcp-oauth-tokens.json""")
    assert "mail after 1" in shop.aibox("gemini", "--yolo", "-p", GEMINI_CALL).stdout
    assert not has_token(shop) and not mail.rejected


@pytest.fixture(params=["internet-client_secret_post", "allowlist-client_secret_basic"])
def mail_for(request, machine, shop, start, model):
    net, client_auth = request.param.split("-")

    def prepare(name):
        machine.model = model
        machine.give_agents([name])
        mail = serve(machine, start, ADDRESSES)
        with machine.config_file.open("a") as config:
            config.write(f'net = "{net}"\nallow_hosts = ["*.public.test", "npm"]\n')
        mail.client_auth = client_auth
        point_at_model(name, machine, shop)
        return mail

    return prepare


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.slow
def test_opencodes_login_moves_to_the_gateway_which_refreshes_and_drops_it(mail_for, shop, terminal):
    mail = mail_for("opencode")
    settings = json.dumps({"mcp": {"mail": {"type": "remote", "url": f"{mail.origin}/mcp"}}})
    shop.shell("mkdir -p ~/.config/opencode; cat >~/.config/opencode/opencode.json", input=settings)
    sign_in(shop, terminal, "opencode mcp auth mail")
    assert not has_token(shop)
    mail.access.clear()
    task = "opencode", "--yolo", "run", "--model", "anthropic/claude-sonnet-4-5"
    assert "mail after 1" in shop.aibox(*task, input="CALL: mail_inbox {}\n").stdout
    assert not has_token(shop) and not mail.rejected and is_held(shop)
    lock = f"~/{builtin_agents()['opencode'].mcp_keyring.lock}"
    shop.shell(f"mkdir -p {lock}; touch -d yesterday {lock}")
    shop.aibox("opencode", "mcp", "logout", "mail")
    shop.shell(f"test ! -e {lock}")  # OpenCode has taken over the stale lock, so that is its own
    assert not is_held(shop)


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.slow
def test_pis_login_moves_to_the_gateway_which_refreshes_and_drops_it(mail_for, shop, terminal):
    mail = mail_for("pi")
    shop.aibox("pi", "mcp", "add", "mail", "--url", f"{mail.origin}/mcp", "--exposure", "direct")
    sign_in(shop, terminal, "pi mcp login mail")
    assert not has_token(shop)
    mail.access.clear()
    task = "pi", "--yolo", "--print", "--model", "anthropic/claude-sonnet-4-5"
    assert "mail after 1" in shop.aibox(*task, input=f"{CLAUDE_CALL}\n").stdout
    assert not has_token(shop) and not mail.rejected and is_held(shop)
    shop.aibox("pi", "mcp", "logout", "mail")
    assert not is_held(shop)


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.slow
def test_copilots_login_moves_to_the_gateway_which_refreshes_and_drops_it(mail_for, shop, terminal):
    mail = mail_for("copilot")
    shop.aibox("copilot", "mcp", "add", "--transport", "http", "mail", f"{mail.origin}/mcp")
    (screen := terminal(shop, columns=600)).type("aibox copilot --yolo")
    screen.expect("❯")
    enter(screen, "❯", "hello")  # until its servers have loaded, `/mcp` fails, and a prompt waits
    screen.expect("echo: ")
    enter(screen, "❯", "/mcp auth mail")
    agree(shop, screen.expect(AUTHORIZE)[0])
    screen.expect("Successfully authenticated")
    shop.aibox("stop")
    assert not has_token(shop)
    (screen := terminal(shop, columns=600)).type("aibox copilot --yolo")
    screen.expect("❯")
    for count in (0, 1):
        enter(screen, "❯", "CALL: mail-inbox {}")
        screen.expect(f"done: mail after {count}")
        mail.access.clear()
    assert not has_token(shop) and not mail.rejected and is_held(shop)
    shop.aibox("copilot", "mcp", "remove", "mail")  # it has no other way to sign out
    assert not is_held(shop) and not mail.rejected


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.slow
def test_logins_last_through_inject_keys_a_workspace_a_move_and_a_restore(mail, machine, shop, terminal):
    def inject_keys(value):
        machine.configure(f'ca_certs = ["{AUTHORITY}"]\ninject_keys = {value}\n')

    inject_keys("false")
    claude_signs_in(shop, terminal, f"{mail.origin}/sse")
    mail.lifetime_s = 1
    sign_in(shop, terminal, f"codex mcp add mail --url {mail.origin}/mcp")
    assert has_token(shop)
    for value in ("true", "false", "true"):
        inject_keys(value)
        assert "mail after" in codex_reads(shop)
        assert "mail after" in claude_reads(shop)
        assert has_token(shop) == (value == "false")
    assert "mail after" in codex_reads(shop, "--workspace", "fix")

    archive = machine.aibox("backup").stdout.strip()
    machine.aibox("stop", "--all")
    machine.in_store("rm -r shared/secrets/_keyring")
    moved = machine.project("moved")
    machine.aibox("restore", archive, "--yes", "--project", shop.path, "--map", f"{shop.path}={moved.path}")
    mail.access.clear()
    assert "mail after" in codex_reads(moved) and "mail after" in claude_reads(moved)
    assert not has_token(moved) and not mail.rejected


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.slow
def test_a_login_that_the_gateway_cannot_carry_goes_on_working(agents, machine, shop, terminal, start):
    server = start(McpServer(("127.0.0.1", 0), None, "", ""))
    server.origin = server.issuer = f"http://localhost:{server.server_address[1]}"
    machine.configure(f"host_ports = [{server.server_address[1]}]\n")
    claude_signs_in(shop, terminal, f"{server.origin}/mcp")
    server.access.clear()
    assert claude_reads(shop) == "done: mail after 1 refreshes"
