from aibox.network.inside.messages import Key, Route
from aibox.network.inside.relay import addressed

KEYS = (Key("x-api-key", "stand-in", "real"), Key("authorization", "Bearer stand-in", "Bearer real too"))
ROUTE = Route("token", "https://api.test", KEYS, {"account": "https://subscribers.test"})


def test_the_key_takes_the_place_of_the_placeholder_in_its_own_header_alone():
    headers = {"x-api-key": "stand-in", "user-agent": "stand-in", "host": "other.test"}
    assert addressed(ROUTE, headers) == ("https://api.test", {"x-api-key": "real", "user-agent": "stand-in"})


def test_a_request_with_no_login_gets_the_key_and_one_with_its_own_does_not():
    assert addressed(ROUTE, {})[1]["x-api-key"] == "real"
    assert addressed(ROUTE, {"authorization": "Bearer mine"})[1] == {"authorization": "Bearer mine"}


def test_no_key_takes_a_detour():
    headers = {"account": "1", "x-api-key": "stand-in"}
    assert addressed(ROUTE, headers) == ("https://subscribers.test", headers)
