"""Draw docs/images/*.png from invented conversations: `.venv/bin/python -m scripts.screenshot`."""

import random
import tempfile
import time
from pathlib import Path

from tests.pages import FolderBackend, chromium, served, visiting
from tests.transcripts import Claude, Codex, home_in

IMAGES = Path(__file__).parents[1] / "docs/images"

# Agent, project, minutes ago, state, title, then prompts and replies in turn.
TALKS = [
    (Claude, "shop", 2, "waiting", "Refunds are counted twice",
     "Some refunds show up twice in the ledger. Find out why.",
     "The payment webhook is retried after five seconds, and the handler takes six.",
     "Make it idempotent, and add a test.",
     "Done: a unique index on the event id, and a test that replays a webhook. Shall I also write "
     "a migration to remove the 14 duplicates?"),
    (Codex, "api", 0, "working", "Move the rate limiter to Redis",
     "Move the rate limiter to Redis.", "The sliding window is in place. Running the load test now."),
    (Claude, "shop:dark-mode", 1, "working", "Dark mode for the checkout",
     "Add a dark mode to the checkout.", "The colours are variables now. Checking their contrast."),
    (Claude, "blog", 47, "stopped", "Feed dates are a day off",
     "The feed's dates are a day off.", "They were written in local time with a Z after them. Fixed."),
    (Codex, "api", 180, "stopped", "Why is the build slow?",
     "Why is the build slow?", "The lock file was copied after the sources, so no layer was ever reused."),
]  # fmt: skip


def invent(backend: FolderBackend) -> None:
    for agent, place, minutes, state, title, *texts in TALKS:
        name, _, workspace = place.partition(":")
        project = f"/home/me/code/{name}"
        home = home_in(backend.store, project, workspace or None)
        talk = agent(home, project, time=time.time() - 60 * minutes - 20).chat(*texts)
        talk.title(title) if agent is Codex else talk.add(type="ai-title", aiTitle=title)
        backend.live[talk.id] = {"state": state}


def invent_usage(backend: FolderBackend) -> None:
    chance = random.Random(1)
    for day in range(30):
        for agent, name in ((Claude, "shop"), (Claude, "blog"), (Codex, "api")):
            talk = agent(home_in(backend.store, f"/home/me/code/{name}"), time=time.time() - day * 86400 - 99)
            for _ in range(chance.randrange(40 if day % 7 < 5 else 6)):
                talk.reply("ok", usage={"input_tokens": 40_000, "output_tokens": 900})


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        backend = FolderBackend(Path(folder))
        invent(backend)
        size = {"viewport": {"width": 1000, "height": 760}, "device_scale_factor": 1.5}
        with served(backend) as address, visiting(browser, address, reduced_motion="reduce", **size) as page:
            page.get_by_text(TALKS[0][4]).click()
            page.get_by_text("Last reply").wait_for()
            page.screenshot(path=IMAGES / "sessions.png", full_page=True)
            invent_usage(backend)
            page.emulate_media(color_scheme="dark")
            page.get_by_role("link", name="Usage").click()
            page.locator(".chart").wait_for()
            page.screenshot(path=IMAGES / "usage.png")


if __name__ == "__main__":
    main()
