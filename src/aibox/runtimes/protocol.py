"""What every runtime does. tests/conformance holds each of them to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.core.tree import Entry
from aibox.runtimes.entry import Entrance
from aibox.runtimes.gateway import Gateway
from aibox.store.client import Store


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
        """What runs guest/hold.py on a sandbox's programs, or None if none of them can run now."""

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
