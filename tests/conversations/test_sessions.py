"""Conversations of the real agents, through the installed command."""

from collections import Counter

from pydantic import TypeAdapter

from aibox.conversations.command import SessionsReport
from aibox.store import layout
from tests.support.machine import docker
from tests.transcripts import Claude, Codex


def test_real_conversations_in_three_projects_are_listed_found_counted_and_resumed(
    machine, agents, shop, blog, terminal
):
    api = machine.project("it's an äpi")
    shop.claude("--yolo", "-p", "RUN: echo refunds")
    shop.claude("--continue", "-p", "the Heron flies at dawn")
    shop.claude("--continue", "-p", "last words")
    blog.claude("-p", "about \x1b[31mfeeds")
    api.codex("--yolo", "RUN: echo Ошибка входа")
    machine.aibox("stop", "--all")

    listed = {each["project"]: each for each in machine.json("sessions", "list")["sessions"]}
    assert {path: (each["agent"], each["title"], each["messages"]) for path, each in listed.items()} == {
        str(shop.path): ("claude", "RUN: echo refunds", 6),
        str(blog.path): ("claude", "about \x1b[31mfeeds", 2),
        str(api.path): ("codex", "RUN: echo Ошибка входа", 2),
    }
    assert {(each["origin"], each["state"]) for each in listed.values()} == {("sandbox", "stopped")}
    assert "\x1b" not in machine.aibox("sessions", "list").stdout
    shops, apis = listed[str(shop.path)]["id"], listed[str(api.path)]["id"]
    found = machine.aibox("sessions", "search", "heron FLIE").stdout.splitlines()
    assert len(found) == 3 and shops in found[1] and "user: the Heron flies at dawn" in found[2]
    assert [each["id"] for each in machine.json("sessions", "search", "ШИБК")["sessions"]] == [apis]

    document = machine.aibox("sessions", "export", shops[:8]).stdout
    said = ["## User", "Bash: echo refunds", "done: refunds", "echo: the Heron", "echo: last words"]
    assert sorted(said, key=document.index) == said and "system-reminder" not in document

    billed = Counter()
    for row in machine.json("usage")["rows"]:
        billed[row["project"]] += row["input_tokens"] + 1000 * row["output_tokens"]
    reply = 100 + 1000 * 10
    assert billed == {str(shop.path): 4 * reply, str(blog.path): reply, str(api.path): 2 * reply}

    on_bwrap = {"AIBOX_RUNTIME": "bwrap"}  # it is looked for in each store
    blog.aibox("sessions", "resume", shops[:8], "--yolo", "-p", "back again", env=on_bwrap)
    api.codex("resume", apis, "back too")
    again = machine.json("sessions", "search", "echo: back")["sessions"]
    assert [(each["id"], each["messages"]) for each in again] == [(apis, 4), (shops, 8)]

    screen = terminal(shop, columns=80)
    screen.type("aibox sessions list && aibox usage")
    screen.expect(rf"^{shops[:8]} +\d+[sm] +- +claude +shop +8 +RUN: echo refunds")
    screen.expect(r"^\d{4}-\d\d-\d\d .*█")
    screen.expect(r"^total +900 +90 ")


def test_the_hosts_own_conversations_need_no_store(machine, tmp_path):
    assert machine.json("sessions", "list")["sessions"] == []
    talk = Claude(machine.home).chat("mine", "ok")
    Codex(machine.home).chat("also mine", "ok")
    Claude(tmp_path / "given").chat("given", "ok").path.with_name(talk.path.name).write_bytes(
        talk.path.read_bytes()
    )
    Claude(machine.home / "old").chat("configured", "ok")
    machine.configure('claude_dirs = ["~/old/.claude", "/unplugged"]')
    given = ["--claude-dir", tmp_path / "given/.claude"]

    report = machine.json("sessions", "list", *given)
    listed = report["sessions"]
    model = TypeAdapter(SessionsReport)
    assert model.dump_python(model.validate_python(report), mode="json") == report
    assert sorted((each["title"], each["origin"], each["resumable"]) for each in listed) == [
        ("also mine", "host", False),
        ("configured", str(machine.home / "old/.claude"), False),
        ("given", str(given[1]), False),
        ("mine", "host", False),
    ]
    rows = machine.json("usage", *given)["rows"]
    assert sum(row["input_tokens"] for row in rows) == 400 and all(row["cost_usd"] > 0 for row in rows)
    mine = next(each["id"] for each in listed if each["title"] == "mine")
    assert "/code/shop, is gone" in machine.aibox("sessions", "resume", mine, code=1).stderr
    old = next(each["id"] for each in listed if each["title"] == "configured")
    assert "no sandbox can take it up" in machine.aibox("sessions", "resume", old, code=1).stderr
    missing = machine.aibox("sessions", "export", "nothing", code=1).stderr
    assert (
        "no conversation has the id 'nothing'" in missing and "/unplugged is not a Claude folder" in missing
    )
    assert "not a Claude folder" in machine.aibox("usage", "--claude-dir", tmp_path, code=2).stderr
    assert not machine.containers("helper") and not machine.json("status")["sandboxes"]


def test_a_folder_whose_name_is_not_utf_8_is_a_project_like_any_other(machine):
    record = '{"type":"assistant","message":{"content":"odd","usage":{"input_tokens":1}}}'
    project = layout.project("/caf\udce9")
    folder = f"{project}/home/.claude/projects/x"
    machine.in_store(
        f"echo 3 >.aibox-layout; mkdir -p {folder}; printf '/caf\\351' >{project}/.aibox-path;"
        f" echo '{record}' >{folder}/a.jsonl"
    )
    assert machine.json("sessions", "list")["sessions"][0]["project"] == "/caf\udce9"
    assert machine.json("usage")["rows"][0]["project"] == "/caf\udce9"
    assert "/caf" in machine.aibox("sessions", "export", "a").stdout


def test_an_old_store_is_read_and_not_migrated(machine):
    record = '{"type":"user","cwd":"/code/shop","message":{"content":"from the bash days"}}'
    machine.in_store(
        f"mkdir -p .claude/projects/-code-shop; echo '{record}' >.claude/projects/-code-shop/a.jsonl"
    )
    everything = "find . -printf '%p %s %T@ %U\\n'"
    before = machine.in_store(everything)
    [found] = machine.json("sessions", "search", "bash day")["sessions"]
    assert (found["id"], found["project"], found["origin"]) == ("a", "/code/shop", "old-layout")
    assert machine.in_store(everything) == before

    volume = f"{machine.namespace}-auth-node"
    line = f"mkdir -p /v/projects/-code-shop; echo '{record}' >/v/projects/-code-shop/b.jsonl"
    docker("run", "--rm", f"--volume={volume}:/v", "node:24-bookworm", "sh", "-c", line)
    assert f"- Origin: {volume}\n" in machine.aibox("sessions", "export", "b").stdout


def test_an_engine_that_is_down_is_a_failure_and_not_an_empty_list(offline):
    done = offline.aibox("sessions", "list", "--json", code=1)
    assert done.stdout == "" and "Docker" in done.stderr
