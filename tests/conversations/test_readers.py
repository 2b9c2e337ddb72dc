import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aibox.agents.inside import calls
from aibox.agents.inside.transcripts import Call, Text, database_reader, readers
from aibox.core.agent import builtin_agents
from tests.transcripts import Claude, Codex


def test_each_agent_has_a_reader_that_covers_its_history():
    assert readers().keys() == builtin_agents().keys()
    for name, reader in readers().items():
        assert set(builtin_agents()[name].history) <= {
            os.path.join(reader.FOLDER, source) for source in reader.SOURCES
        }


def test_a_title_is_the_users_then_claudes_then_the_summary_then_the_first_prompt(plain, sandbox_home):
    talk = Claude(sandbox_home).chat("fix the\n  login", "Fixed.", "thanks")
    assert plain.titles() == ["fix the login"]
    for record, title in [
        ({"type": "summary", "summary": "Old style"}, "Old style"),
        ({"type": "ai-title", "aiTitle": "Login fix"}, "Login fix"),
        ({"type": "custom-title", "customTitle": "Mine"}, "Mine"),
        ({"type": "ai-title", "aiTitle": "Later"}, "Mine"),
        ({"type": "custom-title", "customTitle": "Renamed"}, "Renamed"),
    ]:
        talk.add(**record)
        assert plain.titles() == [title]


def test_only_what_the_user_typed_is_a_prompt(plain, sandbox_home):
    talk = Claude(sandbox_home)
    talk.prompt("a skill's text", isMeta=True).prompt("<command-name>/model</command-name>")
    talk.prompt("Caveat: these came from commands").prompt("<local-command-stdout>ok</local-command-stdout>")
    talk.prompt("So far: nothing", isCompactSummary=True).tool("ls", "a.txt")
    assert plain.list() == []

    talk.prompt([{"type": "text", "text": "<system-reminder>x"}, {"type": "text", "text": "hello"}])
    talk.reply("one", key="m").reply("two", key="m").reply("an aside", isSidechain=True)
    talk.add(
        parentUuid="p",
        isSidechain=False,
        attachment={"type": "queued_command", "prompt": "wait"},
        type="attachment",
    )
    [found] = plain.list()
    assert (found.title, found.messages, found.last_reply) == ("hello", 3, "two")
    assert plain.messages(talk.id) == [
        ("command", "/model"),
        ("output", "ok"),
        ("summary", "So far: nothing"),
        ("tool", "Bash: ls"),
        ("output", "a.txt"),
        ("user", "hello"),
        ("assistant", "one"),
        ("assistant", "two"),
        ("assistant", "an aside"),
        ("user", "wait"),
    ]


def test_subagents_are_part_of_their_parent(plain, sandbox_home):
    claude = Claude(sandbox_home).chat("claude's", "ok")
    claude.subagent().chat("look for herons", "none")
    Claude(sandbox_home, name="agent-1").prompt(
        "old herons", sessionId=claude.id, agentId="1", isSidechain=True
    )
    codex = Codex(sandbox_home).chat("codex's", "ok")
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": codex.id}}}
    Codex(sandbox_home, source=spawned).chat("look for egrets", "none")

    assert [each.messages for each in plain.list()] == [2, 2]
    assert plain.titles("for herons") == plain.titles("old herons") == ["claude's"]
    assert plain.titles("egrets") == ["codex's"]
    assert [row.input_tokens for row in plain.usage()] == [200, 200]


def test_codex_has_titles_in_a_file_of_their_own_and_an_archive(plain, sandbox_home):
    talk = Codex(sandbox_home).chat("port the parser", "Ported.")
    talk.line("response_item", type="function_call", name="shell", arguments='{"cmd": "make"}')
    assert plain.titles() == ["port the parser"]
    talk.title("Parser").title("Parser port")
    Codex(plain.home("/code/blog"), name=talk.id).title("Named by another project")
    (sandbox_home / ".codex/archived_sessions").mkdir()
    talk.path.rename(sandbox_home / ".codex/archived_sessions" / talk.path.name)
    assert [(each.id, each.title) for each in plain.list()] == [(talk.id, "Parser port")]
    assert plain.messages(talk.id)[-1] == ("tool", "shell: make")


KEYS = "type message content text usage payload info role id cwd timestamp attachment source subagent input"
WORDS = "user assistant attachment queued_command tool_use tool_result session_meta response_item event_msg"
KEYS += " data context result item command changes output"
WORDS += " session.start user.message tool.execution_start session.usage_record toolCall"
WORDS += " item_completed CommandExecution FileChange custom_tool_call custom_tool_call_output exec"
ANYTHING = st.recursive(
    st.none() | st.integers() | st.sampled_from([*WORDS.split(), "message", "token_count", "function_call"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=8,
)


@pytest.mark.parametrize("name", [name for name in readers() if not database_reader(name)])
@settings(max_examples=40, deadline=None)
@given(st.sampled_from(WORDS.split()), ANYTHING)
def test_a_record_of_any_shape_gives_only_storable_events(name, kind, anything):
    record = dict.fromkeys(KEYS.split(), anything) | {"type": kind}
    for event in readers()[name].read(record, {}):
        for part in calls.texts(event) if isinstance(event, Call) else [event]:
            assert isinstance(getattr(part, "text", ""), str)
        assert min(getattr(event, "tokens", [0])) >= 0


@pytest.mark.parametrize(
    ("agent", "record"),
    [
        (
            "codex",
            {
                "type": "event_msg",
                "payload": {
                    "type": "item_completed",
                    "item": {"type": "CommandExecution", "command": ["make"], "status": "declined"},
                },
            },
        ),
        ("copilot", {"type": "permission.completed", "data": {"result": {"kind": "cancelled"}}}),
        (
            "gemini",
            {
                "type": "gemini",
                "toolCalls": [
                    {
                        "status": "cancelled",
                        "result": [{"functionResponse": {"response": {"error": "User denied execution."}}}],
                    }
                ],
            },
        ),
    ],
)
def test_a_refused_call_does_not_look_as_if_it_ran(agent, record):
    roles = [event.role for event in readers()[agent].read(record, {}) if isinstance(event, Text)]
    assert [role for role in roles if role != "tool"] == ["denied"]
