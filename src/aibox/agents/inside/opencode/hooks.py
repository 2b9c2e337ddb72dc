"""OpenCode's hooks: its own servers, a dropped workspace's conversations, and its live state."""

import json
import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from aibox.agents.inside import events
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.opencode import dropped
from aibox.agents.inside.settings import parse_jsonc, read, table
from aibox.agents.inside.status import Observation, Run, value_of
from aibox.core.text import one_line

_SERVER = re.compile('"(baseURL|api)":')
_LATEST = """
    SELECT session_id, time_created,
        json_extract(data, '$.time.completed') IS NULL OR json_extract(data, '$.finish') = 'tool-calls'
    FROM message WHERE time_created >= ?1 AND session_id = (
        SELECT id FROM session WHERE parent_id IS NULL AND time_updated >= ?1 ORDER BY time_updated DESC
    ) ORDER BY time_created DESC
"""


def prepare(start: Start) -> None:
    session = value_of(start.args, "--session", "-s")
    for source in dropped.saved(start.home) if session else ():
        try:
            dropped.move(session, source, start.home, start.program, start.env)
        except (OSError, ValueError, sqlite3.Error) as error:
            problem = one_line(f"cannot take {session} from {source}: {error}")
            print(
                f"aibox: {problem}\nThat file is unchanged. `aibox sessions export` reads it.",
                file=sys.stderr,
            )


def own_servers(start: Start) -> set[str]:
    found = {name for name in ("anthropic", "openai") if start.env.get(f"{name.upper()}_BASE_URL")}
    for folder in (start.home / ".config/opencode", Path(start.project), Path(start.project, ".opencode")):
        for file in folder.glob("opencode.json*"):
            providers = table(read(file, partial(parse_jsonc, trailing_commas=True)) or {}, "provider")
            found |= {name for name, it in providers.items() if _SERVER.search(json.dumps(it))}
    return found


def observe(run: Run) -> Iterator[Observation]:
    uri = (run.home / dropped.DATABASE).as_uri()
    conversation, created, working = run.value_of("--session", "-s"), 0, False
    blocked: events.WaitingFor | None = None
    while True:
        was_blocked = blocked
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{uri}?mode=ro", uri=True, timeout=0)) as db:
            latest = db.execute(_LATEST, [run.started * 1000]).fetchone()
            conversation, created, working = latest or (conversation, 0, False)
        # Only aibox's plugin tells of a question, and of a turn that a refusal has ended.
        event = events.read(run.event_file)
        blocked = event.waiting_for if event and event.waiting_for != "prompt" else None
        waits = blocked or (event and event.time * 1000 >= created)
        answered = was_blocked and not blocked  # the rest of its turn may fit between two looks
        yield Observation(
            bool((working and not waits) or answered) or run.has("run"), conversation, blocked=blocked
        )
