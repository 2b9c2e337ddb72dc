"""The warm path's own client for the engine."""

import json

from hypothesis import given
from hypothesis import strategies as st

from aibox.runtimes.docker import wire

_TEXT = st.text(st.characters())
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | _TEXT, lambda it: st.lists(it) | st.dictionaries(_TEXT, it)
)


@given(_JSON)
def test_a_request_is_json(value):
    assert json.loads(wire._json_of(value)) == value
