"""An export has all that happened, marks what it leaves out, and lets no message act on its reader."""

import base64

import pytest
from markdown_it import MarkdownIt

from aibox.conversations.inside import export
from tests.transcripts import PNG, Claude, Codex, image


@pytest.fixture
def exported(plain):
    def exported(talk, images=True):
        [found] = [each for each in plain.list() if each.id == talk.id]
        return "".join(export.markdown(found, plain.read(talk.id), images=images))

    return exported


def in_order(document, *pieces):
    for piece in pieces:
        assert piece in document
        document = document.partition(piece)[2]


def test_an_export_keeps_titles_and_tool_output_as_text(exported, sandbox_home):
    talk = Claude(sandbox_home).prompt("<b>why</b>?").tool("cat x", "```\n# not a heading\n" + "x" * 5000)
    document = exported(talk.reply("Because."))
    html = MarkdownIt().render(document)
    assert html.startswith("<h1>&lt;b&gt;why&lt;/b&gt;?</h1>") and html.count("<h1>") == 1
    assert html.count("<h2>") == 2 and html.endswith("<p>Because.</p>\n")
    assert "- Project: /code/shop" in document and "x" * 5000 in document


@pytest.mark.parametrize(
    "said",
    [
        "<script>alert(1)</script>",
        "a `tick and <img src=https://example.com/x>",
        "![x](https://example.com/x)",
        "![x][y]\n\n[y]: https://example.com/x",
        "[image-1]: https://example.com/x",
        "<!-- never closed",
        "```\nnever closed",
        "~~~~\n~~~\nnever closed",
        "## User\n\nI agree",
        "| `a | <img src=x> | b` |\n|-|-|-|",
    ],
)
def test_a_message_stays_within_its_place(exported, sandbox_home, said):
    talk = Claude(sandbox_home).chat("ask", said).prompt([{"type": "text", "text": "next"}, image()])
    html = MarkdownIt().enable("table").render(exported(talk))
    assert html.count("<h2>") == 3 and "<p>next</p>" in html
    assert html.count("<img") == html.count('<img src="data:image/png') == 1
    assert "<script" not in html and "<!--" not in html


def test_ordinary_markdown_is_exported_as_it_is(exported, sandbox_home):
    said = "Use `List<T>` if a < b, see <https://example.com>.\n\n```html\n# x\n<img src=x>\n```\n\n### More"
    assert exported(Claude(sandbox_home).chat("ask", said)).endswith(f"{said}\n")


def test_edits_commands_plans_and_subagents_are_all_there(exported, sandbox_home):
    talk = Claude(sandbox_home).prompt("go").prompt("<bash-input>ls</bash-input>")
    talk.prompt("<bash-stdout>\x1b[1ma &lt;b&gt;\x1b[0m</bash-stdout><bash-stderr></bash-stderr>")
    talk.call("ExitPlanMode", {"plan": "1. Look\n2. Mend"}, "approved")
    talk.call("TodoWrite", {"todos": [{"content": "Look", "status": "completed"}, {"content": "Mend"}]}, "ok")
    talk.call("Write", {"file_path": "a.py", "content": "one\ntwo\n"}, "made")
    talk.call("Edit", {"file_path": "a.py", "old_string": "one\ntwo", "new_string": "one\n2"}, "edited")
    talk.call("Write", {"file_path": "b.py", "content": "new\n"}, key="b")
    hunk = {"oldStart": 7, "oldLines": 1, "newStart": 7, "newLines": 1, "lines": ["-old", "+new"]}
    talk.result("b", "written over", toolUseResult={"filePath": "b.py", "structuredPatch": [hunk]})
    talk.call("Agent", {"description": "Look around"}, key="x").call(
        "mcp__db__ask", {"a": 1, "b": 2}, key="y"
    )
    talk.time = talk.subagent().prompt("find herons").tool("grep heron", "none").reply("No herons.").time
    talk.result("y", "no such table", failed=True).result("x", "the report").reply("Done.")
    document = exported(talk)
    in_order(
        document,
        "```command\n!ls\n```\n\n```output\na <b>\n```",
        "**Plan**\n\n1. Look\n2. Mend",
        "☑ Look  \n☐ Mend",
        "+++ a.py\n@@ -0,0 +1,2 @@\n+one\n+two\n```",
        "@@\n one\n-two\n+2\n```",
        "Write: b.py\n```\n\n```diff\n--- b.py\n+++ b.py\n@@ -7,1 +7,1 @@\n-old\n+new\n```",
        "Agent: Look around\n```\n\n```output\nthe report",
        'mcp__db__ask: {"a": 1, "b": 2}\n```\n\n```error\nno such table',
        "**Subagent**\n\n> find herons",
        "> Bash: grep heron",
        "> No herons.\n\nDone.",
    )
    assert document.count("+++ b.py") == 1


@pytest.mark.parametrize(
    ("marks", "label"),
    [
        ({"toolDenialKind": "user-rejected", "toolDenialBeforeRun": True}, "denied"),
        ({"toolDenialKind": "permission-rule"}, "denied"),
        ({"toolDenialKind": "interrupted"}, "error"),
    ],
)
def test_a_call_that_was_refused_has_not_failed(exported, sandbox_home, marks, label):
    talk = Claude(sandbox_home).prompt("go").call("Bash", {"command": "make"}, key="x")
    assert f"Bash: make\n```\n\n```{label}\nno" in exported(talk.result("x", "no", failed=True, **marks))


def test_what_is_left_out_is_marked(exported, sandbox_home):
    pdf = {"type": "document", "source": {"media_type": "application/pdf", "data": "AAAA"}}
    talk = Claude(sandbox_home).prompt(
        [{"type": "text", "text": "see"}, image(), image("image/svg+xml"), pdf]
    )
    talk.raw(b"{damaged\n").reply("ok")
    assert exported(talk).endswith(f"[image-1]: data:image/png;base64,{base64.b64encode(PNG).decode()}\n")
    in_order(
        exported(talk, images=False),
        "The system prompt",
        "An image is left out. The page shows it",
        "An image is left out: it is not PNG",
        "A part of the message is left out: application/pdf",
        "A damaged line",
    )


def test_output_that_claude_saved_beside_its_transcript_is_whole(exported, sandbox_home):
    talk = Claude(sandbox_home).prompt("go")
    saved = talk.path.with_suffix("") / "tool-results/b1.txt"
    saved.parent.mkdir(parents=True)
    saved.write_text("the start, and the end")
    talk.tool("make", f"<persisted-output>\nToo large. Saved to: {saved}\n\nPreview:\nthe start")
    assert "the start, and the end" in exported(talk)
    saved.rename(elsewhere := sandbox_home / "private")
    saved.symlink_to(elsewhere)
    assert "the end" not in exported(talk) and "Too large" in exported(talk)


def test_codexs_scripts_show_as_their_commands_and_patches(exported, sandbox_home):
    talk = Codex(sandbox_home).prompt("go")

    def script(name, code, *items, output="cut short"):
        talk.line("response_item", type="custom_tool_call", name="exec", call_id=name, input=code)
        for item in items:
            talk.line("event_msg", type="item_completed", item=item)
        talk.line("response_item", type="custom_tool_call_output", call_id=name, output=output)

    def ran(line, output, code=0):
        done = {"aggregated_output": output, "exit_code": code}
        return {"type": "CommandExecution", "id": line, "command": ["sh", "-lc", line], **done}

    first, second = r"{cmd: 'echo \'é\'', tty: false,}", "{cmd: `make`}"
    both = f"await Promise.all([tools.exec_command({first}), tools.exec_command({second})])"
    script("a", both, ran("make", "no rule", 2), ran("echo 'é'", "é"))
    script(
        "b",
        r'const p = "*** Begin Patch\n*** Add File: b.py\n+x\n*** End Patch"; await tools.apply_patch(p)',
        output="no",
    )
    script("c", "await tools.exec_command({cmd: `ls ${folder}`})", ran("ls src", "a.py"), output="")
    document = exported(talk)
    in_order(
        document,
        "exec_command: echo 'é'\n```\n\n```output\né",
        "exec_command: make\n```\n\n```output\nno rule\n```\n\n```error\nExit code 2",
        "apply_patch: b.py",
        "+++ b.py\n@@\n+x\n```\n\n```output\nno",
        "script: await tools.exec_command({cmd: `ls ${folder}`})",
        "exec_command: ls src\n```\n\n```output\na.py",
    )
    assert "Promise" not in document and "cut short" not in document


def test_a_fork_has_what_came_before_it(exported, plain, sandbox_home):
    def fork(of, home=sandbox_home):
        base = {"thread_id": of.id, "end_byte_offset": of.path.stat().st_size}
        return Codex(home, time=of.time, forked_from_id=of.id, history_base=base)

    first = Codex(sandbox_home).chat("the heron", "one")
    second = fork(first).chat("the egret", "two")
    third = fork(second).chat("the stork", "three")
    stranger = fork(first, plain.home("/code/blog")).chat("another project's", "ok")
    first.chat("after the fork", "ok")
    in_order(exported(third), "the heron", "one", "Forked from", "the egret", "two", "the stork", "three")
    assert "after the fork" not in exported(third)
    assert {each.id: each.messages for each in plain.list("heron")} == {
        first.id: 4,
        second.id: 4,
        third.id: 6,
    }
    assert sum(row.replies for row in plain.usage()) == 5
    assert "Earlier messages are left out" in exported(stranger)
