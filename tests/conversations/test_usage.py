import time

import pytest

from aibox.config.rules import Price
from aibox.conversations.inside.model import UsageRow
from aibox.conversations.prices import priced
from aibox.conversations.usage import _print_tables
from tests.transcripts import NOON, Claude, Codex


def counts(rows):
    return [(r.input_tokens, r.output_tokens, r.cache_read_tokens, r.cache_write_tokens) for r in rows]


def test_a_reply_counts_once_over_its_lines_and_its_forks(plain, sandbox_home):
    cached = {"cache_read_input_tokens": 7, "cache_creation_input_tokens": 5}
    talk = Claude(sandbox_home).prompt("q").reply("a", "m1", usage=cached | {"output_tokens": 1})
    plain.usage()
    talk.reply("b", "m1", usage=cached)
    nothing = {"input_tokens": 0, "output_tokens": 0}
    Claude(sandbox_home).reply("b", "m1", usage=cached).chat("old fork", "c")
    Claude(sandbox_home).reply("b", "m1", usage=nothing).reply("error", model="<synthetic>", usage=nothing)
    assert counts(plain.usage()) == [(200, 20, 7, 5)]


def test_codexs_running_totals_become_what_each_reply_used(plain, sandbox_home):
    talk = Codex(sandbox_home).prompt("q").reply("a", {"cached_input_tokens": 40}).count()
    plain.usage()
    talk.reply("b")
    fork = Codex(sandbox_home, forked_from_id=talk.id)
    fork.total = talk.total
    fork.chat("fork", "c")
    copying = Codex(sandbox_home, forked_from_id=talk.id).raw(talk.path.read_bytes())
    talk.total = {}  # as after a resume, in older versions
    talk.line("turn_context", model="gpt-5", turn_id="later").reply("d")
    assert copying.id in {each.id for each in plain.list()}
    assert [row.model for row in plain.usage()] == ["gpt-5", "gpt-5-codex"]
    assert counts(plain.usage()) == [(100, 10, 0, 0), (260, 30, 40, 0)]


@pytest.fixture
def in_nepal():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "NPT-5:45")
        time.tzset()
        yield
    time.tzset()


def test_days_are_the_users_own(plain, sandbox_home, in_nepal):
    midnight = NOON + 6.25 * 3600
    Claude(sandbox_home, time=midnight - 2.5).prompt("q").reply("before").reply("after").reply("after")
    assert [(row.day, row.replies) for row in plain.usage()] == [("2026-03-02", 1), ("2026-03-03", 2)]


def test_compactions_and_advisors_count_once_and_fast_replies_apart(plain, sandbox_home):
    def step(kind, given, made, **more):
        return {"type": kind, "input_tokens": given, "output_tokens": made, **more}

    steps = [
        step("compaction", 180_000, 3500),
        step("message", 400, 90),
        step("advisor_message", 800, 1600, model="advisor"),
        step("message", 1300, 440, cache_read_input_tokens=400),
    ]
    usage = {"input_tokens": 400, "output_tokens": 530, "iterations": steps}
    talk = (
        Claude(sandbox_home)
        .prompt("q")
        .reply("a", "m1", model="main")
        .reply("b", "m1", model="main", usage=usage)
    )
    talk.reply("c", "m1", model="main", usage=usage)
    talk.reply("d", "m2", model="main").reply(
        "e", "m2", model="main", usage={"speed": "fast", "iterations": [1]}
    )
    assert [row.model for row in plain.usage()] == ["advisor", "main", "main-fast"]
    assert counts(plain.usage()) == [(800, 1600, 0, 0), (181_700, 4030, 400, 0), (100, 10, 0, 0)]


def cost(model, replies, *tokens, own=None):
    row = UsageRow("2026-10-01", "/code/shop", "claude", model, "sandbox", replies, *tokens)
    return priced([row], own or {})[0].cost_usd


@pytest.mark.parametrize(("model", "dollars"), [("claude-opus-5-fast", 10), ("claude-opus-4-6-fast", 30)])
def test_fast_mode_costs_more(model, dollars):
    assert cost(model, 100, 1_000_000, 0, 0, 0, 0) == pytest.approx(dollars)


def test_a_price_from_the_config_outranks_the_list_and_covers_every_kind_of_token():
    tokens = [million * 1_000_000 for million in (1, 2, 3, 4, 1)]
    own = {"mine": Price(input=1, output=10), "claude-opus-5": Price(input=0, output=0, cache_write_1h=7)}
    assert cost("mine", 1, *tokens, own=own) == 1 + 20 + 3 + 4
    assert [cost(model, 1, *tokens, own=own) for model in ("claude-opus-5", "claude-opus-5-fast")] == [7, 14]


def test_a_cost_says_beside_it_how_much_it_leaves_out(capsys):
    rows = [("known", 28, 1.0), ("new", 72, None)]
    _print_tables(
        [UsageRow("2026-03-02", "/shop", "codex", m, "sandbox", 1, n, 0, 0, 0, 0, usd) for m, n, usd in rows]
    )
    assert capsys.readouterr().out.count("$1.00 (72% unpriced)") == 3  # the day, the total and the project


def test_each_kind_of_token_has_its_price_and_many_small_requests_are_not_one_large_one():
    million = 1_000_000
    assert cost("claude-sonnet-4-5", 100, million, 0, 0, 0, 0) == pytest.approx(3)
    assert cost("claude-sonnet-4-5", 100, 0, million, million, 2 * million, million) == pytest.approx(
        15 + 0.3 + 3.75 + 6
    )


def test_an_unknown_model_or_impossible_counts_have_no_price():
    assert cost("made-up", 1, 5, 5, 0, 0, 0) is None
    assert cost("claude-sonnet-4-5", 1, 5, 5, 0, 0, 99) is None


@pytest.mark.parametrize(
    ("cost", "shown"),
    [(0.00015, "<$0.01"), (0, "$0.00"), (0.01, "$0.01"), (1234.5, "$1,234.50"), (None, "-")],
)
def test_only_what_is_free_is_shown_as_costing_nothing(capsys, cost, shown):
    _print_tables(
        [UsageRow("2026-03-02", "/code/shop", "claude", "haiku", "sandbox", 1, 100, 10, 0, 0, 0, cost)]
    )
    [total] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("total")]
    assert total.split()[-1] == shown
