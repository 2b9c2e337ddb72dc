"""Both pages in real Chromium, with real sandboxes and the real Claude Code behind them."""

import shlex
import urllib.error
import urllib.parse
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.pages import visiting
from tests.support.machine import RUNTIMES
from tests.support.waiting import until
from tests.transcripts import Claude

LINK = "https://claude.ai/code/session_01Ab"
NO_KEY = dict.fromkeys(
    ["ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
)
SIGN_IN = """echo '{"claudeAiOauth": {"accessToken": "made-up"}}' >/.aibox/logins/claude/.credentials.json"""
# For as long as that Claude runs, since it may write over its file at any time.
KEEP_LINK = """
file=$(grep -l idle ~/.claude/sessions/*.json) || exit
trap '' HUP
while [ -e $file ]; do
    grep -q bridgeSessionId $file || sed -i 's/^{/{"bridgeSessionId":"session_01Ab",/' $file
    sleep 0.1
done </dev/null >/dev/null 2>&1 &
"""


def running(machine):
    """The arguments of each detached Claude."""
    commands = [
        each["command"] for each in machine.json("ps", "--all")["programs"] if each["state"] == "running"
    ]
    return [command[1:] for command in commands if command[0] == "claude"]


def connect(project, page, *options):
    """claude.ai is out of reach, so the id that it would hand out is put where Claude keeps it."""
    until(lambda: project.run(*options, "sh", "-c", KEEP_LINK, code=None).returncode == 0, "an idle Claude")
    expect(page.locator(f"#facts a[href='{LINK}']")).to_be_visible()


def press(page, row, name, *, confirm=False):
    row.click()
    page.locator("#actions").get_by_role("button", name=name).click()
    if confirm:
        page.get_by_role("dialog").get_by_role("button", name=name).click()


def test_the_page_for_all_projects(machine, agents, shop, blog, browser, terminal):
    machine.configure("inject_keys = false")  # so that a made-up login can be put in place
    blog.claude("--workspace", "fix", "-p", "the heron in the workspace")
    Claude(machine.home).chat("on the host", "ok")
    [talk] = machine.json("sessions", "search", "heron")["sessions"]
    opened, tools = machine.root / "opened", machine.root / "tools"
    tools.mkdir()
    for name in ("browser", "xterm"):
        (tools / name).write_text(
            f'#!/bin/sh\nprintf "%s\\0" "$@" >{opened}.part; mv {opened}.part {opened}-{name}'
        )
        (tools / name).chmod(0o755)
    env = {"BROWSER": str(tools / "browser"), "TERMINAL": str(tools / "xterm")}

    def given_to(name):
        file = opened.with_name(f"opened-{name}")
        return until(lambda: file.exists() and file.read_text().split("\0")[:-1], name)

    with shop.start("sessions", "--port", "0", env=env) as server:
        try:
            address = server.stdout.readline().strip()
            assert given_to("browser") == [address]
            port = urllib.parse.urlsplit(address).port
            assert "--port" in machine.aibox("sessions", "--port", port, code=1).stderr
            with visiting(browser, address) as page:
                row, hosts = (
                    page.locator(f"[data-id='{talk['id']}']"),
                    page.locator(".row", has_text="on the host"),
                )
                hosts.click()
                expect(page.locator("#actions").get_by_role("button")).to_have_text(["Copy"])

                row.click()
                expect(page.locator("#thread")).to_contain_text("echo: the heron")
                press(page, row, "Terminal")
                screen = terminal(shop)
                screen.type(shlex.join(given_to("xterm")[1:]))
                screen.expect("echo: the heron in the workspace")
                expect(row.locator(".state")).to_have_text("done")
                assert "a second one" in machine.aibox("sessions", "resume", talk["id"], code=1).stderr

                press(page, row, "Phone", confirm=True)
                expect(page.get_by_role("dialog")).to_contain_text("with ANTHROPIC_BASE_URL set")
                page.keyboard.press("Escape")
                resume = ("rc-resume", talk["id"][:8])
                assert "claude.ai login" in machine.aibox(*resume, "-y", env=NO_KEY, code=1).stderr
                assert machine.json("sessions", "search", "heron")["sessions"][0]["state"] == "waiting"
                assert running(machine) == []

                blog.aibox("--workspace", "fix", "shell", SIGN_IN)
                assert "is active" in machine.aibox(*resume, env=NO_KEY, code=1).stderr
                with shop.start(*resume, "-y", env=NO_KEY) as resuming:
                    until(lambda: running(machine), "its agent to start")
                    connect(blog, page, "--workspace", "fix")
                    link, code = resuming.communicate()
                assert link == f"{LINK}\n" and "█" in code
                press(page, row, "Phone", confirm=True)
                expect(page.get_by_role("img", name="QR code")).to_be_visible()
                page.keyboard.press("Escape")
                assert running(machine) == [["--resume", talk["id"], "--remote-control"]]

                press(page, row, "Stop", confirm=True)
                expect(row.locator(".state")).to_have_count(0)
                opened.with_name("opened-xterm").unlink()
                page.get_by_role("button", name="New", exact=True).click()
                page.get_by_role("combobox", name="Where").select_option("fix")
                page.get_by_role("button", name="In a terminal").click()
                assert given_to("xterm")[-4:] == ["-C", str(blog.path), "--workspace", "fix"]

                page.get_by_role("link", name="Usage").click()
                expect(page.locator(".totals").get_by_text("100", exact=True)).to_be_visible()
                page.get_by_role("button", name="Close").click()
                expect(page.locator("body")).to_contain_text("The page is closed")
            assert server.wait(60) == 0
        finally:
            server.kill()


def status_of(address, method="GET", **headers):
    """As a browser would ask, which takes any name under localhost for this machine."""
    place = urllib.parse.urlsplit(address)
    direct = place._replace(netloc=f"127.0.0.1:{place.port or 80}").geturl()
    request = urllib.request.Request(direct, method=method, headers={"Host": place.netloc} | headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code
    except urllib.error.URLError:
        return None


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.mainly("bwrap")
def test_the_page_for_one_project(machine, agents, shop, browser):
    shop.claude("-p", "the heron of the shop")
    Claude(machine.home).chat("on the host", "ok")
    address = shop.aibox("serve").stdout.strip()
    assert shop.aibox("serve").stdout.strip() == address
    assert status_of(address.partition("?")[0]) == status_of(address, Origin="http://example.com") == 403

    with visiting(browser, address) as page:
        expect(page.locator(".title")).to_have_text(["the heron of the shop"])
        old = page.locator(".row", has_text="heron")
        name = old.get_attribute("data-id")
        press(page, old, "Resume")
        expect(old.locator(".state")).to_contain_text("done")
        assert [one["reason"] for one in shop.json("checkpoints")["checkpoints"]].count("before claude") == 2
        assert status_of(address.replace("/?", f"/api/resume?id={name}&"), "POST") == 409
        connect(shop, page)
        press(page, old, "Stop", confirm=True)
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        expect(page.get_by_role("link", name="Changes")).to_have_count(0)
        assert status_of(address.replace("/?", "/api/host/sandboxes?")) == 404
        assert status_of(address.replace("/?", "/api/host/undo?"), "POST") == 404

        page.get_by_role("button", name="New", exact=True).click()
        new = page.locator(".row", has_text="New conversation")
        new.click()
        expect(page.locator("#facts a")).to_have_attribute("href", "https://claude.ai/code")
        expect(page.locator("#composer")).to_be_hidden()
        assert running(machine) == [["--session-id", new.get_attribute("data-id"), "--remote-control"]]

    # The agent's own way, which `serve stop` leaves alone.
    line = f"RUN: aibox-sessions search HERON; aibox-sessions resume {name[:8]} || true"
    said = shop.claude("--yolo", "-p", line).stdout
    assert f"{name} " in said and "did not connect" in said
    assert "1 agent" in shop.aibox("serve", "stop").stderr
    assert status_of(address) in (None, 502)
    assert running(machine) == [["--resume", name, "--remote-control"]]
    [revived] = [each for each in machine.json("sessions", "list")["sessions"] if each["id"] == name]
    shop.aibox("send", revived["program"], "still there?")
    until(
        lambda: machine.json("sessions", "search", "echo: still there")["sessions"], "its transcript to grow"
    )
