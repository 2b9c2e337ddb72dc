"""Name the live programs of a sandbox, from its process table."""

import os.path
from collections.abc import Iterable
from dataclasses import dataclass

from aibox.guest import inside

_SHELLS = ("sh", "dash", "bash", "zsh", "sudo", "env", "nohup")
_INTERPRETERS = ("node", "python", "python3", *_SHELLS)


@dataclass(frozen=True)
class Process:
    session: int
    command: str


def name_programs(processes: Iterable[Process]) -> tuple[str, ...]:
    """One name for each session: that of its first process which is more than a shell."""
    sessions: dict[int, list[str]] = {}
    for process in processes:
        words = process.command.split()
        own = any(word.startswith(("/.aibox/lib", "/.aibox/bin/aibox-")) for word in words[:4])
        if words and not own and inside.ENTER not in words:
            sessions.setdefault(process.session, []).append(_name(words))
    return tuple(
        next((name for name in names if name not in _SHELLS), names[0]) for names in sessions.values()
    )


def _name(words: list[str]) -> str:
    name = os.path.basename(words[0]).strip("-:")
    if name in _INTERPRETERS and len(words) > 1 and not words[1].startswith("-"):
        return os.path.basename(words[1]) or name
    return name
