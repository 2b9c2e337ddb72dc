"""What aibox knows about a coding agent."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from aibox.agents.inside.status import Observer, blind
from aibox.core import inside

Part = tuple[str, Any]  # of a request: its name for people, and its JSON


class KeyVariable(NamedTuple):
    name: str
    header: str  # in lower case
    prefix: str = ""  # of the header's value


@dataclass(frozen=True)
class Api:
    base_variable: str  # holds the base URL
    upstream: str  # the base URL unless that is set
    keys: tuple[KeyVariable, ...]
    requests: tuple[str, ...]  # how the paths of model requests end
    parts: Callable[[dict[str, Any]], Iterator[Part]]  # of such a request
    # Other base URLs that it uses while that variable is not set, by a header that only their requests have.
    detours: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # keeps it as it is without a base URL


@dataclass(frozen=True)
class Surroundings:
    """Where an agent is about to start, inside a sandbox."""

    home: Path
    folder: str  # the working directory
    project: str
    profile: Path
    login: Path | None  # the shared login folder, unless `logins` leaves this agent out
    env: Mapping[str, str]


def _nothing(_: Surroundings) -> None:
    pass


@dataclass(frozen=True)
class Agent:
    name: str  # also its command
    title: str
    package: str  # on npm
    variables: tuple[str, ...]  # prefixes of the host's variables that reach every run, or after a `!` do not
    hosts: tuple[str, ...]  # always on the allowlist
    api: Api  # for `inject_keys` and `--capture`
    secrets: tuple[str, ...]  # its own paths in the home on the host, which no sandbox may be given
    history: tuple[str, ...]  # folders of the home that hold its conversations
    note: str  # the file of the home that it reads instructions from
    resume: tuple[str, ...]  # the arguments before a conversation's id
    arguments: Callable[[list[str], bool], list[str]]  # the user's arguments and `--yolo`, to its own
    prepare: Callable[[Surroundings], None] = _nothing  # before each start
    share_login: Callable[[Surroundings], None] = _nothing  # before, during and after each run
    observe: Observer = blind  # tells whether it is working, and in which conversation
    project_settings: tuple[str, ...] = ()  # patterns: files of a project that can make it run a command
    system_settings: tuple[str, ...] = ()  # folders in /etc where a company puts its rules for it
    login_variable: str | None = None  # tells it where the shared login folder is
    login_links: tuple[str, ...] = ()  # or else: files of the home that are links into that folder
    transient: tuple[str, ...] = ()  # paths of the home that a workspace must not start with
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def login_folder(self) -> str:
        return f"{inside.LOGINS}/{self.name}"

    @property
    def program(self) -> str:
        return f"{inside.AGENTS}/{self.name}/current/bin/{self.name}"
