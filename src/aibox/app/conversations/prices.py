"""What tokens would cost at the providers' list prices, which come with genai-prices."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from genai_prices import Usage, calc_price

from aibox.guest.conversations.usage import Row


def priced(rows: Iterable[Row]) -> list[Row]:
    return [replace(row, cost_usd=_cost(row)) for row in rows]


def _cost(row: Row) -> float | None:
    """Some prices rise with the size of one request, so it is the average reply that is priced."""
    totals = {
        "input_tokens": row.input_tokens + row.cache_read_tokens + row.cache_write_tokens,
        "output_tokens": row.output_tokens,
        "cache_read_tokens": row.cache_read_tokens,
        "cache_write_tokens": row.cache_write_tokens,
        "cache_write_1h_tokens": row.cache_write_1h_tokens,
    }
    average = Usage(**{name: total / row.replies for name, total in totals.items() if total})
    day = datetime.fromisoformat(row.day).replace(hour=12, tzinfo=UTC)
    try:
        price = calc_price(average, row.model, genai_request_timestamp=day).total_price
    except (LookupError, ValueError):  # a model that it does not know, or counts that do not add up
        return None
    return round(float(price) * row.replies, 6)
