"""What the host lets through of what a sandbox writes to the channel."""

import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from aibox.core import calls, inside
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.launch.channel import Channel
from aibox.runtimes.entry import Run
from aibox.runtimes.inside.channel import MAX_REQUEST_BYTES, NoChannel, ask

MEETING = threading.Barrier(3)


def repeat(run: Run, separator: str, word: str, times: int):
    if times < 0:
        raise AiboxError("that is too few", "Ask for more.")
    return separator.join([word] * times)


def meet(run: Run, name: str):
    MEETING.wait(60)
    return name


def crash(run: Run):
    raise OSError("/a/path/of/the/host")


@pytest.fixture
def run():
    made = Run("/project", (), Options(), ["sh"], {})
    made.handlers = {
        "repeat": (calls.to(repeat, "-"), 3),
        "meet": (calls.to(meet), 3),
        "crash": (calls.to(crash), 1),
    }
    return made


def replies(run, *requests):
    """To these lines, in their order."""
    written = io.BytesIO()
    lines = (b"%d %b\n" % (number, request.encode()) for number, request in enumerate(requests))
    Channel(run, written).serve(io.BytesIO(b"".join(lines)))
    return [json.loads(line.partition(b" ")[2]) for line in sorted(written.getvalue().splitlines())]


def request(request_type="repeat", **fields):
    return json.dumps({"type": request_type, "fields": fields})


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        (request("other"), "no such request"),
        (request(["repeat"]), "no such request"),
        ('{"type": "repeat", "fields": [1]}', "no such request"),
        ("not JSON", "no such request"),
        pytest.param("[" * 50_000, "no such request", id="nested"),
        (request(word="a"), "wrong fields"),
        (request(word="a", times="2"), "wrong fields"),
        (request(word="a", times=2, more=1), "wrong fields"),
        (request(word="a", times=2, separator="+"), "wrong fields"),
        (request("crash"), "the host could not do that"),
    ],
)
def test_a_bad_request_is_refused_and_the_next_is_answered(run, line, refusal):
    bad, good = replies(run, line, request(word="a", times=2))
    assert refusal in bad["error"][0] and "/a/path" not in str(bad)
    assert good == {"result": "a-a"}


def test_too_many_requests_are_refused_and_too_long_a_one_ends_the_channel(run):
    short = request(word="a", times=1)
    answers = replies(run, *[short] * 5, request(word="a" * 2 * MAX_REQUEST_BYTES, times=1), short)
    assert len(answers) == 5 and answers.count({"result": "a"}) == 3 and str(answers).count("too often") == 2


def test_programs_ask_at_once_through_the_relay_until_the_host_leaves(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setitem(os.environ, inside.CHANNEL, "channel")
    code = "from aibox.runtimes.inside.channel import main; main(['channel'])"
    relay = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with ThreadPoolExecutor(4) as threads, relay:
        threads.submit(Channel(run, relay.stdin).serve, relay.stdout)
        try:
            assert list(threads.map(lambda name: ask("meet", name=name), "abc")) == ["a", "b", "c"]
            with pytest.raises(AiboxError, match="too few") as refusal:
                ask("repeat", word="a", times=-1)
            assert refusal.value.hint == "Ask for more."
        finally:
            relay.stdin.close()
        assert relay.wait(60) == 0
    with pytest.raises(NoChannel):
        ask("repeat", word="a", times=1)
