"""Running agents from the host's page: in real Chromium, with real agents in real workspaces."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from aibox.checkpoints.timeline import Timeline
from aibox.core.agent import builtin_agents
from tests.agents.test_other_agents import point_at_model
from tests.pages import visiting
from tests.support.waiting import until

MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def sessions(project, port=0):
    with project.start("sessions", "--no-open", "--port", port) as server:
        try:
            yield server.stdout.readline().strip(), server
        finally:
            server.kill()


def git(project, *args):
    line = ["git", "-C", project.path, "-c", "user.name=t", "-c", "user.email=t@t", *args]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout


def click(scope, name, role="button"):
    scope.get_by_role(role, name=name, exact=True).click()


def start(page, prompt, where, *, name=None, agent="Claude Code", yolo=False):
    click(page, "New")
    form = page.get_by_role("dialog")
    expect(form.get_by_role("combobox", name="Where")).to_have_value("")
    form.get_by_role("textbox", name="Prompt").press_sequentially(prompt)
    form.get_by_role("combobox", name="Where").select_option(label=where)
    form.get_by_role("combobox", name="Agent").select_option(label=agent)
    form.get_by_role("checkbox").set_checked(yolo)
    if name:
        form.get_by_role("textbox", name="Name").fill(name)
    click(form, "Start")


def reply(page, text):
    box = page.get_by_role("textbox", name="Reply")
    box.fill(text)
    click(page, "Send")
    expect(box).to_have_value("")


def post(page, address, route, **values):
    """As a second tab that has not caught up would."""
    return page.request.post(address.replace("/?", f"/api/host/{route}?"), data=values)


def waiting(page, address, agent="claude"):
    rows = page.request.get(address.replace("/?", "/api/sessions?")).json()["sessions"]
    return next({"program": row["program"], "since": row["since"]} for row in rows if row["agent"] == agent)


@pytest.fixture
def asking(machine, agents, shop):
    """Claude asks before each command, and aibox has run in the shop."""
    machine.configure('[agents.claude]\nflags = ["--permission-mode", "manual"]')
    machine.env["OPENAI_BASE_URL"] = f"{machine.model}/v1"
    shop.aibox("create")


def test_start_agents_answer_them_and_reply(asking, machine, shop, browser):
    with sessions(shop) as (address, server), visiting(browser, address) as page:
        composer, thread = page.locator("#composer"), page.locator("#thread")
        start(page, "--help\nRUN: touch allowed", "A new workspace", name="Not A Name")
        expect(page.get_by_role("dialog")).to_contain_text("cannot be a workspace's name")
        page.get_by_role("textbox", name="Name").fill("fix")
        click(page, "Start")
        expect(composer.locator(".asking")).to_contain_text("touch allowed")
        composer.get_by_text("Its terminal").click()
        expect(composer.locator(".terminal")).to_contain_text("Do you want")
        first = waiting(page, address)
        assert post(page, address, "reply", **first, text="1").status == 412
        click(composer, "Allow")
        expect(thread).to_contain_text("done:")

        reply(page, f"RUN: touch denied # {MARKUP}")
        expect(composer.locator(".asking")).to_contain_text(MARKUP)
        assert not post(page, address, "permit", **first, allow=True).ok
        click(page.locator("#actions"), "Phone")
        click(page.get_by_role("dialog"), "Phone")
        expect(page.get_by_role("dialog")).to_contain_text("Nothing was stopped")
        click(page, "OK")
        click(composer, "Deny")
        expect(page.locator("#facts .state")).to_have_text("done")
        expect(thread.locator(".badge")).to_have_text("denied")
        assert shop.aibox("work", "diff", "fix", "--name-status").stdout == "A\tallowed\n"

        start(page, "", "fix", agent="Codex")
        expect(page.locator("#title")).to_have_text("New conversation")
        expect(composer.locator(".terminal")).to_contain_text("OpenAI Codex")
        reply(page, "two\nlines")
        expect(thread).to_contain_text("echo: lines")
        expect(page.locator(".row")).to_have_count(2)
        expect(page.locator("#facts .state")).to_have_text("done")
        late = waiting(page, address, "codex") | {
            "since": 0
        }  # a reply answers no question, so it may be late
        assert post(page, address, "reply", **late, text="from a slow tab").ok
        expect(thread).to_contain_text("echo: from a slow tab")

        server.kill()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        expect(page.locator(".state")).to_have_count(0)
        expect(composer).to_be_hidden()
        with sessions(shop, urlsplit(address).port):
            page.reload()
            expect(page.get_by_role("heading")).to_contain_text("This address is old")


@pytest.mark.slow
def test_a_question_is_answered_by_an_option_or_in_words(asking, shop, browser):
    options = [{"label": label, "description": "A store"} for label in ("Postgres", "SQLite")]
    question = {"question": "Which database?", "header": "Store", "options": options, "multiSelect": False}
    call = f"CALL: AskUserQuestion {json.dumps({'questions': [question]})}"
    with sessions(shop) as (address, _), visiting(browser, address) as page:
        composer, thread = page.locator("#composer"), page.locator("#thread")
        start(page, call, "The real folder")
        expect(composer.locator(".asking")).to_contain_text("Which database?")
        assert post(page, address, "choose", **waiting(page, address), menu="other", number=1).status == 412
        click(composer, "SQLite")
        expect(thread.get_by_text("done:")).to_contain_text("SQLite")

        several = question | {"question": "And for tests?", "header": "Tests", "multiSelect": True}
        reply(page, f"CALL: AskUserQuestion {json.dumps({'questions': [question, several]})}")
        expect(composer.locator(".asking")).to_contain_text("And for tests?")
        for name in ("SQLite", "☐ Postgres", "Next", "Submit answers"):
            click(composer, name)
        expect(thread.get_by_text("done:").last).to_contain_text('"And for tests?"="Postgres"')
        expect(page.locator("#facts .state")).to_have_text("done")
        reply(page, f"CALL: AskUserQuestion {json.dumps({'questions': [several]})}")
        expect(composer.locator(".asking")).to_contain_text("And for tests?")
        for name in ("☐ Postgres", "☐ SQLite", "Submit"):
            click(composer, name)
        expect(thread.get_by_text("done:").last).to_contain_text("Postgres, SQLite")
        expect(page.locator("#facts .state")).to_have_text("done")

        reply(page, call)
        expect(composer.get_by_role("button", name="SQLite")).to_be_visible()
        reply(page, "2 of each")
        expect(thread.get_by_text("2 of each", exact=True)).to_be_visible()

        start(page, "RUN: touch unasked", "The real folder", agent="Codex", yolo=True)
        until((shop.path / "unasked").exists, "Codex to run it with no question")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode", "copilot", "pi"])
def test_each_agent_takes_a_prompt_that_is_also_a_subcommand(machine, shop, model, browser, name):
    machine.model = model
    if name in ("claude", "codex", "gemini"):
        machine.use_model(model)
        machine.env |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": model}
        machine.env["OPENAI_BASE_URL"] = f"{model}/v1"
    else:
        (shop.path / "opencode.json").write_text('{"model": "anthropic/claude-sonnet-4-5"}')
        point_at_model(name, machine, shop)
    machine.give_agents([name])
    shop.aibox("create")
    with sessions(shop) as (address, _), visiting(browser, address) as page:
        start(page, "mcp", "The real folder", agent=builtin_agents()[name].title)
        expect(page.locator("#reader")).to_contain_text("echo: mcp", timeout=240_000)
        reply(page, "and more")
        expect(page.locator("#reader")).to_contain_text("echo: and more")


def test_review_a_workspace_and_a_run(machine, agents, shop, browser):
    (shop.path / "cart.py").write_text("total = 1\n")
    git(shop, "init", "-q")
    git(shop, "add", ".")
    git(shop, "commit", "-qm", "Start")
    shop.claude("--workspace", "fix", "--yolo", "-p", f"RUN: echo 'total = 2 # {MARKUP}' > cart.py")
    shop.aibox("--workspace", "fix", "--detach", "run", "python3", "-m", "http.server", "8000")

    with sessions(shop) as (address, _), visiting(browser, address) as page:
        pane, dialog = page.locator(".pane"), page.get_by_role("dialog")
        page.locator(".row").click()
        click(page.locator("#actions"), "Changes", "link")
        expect(pane.locator(".lines > .added")).to_have_text(f"total = 2 # {MARKUP}")

        with page.context.expect_page() as opened:
            pane.locator(".servers a").click()
        site = opened.value
        expect(site.get_by_role("link", name="cart.py")).to_be_visible()
        assert site.evaluate("[document.referrer, window.opener]") == ["", None]
        with site.expect_response("**/api/host/*") as refused:  # even if it had the secret
            site.evaluate("url => void (location = url)", address.replace("/?", "/api/host/sandboxes?"))
        assert refused.value.status == 403
        site.close()

        shop.aibox("--workspace", "fix", "shell", "echo unread > late.txt")
        click(pane, "Apply")
        expect(pane.get_by_role("status")).to_contain_text("has changed since you read its diff")
        expect(pane.locator(".path")).to_have_text(["cart.py", "late.txt"])
        assert git(shop, "status", "--short") == ""

        click(pane, "Make a branch")
        dialog.get_by_role("textbox").press("Home")
        page.keyboard.type("agent/")
        page.keyboard.press("Enter")
        expect(pane.get_by_role("status")).to_contain_text("Made the branch agent/fix")
        assert git(shop, "show", "agent/fix:late.txt") == "unread\n"

        (shop.path / "cart.py").write_text("total = 3\n")
        click(pane, "Apply")
        expect(dialog).to_contain_text("cart.py")
        click(dialog, "Cancel")
        git(shop, "checkout", ".")
        click(pane, "Apply")
        expect(pane.get_by_role("status")).to_contain_text("Applied fix: 2 files changed")
        assert (shop.path / "late.txt").read_text() == "unread\n"

        shop.aibox("--workspace", "fix", "shell", "echo theirs > both.txt")
        (both := shop.path / "both.txt").write_text("ours\n")
        click(pane, "Refresh")
        click(pane, "Apply")
        click(dialog, "Apply with markers")
        expect(pane.get_by_role("status")).to_contain_text("1 conflict left for you")
        assert {"ours", "=======", "theirs"} < set(both.read_text().split())
        both.unlink()

        click(pane, "Drop")
        expect(dialog).to_contain_text("Drop fix, and end")
        shop.aibox("--workspace", "fix", "shell", "echo new > later.txt")
        click(dialog, "Drop")
        expect(dialog).to_contain_text("A later.txt")
        click(dialog, "Drop")
        expect(pane.get_by_role("status")).to_contain_text("Dropped fix")
        assert shop.json("work", "list")["workspaces"] == []

        shop.shell("rm late.txt; echo broken > cart.py")
        (shop.path / "mine.txt").write_text("mine")
        click(pane, "Refresh")
        expect(pane.locator(".path")).to_have_text(["cart.py", "late.txt"])
        click(pane, "Undo")
        expect(dialog).to_contain_text("bring back 1 file")
        assert not (shop.path / "late.txt").exists()
        click(dialog, "Undo")
        expect(pane.get_by_role("status")).to_contain_text("Undone")
        assert git(shop, "status", "--short") == " M cart.py\n?? late.txt\n?? mine.txt\n"
        assert MARKUP in (shop.path / "cart.py").read_text()
        latest = shop.json("checkpoints")["checkpoints"][0]["id"]
        assert post(page, address, "undo", project=str(shop.path), run=latest, seen="earlier").status == 412
        assert (
            post(page, address, "start", project=str(machine.home), agent="claude", prompt="").status == 404
        )


@pytest.mark.slow
def test_an_undo_offers_to_keep_an_edit_between_prompts(machine, agents, shop, browser):
    shop.aibox("--detach", "--yolo", "RUN: touch made")
    until((shop.path / "made").exists)
    [log] = machine.state_folder.glob("checkpoints/*/log")
    until(lambda: len({one.tree for one in Timeline(str(log.parent)).read()}) == 2, "the turn's end")
    (shop.path / "mine").touch()

    with sessions(shop) as (address, _), visiting(browser, address) as page:
        pane, dialog = page.locator(".pane"), page.get_by_role("dialog")
        page.locator(".row").click()
        click(page.locator("#actions"), "Changes", "link")
        click(pane, "Undo")
        expect(dialog).to_contain_text("may be your edits:\n  mine")
        click(dialog, "No")
        expect(dialog).to_contain_text("delete 1 file\n  made")
        click(dialog, "Undo")
        expect(pane.get_by_role("status")).to_contain_text("Undone")
    assert [path.name for path in shop.path.iterdir()] == ["mine"]
