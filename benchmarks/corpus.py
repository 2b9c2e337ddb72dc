"""Invented conversations, with the proportions of real ones: mostly boilerplate and tool output."""

import json
import os
import random
from pathlib import Path

from tests.support.machine import docker
from tests.transcripts import NOON, Claude, Codex, home_in

PROJECTS = 20
NEEDLE = "the heron migration"
_SYLLABLES = [consonant + vowel for consonant in "bcdfglmnprstv" for vowel in "aeiou"]


def write(store: Path, count: int) -> None:
    """About 150 kB for each conversation. One in a hundred has NEEDLE in its middle."""
    chance = random.Random(0)
    words = ["".join(chance.choices(_SYLLABLES, k=chance.randint(1, 4))) for _ in range(20_000)]
    endings = [" "] * 12 + ["\n", '", "', ". "]
    book = "".join(chance.choice(words) + chance.choice(endings) for _ in range(400_000))

    def text(length: int) -> str:
        start = chance.randrange(len(book) - length)
        return book[start : start + length]

    for number in range(count):
        project = f"/code/project-{number % PROJECTS}"
        agent = Claude if number % 7 else Codex
        talk = agent(home_in(store, project), project, time=NOON - number * 3000)
        talk.add(type="api-request-shape", shape=text(38_000))
        for turn in range(12):
            talk.prompt(text(150) + (NEEDLE if turn == 6 and number % 100 == 0 else ""))
            if agent is Claude:
                talk.tool(text(80), text(4500)).tool(text(80), text(2200))
            else:
                talk.line("response_item", type="function_call_output", output=text(8500))
            talk.reply(text(600) + " — done")


def put_in_store(machine, folder: Path) -> None:
    volume, source = f"--volume={machine.namespace}-home:/store", f"--volume={folder}:/corpus:ro"
    docker("run", "--rm", volume, source, "node:24-bookworm", "cp", "-a", "/corpus/projects", "/store")


def multiply(store: Path, home: Path, times: int) -> None:
    """Put each conversation in one home several times, under new ids. Hard links spare the disk."""
    for path in store.glob("projects/*/home/.*/**/*.jsonl"):
        target = home.joinpath(*path.relative_to(store).parts[3:])
        target.parent.mkdir(parents=True, exist_ok=True)
        for copy in range(times):
            name = f"{path.stem[:-2]}{copy:02}"
            if path.name.startswith("rollout-"):  # Codex's id is also in the file
                text = path.read_text().replace(path.stem[-36:], name[-36:])
                target.with_stem(name).write_text(text)
            else:
                os.link(path, target.with_stem(name))


def parse_every_line(store: Path) -> None:
    for path in store.rglob("*.jsonl"):
        with path.open("rb") as file:
            for line in file:
                json.loads(line)
