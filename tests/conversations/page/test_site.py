import json
import tracemalloc
from http.client import HTTPConnection
from unittest.mock import Mock
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

import pytest

from aibox.conversations.inside.model import Place
from aibox.conversations.page import HostBackend
from aibox.core.errors import AiboxError
from tests.transcripts import Claude


@pytest.fixture
def ask(address):
    place = urlsplit(address)

    def ask(method, path, /, headers=None, **values):
        connection = HTTPConnection(place.netloc)
        query = urlencode({"token": place.query.removeprefix("token="), **values})
        connection.request(method, f"{path}?{query}", headers=headers or {})
        with connection.getresponse() as response:
            body = response.read()
            return response.status, json.loads(body) if body.startswith(b"{") else body

    return ask


def test_nothing_is_read_or_done_without_the_secret_or_from_elsewhere(ask, backend, shop_home, address):
    talk = Claude(shop_home).chat("private", "ok")
    reads = [
        "/",
        *(f"/api/{name}" for name in ("sessions", "search", "messages", "export", "usage", "places")),
    ]
    for method, path in [
        *(("GET", path) for path in reads),
        ("POST", "/api/terminal"),
        ("POST", "/api/close"),
    ]:
        for wrong in (
            {"token": ""},
            {"token": "é" * 32},
            {"headers": {"Host": "rebound.example"}},
            {"headers": {"Origin": "http://3000.blog.aibox.localhost"}},
            {"headers": {"Origin": "null"}},
            *([] if path == "/" else [{"headers": {"Sec-Fetch-Site": "same-site"}}]),
        ):
            status, body = ask(method, path, id=talk.id, q="private", **wrong)
            assert status == 403, (path, wrong)
            assert b"This address is old" in body if path == "/" else body.keys() == {"error", "hint"}
        assert backend.done == [] or path == "/api/close"
        assert ask(method, path, {"Origin": address.partition("/?")[0]}, id=talk.id, q="private")[0] == 200


def test_only_listed_ids_places_and_actions_are_taken(ask, backend, shop_home):
    talk = Claude(shop_home).chat("mine", "ok")
    unowned = Claude(backend.store).chat("nobody's", "ok")
    assert ask("GET", "/api/messages", id=f"../{talk.id}")[0] == 404
    assert ask("POST", "/api/terminal", id=talk.id[:8])[0] == 404
    assert ask("POST", "/api/terminal", id=unowned.id)[0] == 400
    assert ask("POST", "/api/stop", id=talk.id)[0] == 400
    assert ask("POST", "/api/new", project="/etc")[0] == 400
    assert ask("GET", "/api/terminal", id=talk.id)[0] == 404
    assert ask("GET", "/api/search", q=" ")[0] == 400
    for route, wrong, status in [
        ("messages", {"start": "-1"}, 400),
        ("entry", {"path": "x"}, 400),
        ("entry", {"path": "0.7"}, 404),
        ("image", {"path": "0.0"}, 404),
    ]:
        assert ask("GET", f"/api/{route}", id=talk.id, **wrong)[0] == status
    assert ask("GET", "/static/../site.py")[0] == 404
    assert backend.done == []


def test_an_active_conversation_needs_confirming(ask, backend, shop_home):
    talk = Claude(shop_home).chat("mine", "ok")
    backend.live[talk.id] = {"state": "working"}
    assert ask("POST", "/api/terminal", id=talk.id)[0] == 409
    assert ask("POST", "/api/resume", id=talk.id, confirmed="yes")[0] == 409
    assert ask("POST", "/api/terminal", id=talk.id, confirmed="yes")[0] == 200
    assert backend.done == [("terminal", talk.id)]


def test_each_tab_gets_only_what_changed_since_it_last_looked(ask, shop_home):
    _, grows, goes = (Claude(shop_home).chat(name, "ok") for name in "abc")
    first = ask("GET", "/api/sessions")[1]
    grows.prompt("more")
    goes.path.unlink()
    assert len(ask("GET", "/api/sessions", since="another-run")[1]["sessions"]) == 2
    second = ask("GET", "/api/sessions", since=first["revision"])[1]
    assert ([row["id"] for row in second["sessions"]], second["gone"]) == ([grows.id], [goes.id])
    third = ask("GET", "/api/sessions", since=second["revision"])[1]
    assert (third["sessions"], third["gone"]) == ([], [])


def test_a_failure_to_list_is_no_empty_list(ask, backend):
    backend.failure = AiboxError("the engine is down", "Start it.")
    assert ask("GET", "/api/sessions") == (500, {"error": "the engine is down", "hint": "Start it."})


def test_a_long_conversation_is_never_held_in_memory(address, ask, shop_home):
    talk = Claude(shop_home).prompt("go on")
    for _ in range(200):
        talk.reply("word " * 10_000)
    ask("GET", "/api/sessions")
    tracemalloc.start()
    try:
        with urlopen(f"{address.replace('/?', '/api/export?')}&id={talk.id}") as response:
            size = sum(map(len, iter(lambda: response.read(65536), b"")))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size > 10_000_000 > 5 * peak


def test_nothing_is_offered_or_opened_in_a_project_whose_folder_is_gone(tmp_path):
    here, gone, context = str(tmp_path), str(tmp_path / "gone"), Mock()
    context.runtime.store.listing.return_value = [(gone, None), (gone, "fix"), (here, None)]
    backend = HostBackend(context, Mock())
    assert backend.places() == [Place(here)]
    with pytest.raises(AiboxError, match="gone, is gone"):
        backend.act("terminal", Mock(project=gone))
