"""A home that a set-up is taken from: where its files are, and which of them may be read."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from aibox.agents.inside.profile.layers import MAX_FILE_BYTES
from aibox.core.agent import Agent
from aibox.core.files import beneath, open_beneath
from aibox.core.redact import Span
from aibox.core.trusted import Trusted

# Logins, and records of what an agent did, beside those that its record names.
_PRIVATE_NAME = re.compile(
    r"\.claude\.json.*|\.credentials.*|\.env(\..*)?|.*\.(env|log|jsonl|sqlite.*|pem|key)"
    r"|(mcp-)?auth\.json|\.netrc"
)
_PRIVATE_FOLDERS = ("backups", "plans", "tasks", "paste-cache", "ide", "shell_snapshots", "memories")


class Refused(OSError):
    """Says why a file stays out."""


def is_private_name(name: str) -> bool:
    return bool(_PRIVATE_NAME.fullmatch(name))


@dataclass(frozen=True)
class Source:
    """A place is a path relative to a sandbox's home."""

    home: Path
    agents: Sequence[Agent]
    spelled: str  # the home, as its own files name it
    env: Mapping[str, str] = field(default_factory=dict)
    objection: Callable[[str], str | None] = lambda path: None
    trusted: Trusted = field(default_factory=Trusted)
    searched: dict[str, list[Span]] = field(default_factory=dict)  # secrets, by a file's kind and digest
    confined: bool = False  # for a sandbox's own home, out of which nothing may lead

    @cached_property
    def moved(self) -> dict[str, tuple[str, Path]]:
        """By each variable that moves an agent's folder: the folder's place, and where it is now."""
        return {
            name: (place, Path(self.env.get(name) or self.home / place).absolute())
            for agent in self.agents
            for name, place in agent.setup_moved.items()
        }

    def path_of(self, agent: Agent, place: str) -> Path:
        for usual, folder in (self.moved[name] for name in agent.setup_moved):
            if Path(place).is_relative_to(usual):
                return folder / Path(place).relative_to(usual)
        return self.home / place

    def in_agents_folder(self, place: str) -> bool:
        return beneath(place, (folder for agent in self.agents for folder in agent.secrets))

    def resolve(self, path: Path, *, private: bool = False) -> Path:
        """Follow its links. Raises Refused if that ends at something that no sandbox may have."""
        real = self.trusted.real(path)
        if self.confined and not real.is_relative_to(self.home):
            raise Refused("it is outside the sandbox's home")
        if private:
            return real
        if is_private_name(real.name) or beneath(str(real), self._private) or self._holds_private(real):
            raise Refused("it may hold a login, or records of your work")
        if not beneath(str(real), self._own) and (objection := self.objection(str(real))):
            raise Refused(objection)
        return real

    def read(self, real: Path) -> bytes:
        source = self.trusted.source(real)
        top = self.home if self.confined else source.parent
        with open_beneath(top, str(source.relative_to(top))) as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise Refused("it is over 50 MB")
            return file.read(size)

    def exists(self, path: Path) -> bool:
        return os.path.exists(self.trusted.probe(path))

    def is_file(self, path: Path) -> bool:
        return os.path.isfile(self.trusted.probe(path))

    def _holds_private(self, real: Path) -> bool:
        return any(path.startswith(f"{real}/") for path in self._private)

    @cached_property
    def _own(self) -> list[str]:
        return [os.path.realpath(self.path_of(it, place)) for it in self.agents for place in it.secrets]

    @cached_property
    def _private(self) -> list[str]:
        """With the settings, which come only once they are cleaned."""
        return [
            os.path.realpath(self.path_of(agent, place))
            for agent in self.agents
            for place in (
                *(*agent.history, *agent.transient, *agent.login_files, *agent.setup_settings),
                *agent.setup_private,
                *(f"{own}/{name}" for own in agent.secrets for name in _PRIVATE_FOLDERS),
            )
        ]
