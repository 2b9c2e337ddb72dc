"""What guards the page's actions, with no sandbox. test_acting.py has the actions themselves."""

import json
from dataclasses import replace
from tempfile import TemporaryFile
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from aibox.conversations.controls import HostControls
from aibox.conversations.steering import Screen, as_argument
from aibox.core.errors import Outdated
from aibox.host import repository
from tests.pages import served
from tests.workspaces.plain import Bench, listing, sh

JSON = {"Content-Type": "application/json"}
DROP = json.dumps({"project": "/code/shop", "workspace": "fix"})


def status_of(address, route, body, headers):
    request = Request(address.replace("/?", f"/api/host/{route}?"), body.encode(), headers)
    try:
        with urlopen(request) as response:
            return response.status
    except HTTPError as error:
        return error.code


@pytest.mark.parametrize(
    ("route", "body", "headers", "status"),
    [
        ("drop", DROP, JSON | {"Origin": "http://localhost:3000"}, 403),
        ("drop", DROP, JSON | {"Sec-Fetch-Site": "same-site"}, 403),
        ("drop", DROP, JSON | {"Host": "rebound.example"}, 403),
        ("drop", DROP, {"Content-Type": "text/plain"}, 400),
        ("drop", "[", JSON, 400),
        ("apply", DROP, JSON, 400),  # names no diff
        ("permit", '{"program": "abcdef-1234", "allow": true}', JSON, 400),  # names no question
        ("start", r'{"project": "/code/shop", "agent": "claude", "prompt": "\u0000"}', JSON, 400),
        ("work", DROP, JSON, 404),
    ],
)
def test_a_foreign_or_incomplete_request_reaches_nothing(backend, route, body, headers, status):
    with served(backend, HostControls(context=None, catalog=None)) as address:
        assert status_of(address, route, body, headers) == status
        assert status_of(address[:-1], route, body, JSON) == 403


def test_a_page_without_controls_takes_no_action(address):
    assert status_of(address, "drop", DROP, JSON) == 404


@pytest.mark.parametrize("later", ["echo 3 > a", "chmod +x a", "touch b", "rm a"])
def test_only_the_diff_that_was_read_is_applied_or_put_on_a_branch(tmp_path, later):
    bench = Bench(tmp_path)
    bench.commit({"a": "1"})
    sh(copy := bench.copy(), "echo 2 > a")
    reader = replace(bench.client(), seen=diff_of(bench))
    sh(copy, later)
    before = listing(bench.real, git=True)
    with pytest.raises(Outdated):
        reader.apply()
    with pytest.raises(Outdated):
        reader.branch(repository.find(bench.real), "new", None, {"user.name": "a", "user.email": "a@a"})
    assert listing(bench.real, git=True) == before
    replace(reader, seen=diff_of(bench)).apply()
    assert listing(bench.real) == listing(copy)


def diff_of(bench):
    with TemporaryFile() as patch:
        return bench.client().diff(patch, exact=False)


@pytest.mark.parametrize(
    ("prompt", "argument"),
    [("fix it", "fix it"), ("update", "update "), ("--yolo", " --yolo"), ("\n- a\n- b\n", " - a\n- b")],
)
def test_a_prompt_is_never_an_option_or_a_subcommand(prompt, argument):
    assert as_argument(prompt) == argument


def test_the_options_are_those_of_the_last_list_on_the_screen():
    screen = Screen.parse(
        "1. a step\n2. another\n3. a third\n\nWhich?\n│ ❯ 1. Red   │\n  bright\n│   2. Blue │\n"
    )
    assert screen.options == ["Red", "Blue"]
    assert "Which?" in screen.menu


def test_a_choice_of_several_has_a_way_on():
    screen = Screen.parse("Which?\n❯ 1. [ ] Lint\n       All files\n  2. [✔] Types\n     Next\n")
    assert (screen.options, screen.onward) == (["[ ] Lint", "[✔] Types", "Next"], True)


@pytest.mark.parametrize(
    ("menu", "key"),
    [
        (" ❯ 1. Yes\n   2. Yes, and switch to auto mode\n   3. No", "1"),
        ("│ ● 1. Allow once   │\n│   2. Allow tool for this session │", "1"),
        (" ❯ 1. No\n   2. Yes, and always allow it\n   3. Yes", "3"),
        (" ❯ 1. Yes, and don't ask again\n   2. No", ""),
        (" ❯ No\n   Yes", ""),
    ],
)
def test_allow_picks_only_an_option_that_allows_once(menu, key):
    assert Screen.parse(f"Do you want to proceed?\n{menu}").once == key
