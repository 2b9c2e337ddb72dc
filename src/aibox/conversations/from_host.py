"""Copy conversations from this machine into their project's sandbox, where they can be resumed."""

import os
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

from aibox.agents.inside.transcripts import Cwd, Owner, database_reader, file_reader
from aibox.context import Context
from aibox.conversations.inside import from_host, sources, transcript
from aibox.conversations.inside.model import Conversation, is_safe_argument
from aibox.conversations.inside.sources import HOST, SANDBOX, Source
from aibox.core.text import plural, size
from aibox.core.ui import Offer
from aibox.store.client import Wiring

_HEAD_BYTES = 1 << 20  # a transcript names its folder within these


@dataclass
class _Found:
    """A conversation on this machine."""

    folder: str = ""
    files: dict[str, Path] = field(default_factory=dict)  # by their places in a home


def offers(context: Context) -> Iterator[Offer]:
    project = context.project.path
    own = [each for each in _on_host().values() if each.folder in (project, context.start_folder)]
    lacking = _lacking(context, {place: path for each in own for place, path in each.files.items()})
    if count := sum(not lacking.keys().isdisjoint(each.files) for each in own):
        total = size(sum(map(_size, lacking.values())))
        line = f"{plural(count, 'conversation')} of this project ({total}), for `aibox --continue`"
        yield Offer(f"conversations {project}", [line], partial(_copy, context, lacking))


def in_sandbox(context: Context, conversation: Conversation) -> Conversation:
    """The conversation as its sandbox has it, after that has caught up with this machine's copy."""
    folder, name = conversation.project, conversation.id
    if conversation.origin not in (HOST, SANDBOX) or conversation.workspace or conversation.live:
        return conversation
    if not (folder and os.path.isdir(folder) and is_safe_argument(name)):
        return conversation
    there = context.with_options(directory=folder)
    if (found := _on_host().get(name)) is None:
        return conversation
    there.require_project()
    if lacking := _lacking(there, found.files):
        _copy(there, lacking)
    return replace(conversation, origin=SANDBOX, resumable=True, project=there.project.path)


def _on_host() -> dict[str, _Found]:
    """By their ids. It reads only the start of each transcript, since a first launch waits for it."""
    found: dict[str, _Found] = {}
    for source in sources.of_host(Path.home(), os.environ):
        if database_reader(source.agent):
            continue  # one file holds those of every project
        reader = file_reader(source.agent)
        for name, _ in transcript.list_files(source, lambda warning: None):
            # Beside a conversation's file may be a folder of its name, with its tools' long outputs.
            above = (reader.owner(f"{source.agent_path}{it}.jsonl") for it in Path(name).parents[:-1])
            owner = reader.owner(source.agent_path + name)
            if owner and owner.conversation and not owner.subagent:
                owner, folder = _head(source, name, owner)
            elif owner := owner or next(filter(None, above), None):
                folder = ""
            else:
                continue
            each = found.setdefault(owner.conversation, _Found())
            each.folder = each.folder or folder
            place = os.path.join(reader.FOLDER, source.agent_path + name)
            each.files[place] = source.root / (source.path + name)
    return {name: each for name, each in found.items() if each.folder}


def _head(source: Source, name: str, owner: Owner) -> tuple[Owner, str]:
    """A file's conversation, and the folder that it ran in unless it is a subagent's."""
    cursor, folder = transcript.Cursor(), ""
    with suppress(OSError), transcript.open_transcript(source, name) as file:
        for event in cursor.events(file, name, file_reader(source.agent), skim=True):
            if isinstance(event, Owner):
                owner = event
            elif folder or cursor.offset > _HEAD_BYTES:
                break
            elif isinstance(event, Cwd):
                folder = event.folder
    return owner, "" if owner.subagent else folder


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _lacking(context: Context, files: dict[str, Path]) -> dict[str, Path]:
    if not (files and (store := context.runtime.store).exists()):
        return files
    sizes = {place: _size(path) for place, path in files.items()}
    return {it: files[it] for it in store.call(from_host.lacking, context.project.path, sizes) if it in files}


def _copy(context: Context, files: dict[str, Path]) -> None:
    def feed(stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="w|", dereference=True) as archive:
            for place, path in files.items():
                with suppress(FileNotFoundError):
                    archive.add(path, place)

    with context.ui.step("Copying conversations"):
        diverged = context.runtime.store.stream(Wiring(feed=feed), from_host.receive, context.project.path)
    for place in diverged:
        context.ui.say(f"The sandbox keeps its own {Path(place).name}, which went on differently there.")
