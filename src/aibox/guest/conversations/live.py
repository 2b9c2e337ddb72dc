"""Lay what agents are doing right now over a list of conversations."""

import re
import time
from collections.abc import Iterable
from dataclasses import replace

from aibox.agents.inside.status import Live, Placed
from aibox.agents.inside.transcripts import readers
from aibox.guest.conversations.model import Conversation, Listing, is_argument, once
from aibox.guest.conversations.shelves import SANDBOX


def link(live: Live) -> str | None:
    """Only from the id that claude.ai gave out. The conversation's own id leads nowhere."""
    name = re.fullmatch(r"(?:session_|cse_)?([\w-]{1,200})", live.remote or "", re.ASCII)
    return f"https://claude.ai/code/session_{name[1]}" if name else None


def laid_over(listing: Listing, agents: Iterable[Placed], *, add_new: bool) -> Listing:
    """With `add_new`, an agent that has written nothing yet gets a row too."""
    rows = {(each.project, each.workspace, each.id): each for each in listing.conversations}
    for placed in agents:
        live = placed.live
        key = (placed.path, placed.workspace, live.conversation)
        if add_new and key not in rows and live.agent in readers() and is_argument(live.conversation):
            rows[key] = _new(placed)
        if row := rows.get(key):
            program = live.program or row.program
            rows[key] = replace(row, state=live.state, program=program, link=link(live) or row.link)
    return Listing(once(list(rows.values())), listing.warnings)


def _new(placed: Placed) -> Conversation:
    return Conversation(
        id=placed.live.conversation,
        agent=placed.live.agent,
        project=placed.path,
        workspace=placed.workspace,
        origin=SANDBOX,
        title="New conversation",
        updated=min(placed.live.started, time.time()),
        messages=0,
        last_reply="",
        resumable=True,
    )
