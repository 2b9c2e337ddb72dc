import json
import shutil

import pytest

from aibox.conversations.inside import corpus, model, sources
from aibox.conversations.inside.corpus import Corpus
from aibox.conversations.inside.model import merged
from aibox.core.errors import AiboxError
from tests.transcripts import Claude, Codex


def owners(conversations):
    return {each.title: (each.project, each.workspace, each.origin, each.resumable) for each in conversations}


def everything(root):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [root, *root.rglob("*")]}


def test_the_home_decides_the_project_whatever_a_transcript_claims(plain):
    Claude(plain.home("/code/shop"), cwd="/code/blog").chat("liar", "ok")
    Codex(plain.home("/code/blog", "fix"), cwd="/code/blog").chat("in a workspace", "ok")
    Claude(plain.root, cwd="/code/unclaimed").chat("left by a migration", "ok")
    assert owners(plain.list()) == {
        "liar": ("/code/shop", None, "sandbox", True),
        "in a workspace": ("/code/blog", "fix", "sandbox", True),
        "left by a migration": ("/code/unclaimed", None, "old-layout", False),
    }


def test_a_flat_store_is_read_and_left_untouched(plain):
    Claude(plain.root, "/code/a-b").chat("known", "ok")
    Claude(plain.root, "/code/a/b").chat("shares its folder", "ok")
    state = {"projects": {"/code/a-b": {"last": "/code/a/b"}}}
    (plain.root / ".claude/.claude.json").write_text(json.dumps(state))
    before = everything(plain.root)
    assert owners(plain.list("OK")) == {
        "known": ("/code/a-b", None, "old-layout", True),
        "shares its folder": ("/code/a/b", None, "old-layout", False),
    }
    assert len(plain.usage()) == 2
    assert everything(plain.root) == before


def test_layout_2_is_read_and_left_untouched(plain, sandbox_home):
    talk = Claude(None, inside=sandbox_home.with_name("claude-projects") / "-code-shop").chat("two", "ok")
    (plain.root / ".aibox-layout").write_text("2\n")
    before = everything(plain.root)
    assert owners(plain.list()) == {"two": ("/code/shop", None, "old-layout", True)}
    assert plain.messages(talk.id) == [("user", "two"), ("assistant", "ok")]
    assert everything(plain.root) == before


def test_a_newer_layout_is_a_failure_and_not_an_empty_list(plain):
    (plain.root / ".aibox-layout").write_text("4\n")
    with pytest.raises(AiboxError, match="layout 4"):
        plain.list()


def test_the_hosts_folders_are_marked_and_a_copy_counts_once(plain, sandbox_home, tmp_path):
    home, backup = tmp_path / "me", tmp_path / "backup"
    Claude(sandbox_home).chat("everywhere", "ok")
    shutil.copytree(sandbox_home, tmp_path / "dotfiles")
    shutil.copytree(sandbox_home, backup)
    Codex(home).chat("mine", "ok")
    (home / ".claude").symlink_to(tmp_path / "dotfiles/.claude")
    Claude(home).chat("linked", "ok")
    Claude(backup).chat("saved", "ok")
    named = [*sources.of_claude_dir(backup), *sources.of_claude_dir(home / ".claude")]
    host = Corpus(sources.of_host(home, {}, named), tmp_path / "index")

    found = merged([host.listing(), corpus.listing(plain.job, None)]).conversations
    assert len(found) == 4
    assert {title: owner[2:] for title, owner in owners(found).items()} == {
        "everywhere": ("sandbox", True),
        "mine": ("host", False),
        "linked": ("host", False),
        "saved": (str(backup), False),
    }
    rows = model.by_day(corpus.usage(plain.job).conversations + host.usage().conversations)
    assert sum(row.input_tokens for row in rows) == 400
