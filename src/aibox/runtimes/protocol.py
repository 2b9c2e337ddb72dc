"""What every runtime does. tests/conformance holds each of them to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from aibox.core.errors import AiboxError, Unsupported
from aibox.core.names import Sandbox
from aibox.core.plan import NETS, Feature, Mount, Net, Plan, Sidecar, grants_more
from aibox.core.tree import Entry
from aibox.runtimes.entry import Entrance, Streams
from aibox.store.client import Store

# A run that has only just begun holds the `using` lock before it shows as a process.
STARTING = ("a program that is just starting",)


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


class RunningSidecar(Protocol):
    """One run of a sidecar. `entry.sidecar(address)` finds it again, even on the warm path."""

    @property
    def address(self) -> tuple[str, ...]: ...

    @property
    def port(self) -> int | None:
        """Where a shared one answers, on the loopback of the runtime's machine."""

    def running(self) -> bool:
        """Whether this same run goes on. A restart is another."""

    def run(self, argv: list[str], streams: Streams) -> int:
        """Run a command in it, and return the exit code. Raises Gone if it cannot be started."""

    def log(self, *, since: float = 0, follow: bool = False, stderr: bool = False) -> Iterator[bytes]:
        """The lines of its stdout or stderr. `since` is a Unix time, by its machine's clock."""


class Sidecars(Protocol):
    """Reaching the sidecars. The runtime starts and removes them with their sandboxes."""

    def find(self, name: str, sandbox: Sandbox | None = None) -> RunningSidecar | None:
        """That of a sandbox, or else the shared one, if it is running."""

    def history(self, name: str, sandbox: Sandbox, *, follow: bool = False) -> Iterator[bytes]:
        """The lines of stdout of all its runs, oldest first. Following never ends."""

    def ask_image(self, sandbox: Sandbox, command: str) -> bytes:
        """What a toolbox command prints in a sandbox's planned image, which the sandbox cannot change."""

    def trial(self, sidecar: Sidecar) -> AbstractContextManager[RunningSidecar]:
        """Have a shared one run during the block, even with no sandbox."""

    def stop_shared(self) -> None:
        """Free its port, unless a sandbox is running."""


@dataclass(frozen=True)
class Started:
    """A sandbox that is ready for programs."""

    entrance: Entrance
    net: Net  # live programs may keep it narrower than planned
    env: Mapping[str, str] = field(default_factory=dict)  # what the runtime adds to the plan's
    # False if the next launch must come this way again: the sandbox lags behind its plan, say.
    settled: bool = True
    inputs: tuple[str, ...] = ()  # more host paths, as in Plan.inputs
    hostname: str | None = None  # as in Found
    subnet: str | None = None  # of its network, under the allowlist
    sidecars: Mapping[str, RunningSidecar] = field(default_factory=dict)


@dataclass(frozen=True)
class Found:
    """A sandbox, as its runtime sees it."""

    sandbox: Sandbox
    running: bool
    container: str | None = None
    hostname: str | None = None  # a shared sidecar reaches it at this name under `inside.ALIAS_DOMAIN`
    on_host_network: bool = False  # its ports are this machine's own
    # The rest is filled in only on request, since it costs a look into each sandbox.
    since: datetime | None = None
    programs: tuple[str, ...] = ()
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
    def features(self) -> frozenset[Feature]: ...

    @property
    def sidecars(self) -> Sidecars | None: ...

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

    def caveats(self, plan: Plan) -> list[str]:
        """The limits of this plan on this runtime that are worth a line each."""

    def start(self, plan: Plan) -> Started:
        """Make the sandbox match the plan. The caller holds its `changing` lock."""

    def entrance(self, sandbox: Sandbox) -> Entrance | None:
        """The way into a sandbox as it is now, or None if it is not running. Programs start at `/`."""

    def hold_command(self, sandbox: Sandbox) -> list[str] | None:
        """What runs inside/pause.py on a sandbox's programs, or None if none of them can run now."""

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


def require(runtime: Runtime, plan: Plan) -> None:
    """Refuse, by name, each part of a plan that needs a feature which the runtime lacks."""
    if lacking := [what for what, feature in plan.needs.items() if feature not in runtime.features]:
        raise Unsupported(
            f"the {runtime.name} runtime cannot {', or '.join(lacking)}",
            "Nothing was run. That needs Docker. Leave out the option, or if `aibox config` shows it as "
            "a setting, run `aibox config unset KEY`.",
        )
