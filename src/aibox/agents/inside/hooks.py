"""Find the code that is particular to one agent. It lies beside the agent's record, and is all optional.

NAME/hooks.py has any of the functions in `Hooks`. NAME/transcripts.py is a `Reader` of its conversations.
NAME/mover.py is a `Mover`, which makes them follow a project that has moved.
NAME/profile.py has `collect`, for the parts of its set-up that the record cannot name.
NAME/preload.cjs is loaded into an agent that runs on Node.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from aibox.core.arguments import AGENT_NAMES

if TYPE_CHECKING:
    from aibox.agents.inside.status import Observer

Kind = Literal["hooks", "transcripts", "mover", "profile"]
RequestPart = tuple[str, Any]  # its label, and its JSON


@dataclass(frozen=True)
class Start:
    """Where an agent is about to start, inside a sandbox."""

    home: Path
    project: str
    profile: Path
    login: Path | None  # the shared login folder, if this sandbox mounts it
    env: Mapping[str, str]
    program: str = ""
    args: Sequence[str] = ()  # the user's


@dataclass(frozen=True)
class Hooks:
    # Join the flags that aibox adds and the user's arguments. Not called for the record's `subcommands`.
    arguments: Callable[[list[str], list[str]], list[str]] = lambda flags, args: [*flags, *args]
    # Set up its files, before each start.
    prepare: Callable[[Start], None] = lambda start: None
    # Give it variables that the record cannot, from those that it would have.
    variables: Callable[[Mapping[str, str]], Mapping[str, str]] = lambda env: {}
    # Share what `login_files` cannot: before, during and after each run.
    share_login: Callable[[Start], None] = lambda start: None
    # Take that back out of the home, now that the gateway holds the login.
    unshare_login: Callable[[Start], None] = lambda start: None
    # Name the MCP servers that it has used in this home.
    mcp_servers: Callable[[Start], list[str]] = lambda start: []
    # Name the providers that its settings send to another server than the `keyring` knows.
    own_servers: Callable[[Start], Collection[str]] = lambda start: ()
    # Turn the text of a `keyring` file that is no plain JSON into entries. Raises Unreadable.
    open_keyring: Callable[[str], str] = lambda text: text
    # From that file's text and the changed entries, make its new text.
    close_keyring: Callable[[str, str], str] = lambda text, entries: entries
    # Tell whether it is working, and in which conversation.
    observe: "Observer | None" = None
    # Split a model request, for the summary of `--capture`.
    request_parts: Callable[[dict[str, Any]], Iterable[RequestPart]] = lambda request: ()


@cache
def hooks_of(agent: str) -> Hooks:
    defined = vars(module) if (module := _module_of(agent, "hooks")) else {}
    return Hooks(**{hook.name: defined[hook.name] for hook in fields(Hooks) if hook.name in defined})


def agent_modules(kind: Kind) -> dict[str, Any]:
    """The module of this kind, for each agent that has one."""
    return {agent: module for agent in AGENT_NAMES if (module := _module_of(agent, kind))}


def _module_of(agent: str, kind: Kind) -> ModuleType | None:
    name = f"{__package__}.{agent}.{kind}"
    return import_module(name) if agent in AGENT_NAMES and find_spec(name) else None
