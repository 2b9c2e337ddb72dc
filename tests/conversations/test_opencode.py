import json
import sqlite3

import pytest

from aibox.agents.inside.hooks import Start
from aibox.agents.inside.opencode import hooks
from aibox.conversations.inside import database, sources
from aibox.conversations.inside.corpus import Corpus

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE session (id PRIMARY KEY, parent_id, directory, title, time_updated);
    CREATE TABLE message (id PRIMARY KEY, session_id, time_created, time_updated, data);
    CREATE TABLE part (id PRIMARY KEY, message_id, session_id, time_updated, data);
"""
NOW = 1_790_000_000_000


@pytest.fixture
def db(tmp_path):
    (folder := tmp_path / "home/.local/share/opencode").mkdir(parents=True)
    opened = sqlite3.connect(folder / "opencode.db", isolation_level=None)
    opened.executescript(SCHEMA)
    yield opened
    opened.close()


@pytest.fixture
def corpus(tmp_path):
    return Corpus(sources.of_home(tmp_path, "home", sources.SANDBOX, "/shop", None), tmp_path / "index")


def say(db, session, role, words, parent=None):
    name = f"m{db.execute('SELECT count(*) FROM message').fetchone()[0]}"
    tokens = {"input": 100, "output": 7, "reasoning": 3, "cache": {"read": 5, "write": 0}}
    message = {"role": role, "modelID": "m", "tokens": tokens, "time": {"created": name}}
    db.execute("REPLACE INTO session VALUES (?, ?, '/shop', 'New session - 1', ?)", (session, parent, NOW))
    db.execute("INSERT INTO message VALUES (?, ?, ?, ?, ?)", (name, session, NOW, NOW, json.dumps(message)))
    part = json.dumps({"type": "text", "text": words})
    db.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?)", (name, name, session, NOW, part))


def test_a_live_database_is_followed_as_it_grows_and_shrinks(db, corpus):
    say(db, "ses_a", "user", "mend the webhook")
    [found] = corpus.listing().conversations
    assert (found.id, found.agent, found.title) == ("ses_a", "opencode", "mend the webhook")

    say(db, "ses_a", "assistant", "it is retried")
    say(db, "ses_sub", "assistant", "looked around", parent="ses_a")
    say(db, "ses_b", "user", "something else")
    assert [each.id for each in corpus.listing("retried").conversations] == ["ses_a"]
    said = [(each.text, bool(each.subagent)) for each in corpus.messages("ses_a")]
    assert said == [("mend the webhook", False), ("it is retried", False), ("looked around", True)]
    [used] = corpus.usage().conversations
    assert [tuple(bucket.tokens) for bucket in used.buckets] == [(100, 10, 5, 0, 0)] * 2

    db.execute("DELETE FROM session WHERE id = 'ses_b'")
    assert [each.id for each in corpus.listing().conversations] == ["ses_a"]


def test_an_endless_database_gives_a_warning(db, corpus, monkeypatch):
    monkeypatch.setattr(database, "_TIMEOUT_S", 0.1)
    say(db, "ses_a", "user", "hello")
    endless = "WITH n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT x session_id, x time_updated FROM n"
    db.executescript(f"DROP TABLE part; CREATE VIEW part AS {endless}")
    [warning] = corpus.listing().warnings
    assert "cannot read opencode/opencode.db of /shop" in warning


def test_a_link_to_another_projects_database_is_not_followed(db, tmp_path):
    say(db, "ses_a", "user", "hello")
    (folder := tmp_path / "other/.local/share").mkdir(parents=True)
    (folder / "opencode").symlink_to(tmp_path / "home/.local/share/opencode")
    assert (
        not Corpus(sources.of_home(tmp_path, "other", sources.SANDBOX, "/blog", None), None)
        .listing()
        .conversations
    )


def test_a_dropped_workspaces_conversations_can_be_read_and_resumed(db, corpus, tmp_path):
    say(db, "ses_a", "user", "in a copy")
    (folder := tmp_path / "home/.local/share/opencode/workspaces").mkdir()
    db.execute("VACUUM INTO ?", [str(folder / "try-7.db")])
    db.execute("DELETE FROM session")
    say(db, "ses_b", "user", "in the real folder")
    assert {each.id: each.resumable for each in corpus.listing().conversations} == {
        "ses_a": True,
        "ses_b": True,
    }
    assert [each.text for each in corpus.messages("ses_a")] == ["in a copy"]


@pytest.mark.parametrize("script", ["exit 1", "echo nonsense", "echo {}"])
def test_a_conversation_that_opencode_does_not_import_stays_where_it_is(db, corpus, tmp_path, capsys, script):
    say(db, "ses_a", "user", "in a copy")
    (folder := tmp_path / "home/.local/share/opencode/workspaces").mkdir()
    db.execute("VACUUM INTO ?", [str(folder / "try-7.db")])
    db.execute("DELETE FROM session")
    (program := tmp_path / "opencode").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    hooks.prepare(Start(tmp_path / "home", "/shop", tmp_path, None, {}, str(program), ["-s", "ses_a"]))
    assert "cannot take ses_a from" in capsys.readouterr().err
    assert [each.text for each in corpus.messages("ses_a")] == ["in a copy"]
