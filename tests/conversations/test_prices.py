import pytest

from aibox.conversations.catalog import priced
from aibox.conversations.inside.model import Row


def cost(model, replies, *tokens):
    return priced([Row("2025-11-01", "/code/shop", "claude", model, "sandbox", replies, *tokens)])[0].cost_usd


def test_each_kind_of_token_has_its_price_and_many_small_requests_are_not_one_large_one():
    million = 1_000_000
    assert cost("claude-sonnet-4-5", 100, million, 0, 0, 0, 0) == pytest.approx(3)
    assert cost("claude-sonnet-4-5", 100, 0, million, million, 2 * million, million) == pytest.approx(
        15 + 0.3 + 3.75 + 6
    )


def test_an_unknown_model_or_impossible_counts_have_no_price():
    assert cost("made-up", 1, 5, 5, 0, 0, 0) is None
    assert cost("claude-sonnet-4-5", 1, 5, 5, 0, 0, 99) is None
