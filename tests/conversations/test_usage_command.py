import pytest

from aibox.conversations.inside.model import Row
from aibox.conversations.usage import _print_tables


@pytest.mark.parametrize(
    ("cost", "shown"),
    [(0.00015, "<$0.01"), (0, "$0.00"), (0.01, "$0.01"), (1234.5, "$1,234.50"), (None, "-")],
)
def test_only_what_is_free_is_shown_as_costing_nothing(capsys, cost, shown):
    _print_tables([Row("2026-03-02", "/code/shop", "claude", "haiku", "sandbox", 1, 100, 10, 0, 0, 0, cost)])
    [total] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("total")]
    assert total.split()[-1] == shown
