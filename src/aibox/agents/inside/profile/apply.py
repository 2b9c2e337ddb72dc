"""Bring the profile into a sandbox's home, as an agent starts. What the project has changed stays."""

import fcntl
import os
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aibox.agents.inside import settings
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.profile import layers
from aibox.agents.inside.settings import Json, merge_defaults
from aibox.core.agent import Agent
from aibox.core.files import write_whole
from aibox.core.text import one_line

CLAUDES_OWN = (".claude/settings.json", ".claude.json")  # its hooks merge these, with aibox's defaults
_READING_S = 3
_RECORD = ".aibox/profile.json"
_BUILT_INS = ("cd", "echo", "exit", "export")
# After one of these, a line may allow for what is missing.
_GUARDS = (
    *("||", "[", "[[", "test", ">", ">>"),
    *("if", "for", "while", "case", "set", "read", "source", "command"),
)
_SCRIPT = re.compile(r"/.*\.(sh|py|js|mjs|cjs|ts|rb|pl)")


def _layers(start: Start) -> list[Path]:
    followed = [start.profile / layers.FOLLOWED, start.home / layers.FOR_PROJECT]
    return [*(followed if layers.FOLLOWS in start.env else []), start.profile]


def defaults(start: Start, place: str) -> Json | None:
    """The profile's settings for a file of the home, or None if they cannot be read."""
    name, merged = layers.name_of(place), Json()
    for layer in _layers(start):
        hint = f"Mend it with `aibox profile edit {name}`."
        if (table := settings.read_or_warn(layer / name, settings.parser_for(place), hint)) is None:
            return None
        merged = merge_defaults(table, {}, merged) if merged else table
    return merged


def is_in_profile(start: Start, place: str) -> bool:
    return any(os.path.exists(layer / layers.name_of(place)) for layer in _layers(start))


def merged_places(agents: Iterable[Agent]) -> set[str]:
    """Settings that a glob names are copied whole."""
    return {*CLAUDES_OWN, *(place for agent in agents for place in agent.setup_settings if "*" not in place)}


def apply(agent: Agent, start: Start, others: list[Agent]) -> None:
    """All files come, since one agent's may name another's. Of the settings, only its own."""
    merged = merged_places([agent, *others])
    with _record(start.home) as record:
        _copy_files(start, record, merged, {each.note for each in (agent, *others)})
        applied = record.setdefault("settings", {})
        for place in agent.setup_settings:
            if place in merged and place not in CLAUDES_OWN:
                applied[place] = _merge(start, place, applied.get(place, {}))


@contextmanager
def _record(home: Path) -> Iterator[Json]:
    """What the profile held when it was last applied, which tells the project's own changes from its."""
    (path := home / _RECORD).parent.mkdir(exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        record = settings.read(path) or {}
        before = repr(record)
        if "files" not in record:  # Claude's record had them when the profile was Claude's alone
            record["files"] = (settings.read(path.with_name("claude-defaults.json")) or {}).get("files", {})
        try:
            yield record
        finally:
            if repr(record) != before:
                settings.write(path, record)


def _copy_files(start: Start, record: Json, merged: set[str], notes: set[str]) -> None:
    digests, stamps = record["files"], record.setdefault("stamps", {})
    now = {
        item.path: (layer, info.st_mode, f"{info.st_size}:{info.st_mtime_ns}")
        for layer in _layers(start)
        for item in layers.files_in(layer)
        if layers.place_of(item.path) not in merged and (info := item.stat())
    }
    for name in sorted(digests.keys() | now.keys()):
        place = layers.place_of(name)
        if name in now and stamps.get(name) == now[name][2] and os.path.exists(f"{start.home}/{place}"):
            continue
        target = start.home / place
        try:
            mine = target.read_bytes() if target.exists() else b""
            if place in notes:
                mine = os.fsencode(settings.without_note(os.fsdecode(mine)))
            follows = not mine or layers.digest(mine) == digests.get(name)
            if name in now:
                layer, mode, stamp = now[name]
                data = (layer / name).read_bytes()
                if place in notes:  # as it will be once the note has been written
                    data = data.removeprefix(b"\xef\xbb\xbf")
                if follows:
                    write_whole(target, data, mode & 0o777 | 0o600, sync=False)
                digests[name], stamps[name] = layers.digest(data), stamp
            else:
                if follows and target.exists():
                    target.unlink()
                    with suppress(OSError):
                        os.removedirs(target.parent)
                del digests[name]
                stamps.pop(name, None)
        except OSError as error:
            print(
                f"warning: the profile's {one_line(name)} cannot go to ~/{one_line(place)}: {error.strerror}",
                file=sys.stderr,
            )


def _merge(start: Start, place: str, before: Json) -> Json:
    """Returns the defaults that the file now follows."""
    now, path = defaults(start, place), start.home / place
    if now is None or not (now or before):
        return before
    if (own := settings.read_or_warn(path, settings.parser_for(place))) is None:
        return before
    if (merged := merge_defaults(own, before, now)) != own:
        settings.write_text(path, settings.updated(place, settings.read_text(path), merged))
    return now


def name_broken_commands(agent: Agent, start: Start) -> None:
    """An agent goes on in silence when a hook cannot be started, even one that is meant to stop it."""
    places = [*agent.setup_settings, *CLAUDES_OWN * (CLAUDES_OWN[0] in agent.setup_settings)]
    files = [start.home / place for place in dict.fromkeys(places)]
    for folder in agent.setup_plugins:
        files += (start.home / folder).glob("*/*/*/hooks/hooks.json")
    lines = []
    for path in files:
        table = settings.read(path, settings.parser_for(path.name)) or {}
        for kind, words in _commands(table, ()):
            if lack := _missing(words, start.home):
                line = f"warning: {agent.title}'s {kind} cannot work here: the sandbox has no {lack}"
                lines.append(one_line(f"{line} (in `{' '.join(words)[:80]}`)"))
    show(lines, start.home)


def show(lines: list[str], home: Path) -> None:
    """Print warnings as an agent starts."""
    if lines:
        print(*lines, sep="\n", file=sys.stderr, flush=True)
    if lines and os.isatty(2):
        with _record(home) as record:
            new = [line for line in lines if line not in record.setdefault("shown", [])]
            record["shown"] += new
        if new:
            time.sleep(_READING_S)  # the agent is about to cover the screen


def _commands(value: object, keys: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    if isinstance(value, list):
        for item in value:
            yield from _commands(item, keys)
    elif isinstance(value, dict) and value.get("enabled") is not False:
        command = value.get("command")
        if not (command and keys and isinstance(command, str | list)):
            for key, item in value.items():
                yield from _commands(item, (*keys, key))
        elif isinstance(command, list) or keys[-2:-1] in (("mcpServers",), ("mcp_servers",)):
            parts = (part if isinstance(part, list) else [part] for part in (command, value.get("args", [])))
            yield f"MCP server {keys[-1]}", [str(word) for part in parts for word in part]
        else:
            with suppress(ValueError):
                words = shlex.shlex(command, posix=True, punctuation_chars=True)
                words.whitespace_split = True
                yield f"{keys[1]} hook" if keys[0] == "hooks" and keys[1:] else keys[-1], [*words]


def _missing(words: list[str], home: Path) -> str | None:
    """A program, a script or an interpreter of this command line that is not there."""
    first = True
    for written in words:
        word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: str(home), written)
        if word in _GUARDS:
            return None
        if first and re.fullmatch(r"[\w/+@][\w./+@ -]*", word) and word not in _BUILT_INS:
            if "/" in word and not word.startswith("/"):
                return None  # in the project
            if not (program := shutil.which(word)):
                return f"executable {word}" if os.path.exists(word) else word
            if lack := _missing_interpreter(program):
                return lack
        elif _SCRIPT.fullmatch(word) and "$" not in word and not os.path.exists(word):
            return word
        first = word in ("|", "&&", ";") or (first and "=" in word)
    return None


def _missing_interpreter(program: str) -> str | None:
    with suppress(OSError), open(program, "rb") as file:
        line = file.readline(200)
        if line.startswith((b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")):
            return f"way to run {program}, which is built for macOS"
        if line.startswith(b"#!"):
            words = [word for word in os.fsdecode(line[2:]).strip("\n ").split(" ") if word[:1] not in "-"]
            needed = words[:2] if words and words[0].endswith("/env") else words[:1]
            return next((word for word in needed if "=" not in word and not shutil.which(word)), None)
    return None
