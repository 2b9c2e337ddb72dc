"""Listing and searching 2,000 conversations in 300 MB, and the memory and the page at ten times that."""

import os
import subprocess
import sys

from benchmarks import corpus
from benchmarks.harness import Contender, command, compare, fresh_machine, memory
from tests.pages import chromium, visiting
from tests.support.machine import AIBOX

COUNT = 2000
LIST, SEARCH = ["sessions", "list"], ["sessions", "search", corpus.NEEDLE]


def run():
    with fresh_machine() as machine:
        shop, folder = machine.project("shop"), machine.root / "corpus"
        shop.run("true")
        corpus.write(folder, COUNT)
        corpus.put_in_store(machine, folder)

        def forget():
            machine.in_store("rm -rf cache/conversations")

        compare(
            "With no index",
            Contender("`json.loads` of every line", lambda: corpus.parse_every_line(folder)),
            Contender("`aibox sessions list`", command(shop, "aibox", *LIST), forget, target=3),
            Contender("`aibox sessions search`", command(shop, "aibox", *SEARCH), forget, target=3),
            rounds=3,
            warm_up=False,
        )
        compare(
            "Repeated",
            Contender(
                "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
            ),
            Contender("`aibox sessions list`", command(shop, "aibox", *LIST), target=12),
            Contender("`aibox sessions list --json`", command(shop, "aibox", *LIST, "--json"), target=12),
            Contender("`aibox sessions search`", command(shop, "aibox", *SEARCH), target=12),
            Contender("`aibox usage`", command(shop, "aibox", "usage")),
            rounds=10,
        )
        _ten_times(machine, folder)


def _ten_times(machine, folder):
    """As the host's own conversations, so that one process does the helper's work and aibox's."""
    machine.in_store("rm -rf projects cache")
    corpus.multiply(folder, machine.home, 10)
    for words in ([*LIST, "--json"], SEARCH, ["usage"]):
        process = subprocess.Popen([AIBOX, *words], env=machine.env, stdout=subprocess.DEVNULL)
        memory(f"`aibox {' '.join(words)}`, {10 * COUNT:,} conversations", _peak(process), 200)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    server = subprocess.Popen([AIBOX, "sessions", "--port=0", "--no-open"], env=machine.env, **pipes)
    with chromium() as browser, visiting(browser, server.stdout.readline().strip()) as page:
        page.get_by_text(f"{10 * COUNT:,} conversations").wait_for()
        query = page.get_by_role("searchbox")
        compare(
            "The page",
            Contender("a key that changes nothing", lambda: _press(query, "Shift")),
            Contender("a key that filters", lambda: _press(query, "b"), lambda: query.fill("a")),
        )
        page.get_by_role("button", name="Close").click()
        memory("The page's server", _peak(server), 200)


def _press(field, key):
    field.press(key)
    field.evaluate("() => new Promise(requestAnimationFrame)")


def _peak(process):
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
