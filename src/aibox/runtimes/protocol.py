"""What every runtime does. tests/conformance holds each of them to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from aibox.core.egress import Registries
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.plan import NETS, Mount, Net, Plan, grants_more
from aibox.core.tree import Entry
from aibox.network.inside.messages import Crossing
from aibox.runtimes.entry import Entrance
from aibox.store.client import Store

# A run that has only just begun holds the `using` lock before it shows as a process.
STARTING = ("a program that is just starting",)

Tap = Callable[[str, str, bytes], None]  # takes a route's token, and a request's path and body


def objections(mounts: Iterable[Mount], net: Net, replaced: Iterable[str], plan: Plan) -> list[str]:
    """What a running sandbox has and its plan does not. The host put others at the `replaced` paths."""
    found = [f"it still has {target}" for target in grants_more(mounts, plan.mounts)]
    if NETS.index(net) > NETS.index(plan.net):
        found.append(f"its network is still {net}")
    return found + [f"{path} was replaced on the host" for path in replaced]


def refusal(objections: Sequence[str], programs: Sequence[str]) -> AiboxError:
    return AiboxError(
        f"the sandbox must restart ({'; '.join(objections)}), but these run in it: {', '.join(programs)}",
        "Nothing was run. End them, or run `aibox stop`, then try again.",
    )


@dataclass
class Seen:
    """What a watch found. It is complete once the watch has ended."""

    refused: list[Crossing] = field(default_factory=list)
    cut_short: bool = False  # the gateway stopped before the watch did


class Gateway(Protocol):
    def running(self) -> bool: ...

    def amend(self, allow: Sequence[str], deny: Sequence[str], registries: Registries) -> None:
        """Add entries to the rules of a running gateway, and return once they are in force."""

    def watch(self, tokens: Sequence[str], tap: Tap | None) -> AbstractContextManager[Seen]:
        """Note refusals for as long as the block runs, and tap the routes with these tokens."""

    def log(self, *, follow: bool = False) -> Iterator[Crossing]:
        """Oldest first. Following goes on through restarts, and never ends."""


@dataclass(frozen=True)
class Started:
    """A sandbox that is ready for programs."""

    entrance: Entrance
    env: Mapping[str, str] = field(default_factory=dict)  # what the runtime adds to the plan's
    # False if the next launch must come this way again: the sandbox lags behind its plan, say.
    settled: bool = True
    inputs: tuple[str, ...] = ()  # more host paths, as in Plan.inputs


@dataclass(frozen=True)
class Found:
    """A sandbox, as its runtime sees it."""

    sandbox: Sandbox
    running: bool
    container: str | None = None
    url_base: str | None = None
    on_host_network: bool = False  # its ports are this machine's own
    # The rest is filled in only on request, since it costs a look into each sandbox.
    since: datetime | None = None
    programs: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()  # the open ones, where that is quick to learn
    memory_bytes: int | None = None


@dataclass(frozen=True)
class Check:
    """One line of `aibox doctor`. A failure has a fix."""

    name: str
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Machine:
    """The engine that holds a runtime's sandboxes."""

    address: str  # the same, whichever way the engine was chosen
    context: str  # empty if DOCKER_HOST chose it
    remote: bool

    @property
    def name(self) -> str:
        return self.context or (self.address if self.remote else "default")


class Runtime(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def store(self) -> Store: ...

    @property
    def machine(self) -> Machine | None:
        """None for a runtime with no engine, which has no SSH hosts and no contexts either."""

    @property
    def host_name(self) -> str | None:
        """What its sandboxes call this machine, unless that is `localhost`."""

    def owner(self) -> tuple[int, int]:
        """The user's uid and gid, as its sandboxes and its store see them."""

    def guarded(self) -> list[str]:
        """Host paths that would give a sandbox control of the runtime."""

    def review(self, plan: Plan) -> list[str]:
        """Raise Unsupported for a part that cannot be carried out. Return the limits worth a line each."""

    def start(self, plan: Plan) -> Started:
        """Make the sandbox match the plan. The caller holds its `changing` lock."""

    def entrance(self, sandbox: Sandbox) -> Entrance | None:
        """The way into a sandbox as it is now, or None if it is not running. Programs start at `/`."""

    def hold_command(self, sandbox: Sandbox) -> list[str] | None:
        """What runs inside/pause.py on a sandbox's programs, or None if none of them can run now."""

    def gateway(self, sandbox: Sandbox) -> Gateway | None:
        """A sandbox's gateway, running or not. None if this runtime has none."""

    def why_stopped(self, sandbox: Sandbox) -> str:
        """The log of a sandbox that stopped by itself, or nothing."""

    def find(self, *, detailed: bool = False) -> list[Found]:
        """The sandboxes of this namespace."""

    def stop(self, sandboxes: Sequence[Sandbox]) -> None:
        """End their programs, and keep everything else."""

    def system_files(self, sandbox: Sandbox) -> list[str]:
        """The files that were put in a sandbox outside its mounts, which `remove` takes with it."""

    def read_stopped(self, sandbox: Sandbox, path: str) -> Iterator[Entry] | None:
        """A file or folder, as `transfer.read` gives it. None if that takes a program in the sandbox."""

    def rest(self) -> None:
        """Stop what serves all sandboxes, unless one is running."""

    def remove(self, sandbox: Sandbox, *, salvage: bool = True) -> None:
        """Remove all but what is in the store. `salvage` first saves what is outside it."""

    def disk_totals(self) -> Mapping[str, int]:
        """Bytes that the runtime uses, by kind."""

    def update(self, plan: Plan) -> None:
        """Renew what sandboxes are made from, and clear what nothing uses."""

    def describe(self) -> str:
        """Its version and state, in a line. Never raises."""

    def diagnose(self) -> Iterator[Check]:
        """Check what this runtime needs. A failure that the rest depends on is raised."""
