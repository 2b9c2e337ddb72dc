"""What a runtime is: a small core, features that it declares, and abilities that it may have.

A runtime knows mounts, processes, networks and sidecars, and none of aibox's features.
tests/conformance holds each runtime to this.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

from aibox.core import calls
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.names import Sandbox
from aibox.core.plan import NETS, Feature, Mount, Net, Plan, Sidecar, grants_more
from aibox.core.text import tally
from aibox.core.tree import Entry
from aibox.runtimes.entry import UNFILTERED, Entrance, Filters, Streams
from aibox.store.client import Store

SandboxState = Literal["running", "waiting", "stopped"]

# A run that has only just begun holds the `using` lock before it shows as a process.
STARTING = ("a program that is just starting",)
_USE_DOCKER = (
    "That needs Docker. Leave out the option, or if `aibox config` shows it as a setting, "
    "run `aibox config unset KEY`."
)


@dataclass(frozen=True)
class Started:
    """A sandbox that is ready for programs."""

    entrance: Entrance
    net: Net  # live programs may keep it narrower than planned
    env: Mapping[str, str] = field(default_factory=dict)  # what the runtime adds to the plan's
    # False if the next launch must be a cold one too, as when the sandbox lags behind its plan.
    settled: bool = True
    inputs: tuple[str, ...] = ()  # more host paths, as in Plan.inputs
    checks: tuple[calls.Check, ...] = ()  # and more of Plan.checks
    authorities: tuple[str, ...] = ()  # as PEM: those that its programs trust beside the plan's
    hostname: str | None = None  # see Found.hostname
    # Where its relay listens, if proxy variables are its programs' only way to the gateway, under any `net`.
    proxy: str | None = None
    far_sidecars: bool = False  # their localhost is not this machine's, as on a remote or rootless engine
    sidecars: "Mapping[str, RunningSidecar]" = field(default_factory=dict)


@dataclass(frozen=True)
class Found:
    """A sandbox, as its runtime sees it."""

    sandbox: Sandbox
    running: bool
    container: str | None = None
    hostname: str | None = None  # a shared sidecar reaches it at this name under `inside.ALIAS_DOMAIN`
    on_host_network: bool = False  # its ports are this machine's own
    # Set if its ports are at this machine's localhost. On a network of its own, each one's number there.
    localhost: Mapping[int, int] | None = None
    waits_for: str = ""  # set if it counts as `running`, but no program can run in it
    # The rest is filled in only on request, since it costs a look into each sandbox.
    since: datetime | None = None
    programs: tuple[str, ...] = ()
    memory_bytes: int | None = None

    @property
    def state(self) -> SandboxState:
        return "waiting" if self.waits_for else "running" if self.running else "stopped"


@dataclass(frozen=True)
class DiskUsage:
    totals: Mapping[str, int] = field(default_factory=dict)  # bytes, by kind
    sandboxes: Mapping[Sandbox, int] = field(default_factory=dict)  # what each has outside the store


@dataclass(frozen=True)
class Check:
    """One line of `aibox doctor`. A failure has a fix."""

    name: str
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Machine:
    """The engine that holds a runtime's sandboxes."""

    runtime: str  # as `--runtime` takes it
    address: str  # the same, whichever way the engine was chosen
    context: str  # as `--context` takes it. Empty if a variable chose the engine
    remote: bool

    @property
    def name(self) -> str:
        return self.context or (self.address if self.remote else "default")


class Runtime(Protocol):
    """Subclass it, to inherit the defaults."""

    name: str  # to show, and to pass to `--runtime`. No feature decides anything by it
    store: Store
    upkeep: "Upkeep"

    features: frozenset[Feature] = frozenset()  # `require` refuses a plan that needs any other
    remedies: Mapping[Feature, str] = {}  # what to do about one that it lacks, unless that is to use Docker
    host_name: str | None = None  # what its sandboxes call this machine, unless that is `localhost`
    guarded: tuple[str, ...] = ()  # host paths that would give a sandbox control of the runtime
    machine: Machine | None = None  # with none, it has no SSH hosts and no contexts

    sidecars: "Sidecars | None" = None
    layer: "Layer | None" = None

    def start(self, plan: Plan) -> Started:
        """Make the sandbox match the plan. The caller holds its `changing` lock."""

    def ahead(self, plan: Plan) -> AbstractContextManager[None]:
        """Do some of `start` beside the block. The caller holds `changing`, and then starts or removes it."""
        return nullcontext()

    def entrance(self, sandbox: Sandbox) -> Entrance | None:
        """The way into a sandbox as it is now, or None if it is not running. Programs start at `/`."""

    def find(self, *, detailed: bool = False) -> list[Found]:
        """The sandboxes of this namespace."""

    def stop(self, sandboxes: Sequence[Sandbox]) -> None:
        """End their programs, and keep everything else."""

    def stop_to_remove(self, sandbox: Sandbox) -> None:
        """`stop`, beside what of `remove` a cold launch would restore. Its launch cache is withdrawn."""
        self.stop([sandbox])

    def remove(self, sandbox: Sandbox, *, salvage: bool = True) -> None:
        """Remove all but what is in the store. `salvage` first saves what is outside it."""

    def owner(self) -> tuple[int, int]:
        """The user's uid and gid, as its sandboxes and its store see them."""

    def hold_command(self, sandbox: Sandbox) -> list[str] | None:
        """What runs inside/pause.py on a sandbox's programs, or None if none of them can run now."""

    def nested_hold_command(self, sandbox: Sandbox) -> list[str] | None:
        """The same for the containers of its nested sidecar."""
        return None

    def can_nest(self) -> bool:
        """Whether it would run a nested sidecar here and now."""
        return "nesting" in self.features

    def has_system_file(self, plan: Plan, path: str) -> bool:
        """Whether a sandbox would have this Python or package store outside the plan's mounts."""

    def describe_image(self, name: str) -> Mapping[str, object]:
        """An image's config, as the OCI specifies it. For a dev container, whose features depend on it."""
        raise Unsupported(f"the {self.name} runtime cannot build a dev container", "That needs Docker.")

    def caveats(self, plan: Plan) -> list[str]:
        """The limits of this plan on this runtime that are worth a line each."""
        return []

    def firewall(self, sandbox: Sandbox) -> "RunningSidecar | None":
        """What holds a sandbox to `internet`, if it runs. It answers as inside/firewall.py says."""
        return None

    def why_stopped(self, sandbox: Sandbox) -> str:
        """The log of a sandbox that stopped by itself after `start` had returned, or nothing."""
        return ""


class Upkeep(Protocol):
    """What `version`, `doctor`, `update`, `status` and `clean` need of the runtime itself."""

    def describe(self) -> str:
        """Its version and state, in a line. Never raises."""

    def diagnose(self) -> Iterator[Check]:
        """Check what this runtime needs. A failure that the rest depends on is raised."""

    def update(self, plan: Plan) -> None:
        """Renew what sandboxes are made from, and clear what nothing uses."""

    def disk_usage(self) -> DiskUsage:
        return DiskUsage()

    def slow_totals(self) -> Mapping[str, int]:
        """More of its `totals`, which can take long to count."""
        return {}

    def unused_images(self) -> tuple[int, int]:
        """How many `clear` would remove, and the bytes that it would free."""
        return 0, 0

    def clear(self) -> None:
        """Remove the images that nothing uses."""
        return


class Layer(Protocol):
    """The ability to keep what a sandbox writes outside its mounts, until the sandbox is removed."""

    def added_files(self, sandbox: Sandbox) -> list[str]: ...

    def read_stopped(self, sandbox: Sandbox, path: str) -> Iterator[Entry] | None:
        """A file or folder, as `transfer.read` gives it. None if that takes a program in the sandbox."""


class Live(Protocol):
    """What the watcher does to a running sandbox. `entry.live(entrance)` gives it."""

    def is_running(self) -> bool: ...

    def has_programs(self) -> bool:
        """Whether more than its init and relay may run. Never by names, and True when in doubt."""

    def pids(self) -> list[int] | None:
        """This kernel's ids of all that can write in it, the oldest first. None if they are not to be had."""

    def cpu_ns(self) -> int | None:
        """The CPU time that all its processes have had since its start. Asked only without `pids`."""

    def start_and_stop(self) -> tuple[float, float]:
        """When it started, if it runs, and when what root can change in it last stopped. Else infinity."""

    def cover(self, wanted: Sequence[Mount], *, hold: bool) -> None:
        """Add those of these mounts that it lacks. With `hold`, its programs may be held still meanwhile."""

    def shares_kernel(self) -> bool:
        """False if a virtual machine lies between its mounts and this machine's files."""

    def unmounted(self, paths: Sequence[str]) -> list[str]:
        """Those that have no mount over them, as far as can be told. Asked only of a virtual machine."""

    def could_replace(self, mounts: Sequence[Mount]) -> list[Mount]:
        """Those that its containers could have replaced, from a mount namespace that lacks them."""

    def pause(self) -> None:
        """Hold its programs still for good, or end them at once."""

    def disown(self, root: str, names: Sequence[str]) -> None:
        """Do to these paths in a host folder what inside/disown.py does."""


class Exec(Protocol):
    """One command in a container, for foreground.py."""

    def start(self) -> None: ...

    def await_announcement(self) -> None:
        """Open its gate, if it has one, and wait until the program runs. Raises Gone if it never does."""

    def abandon(self) -> None:
        """In place of that: have it end, with nothing run."""

    def resize(self, rows: int, columns: int) -> None: ...

    def carry(self, stdin: int | None, stdout: int, stderr: int, filters: Filters = UNFILTERED) -> None:
        """Copy both ways until its output ends. BrokenPipeError means that the reader of that left."""

    def wait(self) -> int: ...


class ExecTarget(Protocol):
    def program(self, argv: list[str], env: dict[str, str], terminal: tuple[int, int] | None) -> Exec:
        """The user's. `terminal` is its size, if it is to have one."""

    def as_root(self, argv: list[str]) -> Exec: ...


class Sidecars(Protocol):
    """The ability to run `Plan.sidecars`. They start with the sandboxes, and this reaches them."""

    def find(self, name: str) -> "RunningSidecar | None":
        """The one of that name, if it is running."""

    def ask_image(self, sandbox: Sandbox, command: str) -> bytes:
        """What a toolbox command prints in a sandbox's planned image, which the sandbox cannot change."""

    def trial(self, sidecar: Sidecar) -> AbstractContextManager["RunningSidecar"]:
        """Have a shared one run during the block, even with no sandbox."""

    def stop_shared(self) -> None:
        """End them, unless a sandbox is running."""


class RunningSidecar(Protocol):
    """One run of a sidecar. `entry.sidecar(address)` finds it again, even on the warm path."""

    @property
    def address(self) -> tuple[str, ...]: ...

    @property
    def port(self) -> int | None:
        """Where a shared one answers, on the loopback of the runtime's machine."""

    def running(self) -> bool:
        """Whether this same run goes on. Only for one that keeps no state is a restart another."""

    def revive(self) -> None:
        """Start one that keeps its state, if it was killed in a way that its runtime takes for a stop."""

    def ask(self, question: bytes) -> bytes | None:
        """Far quicker than `run`. None if it is not `running`, or gives no answer.

        The question reaches its stdin as one line, after a tag and a space. It prints the answer likewise.
        """

    def run(self, argv: list[str], streams: Streams) -> int:
        """Run a command in it, and return the exit code. Raises Gone if it cannot be started."""

    def log(self, *, since: float = 0, follow: bool = False, stderr: bool = False) -> Iterator[bytes]:
        """The lines of its stdout or stderr. `since` is a Unix time, by its machine's clock."""


def require(runtime: Runtime, plan: Plan) -> None:
    """Refuse, by name, each part of a plan that needs a feature which the runtime lacks."""
    if lacking := {what: feature for what, feature in plan.needs.items() if feature not in runtime.features}:
        remedies = dict.fromkeys(runtime.remedies.get(feature, _USE_DOCKER) for feature in lacking.values())
        raise Unsupported(
            f"the {runtime.name} runtime cannot {', or '.join(lacking)}",
            f"Nothing was run. {' '.join(remedies)}",
        )


def system_files(runtime: Runtime, sandbox: Sandbox) -> list[str]:
    """The files that were put in a sandbox outside its mounts, which `remove` takes with it."""
    return runtime.layer.added_files(sandbox) if runtime.layer else []


def objections(mounts: Iterable[Mount], net: Net, replaced: Iterable[str], plan: Plan) -> list[str]:
    """What a running sandbox has and its plan does not. The host put others at the `replaced` paths."""
    more = [target for target in grants_more(mounts, plan.mounts) if target not in plan.can_wait]
    found = [f"it still has {target}" for target in more]
    if NETS.index(net) > NETS.index(plan.net):
        found.append(f"its network is still {net}")
    return found + [f"{path} was replaced on the host" for path in replaced if path not in plan.can_wait]


def refusal(objections: Sequence[str], programs: Sequence[str]) -> AiboxError:
    return AiboxError(
        f"the sandbox must restart ({'; '.join(objections)}), but these run in it: {tally(programs)}",
        "Nothing was run. End them, or run `aibox stop`, then try again.",
    )
