import pytest

from aibox.agents.inside.status import Live, Placed
from aibox.conversations.inside import library, phone
from aibox.core.errors import AiboxError
from tests.transcripts import Claude, Codex


def agent(conversation, project="/code/shop", name="claude", remote=None):
    return Placed(project, None, Live(name, conversation, "working", 7, None, remote, 0, 0, 1e9, 1e9))


def test_an_agent_marks_only_its_own_sandboxs_conversation(plain, sandbox_home):
    mine, other = (
        Claude(sandbox_home).chat("mine", "ok"),
        Claude(plain.home("/code/blog")).chat("other", "ok"),
    )
    agents = [agent(mine.id), agent(other.id), agent("unwritten"), agent(""), agent("x", name="nobody")]
    found = library.laid_over(library.Listing(plain.list()), agents, add_new=False).conversations
    assert {each.title: each.state for each in found} == {"mine": "working", "other": "stopped"}
    found = library.laid_over(library.Listing(), agents[2:], add_new=True).conversations
    assert [(each.id, each.messages, each.link) for each in found] == [("unwritten", 0, None)]


@pytest.mark.parametrize(
    ("remote", "ending"), [("session_01Ab", "01Ab"), ("cse_01Ab", "01Ab"), (None, None), ("a/../b", None)]
)
def test_a_link_is_made_only_from_claude_ais_own_id(remote, ending):
    assert library.link(agent("a", remote=remote).live) == (
        ending and f"https://claude.ai/code/session_{ending}"
    )


def test_what_cannot_go_to_the_phone_says_what_to_do_instead(plain, sandbox_home):
    Codex(sandbox_home, time=2e9, name="c").chat("codex's", "ok")
    Claude(plain.root).chat("nobody's", "ok")
    hints = []
    for conversation in plain.list():
        with pytest.raises(AiboxError) as refusal:
            phone.require_suits(conversation)
        hints.append(refusal.value.hint)
    assert hints[0].endswith("aibox -C /code/shop run codex resume c") and "sessions export" in hints[1]
