"""pi's hooks: its own servers, and its live state."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from aibox.agents.inside import events
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.settings import parse_jsonc, read, table
from aibox.agents.inside.status import Observation, Run, conversation_id, latest_lines
from aibox.agents.inside.transcripts import prose


def own_servers(start: Start) -> list[str]:
    models = read(start.home / ".pi/agent/models.json", partial(parse_jsonc, trailing_commas=True)) or {}
    return [name for name, it in table(models, "providers").items() if '"baseUrl"' in json.dumps(it)]


def observe(run: Run) -> Iterator[Observation]:
    working, words = False, ""
    for path, lines in latest_lines(run, ".pi/agent/sessions/*/*.jsonl"):
        for line in lines:
            with suppress(ValueError, LookupError, TypeError):
                message = json.loads(line)["message"]
                working = message["role"] in ("user", "toolResult") or message.get("stopReason") == "toolUse"
                words = (
                    "" if working else events.text(message.get("errorMessage") or prose(message["content"]))
                )
        conversation = conversation_id(path.stem.partition("_")[2])
        yield Observation(working or run.has("-p", "--print"), conversation, question=words)
