"""What tokens cost: by the user's own prices, or else at API list prices."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

import genai_prices

from aibox.agents.inside.claude.transcripts import FAST
from aibox.config.rules import Price
from aibox.conversations.inside.model import UsageRow

# Claude's fast mode costs a multiple of the model's price, which genai-prices does not know.
_FAST_FACTOR, _FIRST_FAST_FACTOR = 2, 6
_FIRST_FAST_MODELS = re.compile(r"opus-4[-.][67]\b")


def priced(rows: Iterable[UsageRow], own: Mapping[str, Price]) -> list[UsageRow]:
    costs = ((row, _cost(row, row.model, own)) for row in rows)
    return [replace(row, cost_usd=cost and round(cost, 6)) for row, cost in costs]


def _cost(row: UsageRow, model: str, own: Mapping[str, Price]) -> float | None:
    if model in own:
        return _at(own[model], row)
    if model.endswith(FAST) and "claude" in model:
        usual = _cost(row, model.removesuffix(FAST), own)
        return usual and usual * (_FIRST_FAST_FACTOR if _FIRST_FAST_MODELS.search(model) else _FAST_FACTOR)
    return _at_list_price(row, model)


def _at(price: Price, row: UsageRow) -> float:
    read, write = (price.input if one is None else one for one in (price.cache_read, price.cache_write))
    for_an_hour = min(row.cache_write_1h_tokens, row.cache_write_tokens)
    return (
        row.input_tokens * price.input
        + row.output_tokens * price.output
        + row.cache_read_tokens * read
        + (row.cache_write_tokens - for_an_hour) * write
        + for_an_hour * (write if price.cache_write_1h is None else price.cache_write_1h)
    ) / 1e6


def _at_list_price(row: UsageRow, model: str) -> float | None:
    """Prices the average reply, since some prices rise with the size of a request."""
    totals = {
        "input_tokens": row.input_tokens + row.cache_read_tokens + row.cache_write_tokens,
        "output_tokens": row.output_tokens,
        "cache_read_tokens": row.cache_read_tokens,
        "cache_write_tokens": row.cache_write_tokens,
        "cache_write_1h_tokens": row.cache_write_1h_tokens,
    }
    average = genai_prices.Usage(**{name: total / row.replies for name, total in totals.items() if total})
    day = datetime.fromisoformat(row.day).replace(hour=12, tzinfo=UTC)
    try:
        price = genai_prices.calc_price(average, model, genai_request_timestamp=day).total_price
    except (LookupError, ValueError):  # a model that it does not know, or counts that do not add up
        return None
    return float(price) * row.replies
