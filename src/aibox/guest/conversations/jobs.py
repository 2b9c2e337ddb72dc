"""Jobs that read the conversations in the store, whatever its layout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from aibox.agents.inside import status
from aibox.guest.conversations import claude_shelves, live, shelves
from aibox.guest.conversations.library import Library
from aibox.guest.conversations.model import Listing
from aibox.guest.conversations.usage import Spending
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

INDEX = f"{layout.CACHE}/conversations"


def listing(job: Job, query: str | None, volume: str | None = None) -> Listing:
    with _library(job, volume) as library:
        found = library.listing(query)
        return live.laid_over(found, [] if volume else status.everywhere(job.root), add_new=query is None)


def messages(job: Job, conversation: str, volume: str | None = None) -> None:
    """Write each to the job's output, as a line of JSON."""
    with _library(job, volume) as library:
        for message in library.messages(conversation):
            job.output.write(json.dumps(asdict(message)).encode() + b"\n")


def spending(job: Job, volume: str | None = None) -> Spending:
    with _library(job, volume) as library:
        return library.spending()


def sandboxes(job: Job) -> list[tuple[str, str | None]]:
    with opened(job.root, old=True):
        return projects.sandboxes(job.root)


@contextmanager
def _library(job: Job, volume: str | None) -> Iterator[Library]:
    """With `volume`, the job's root is that old volume, and not the store."""
    if volume:
        yield Library(claude_shelves.of_old_volume(job.root, volume), None)
        return
    with opened(job.root, old=True) as version:
        if version == layout.VERSION:
            yield Library(shelves.of_store(job.root), job.root / INDEX, job.progress)
        else:  # the bash tool may still be using it, so it is neither migrated nor written to
            yield Library(claude_shelves.of_old_store(job.root), None, job.progress)
