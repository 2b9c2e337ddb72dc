"""What is going on in a running container."""

import re
from contextlib import suppress

from aibox.core.errors import Gone
from aibox.core.processes import TICKS_PER_S, Command, Process, children, name_programs
from aibox.runtimes import entry
from aibox.runtimes.docker import oci_runtime
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError

_COLUMNS = "pid,ppid,sess,etimes,stat,args"
_IDLE_TASKS = 3  # the entrypoint, its subshell, and the relay
_START_S = 10  # the entrypoint has started the relay by then
_IDLE_NESTED_TASKS = 2  # the init, and what waits for the first use

NESTED = "nested"  # the role of a sandbox's nested sidecar
SUFFIX = ".nested"  # its name is the sandbox's and this


def programs(engine: Engine, container: str) -> tuple[str, ...]:
    found = engine.get(f"/containers/{container}/json")
    if not found:
        return ()
    if not oci_runtime.of(found):
        rows = _processes(engine, container)
    # Asked for the processes of another kernel, the engine lists strangers that have their pids.
    elif not (rows := processes_from_inside(engine, container)):
        return ("programs that cannot be listed",) if found["State"]["Running"] else ()
    own = _own_sessions(rows, inits=("1", str(found["State"]["Pid"])))
    rows.sort(key=lambda row: (-int(row[3]), int(row[0])))
    places = {pid: (parent, session) for pid, parent, session, *_ in rows}

    def family(pid: str) -> int:
        """Its topmost ancestor in its session, so that servers which one shell left behind each count."""
        parent, session = places[pid]
        return family(parent) if places.get(parent, ("", ""))[1] == session else int(pid)

    return name_programs(
        Command(family(pid), command)
        for pid, _, session, _, state, command in rows
        if session not in own and not state.startswith("Z")
    )


def is_idle(engine: Engine, found: Json) -> bool:
    """Whether a running container has only what its entrypoint started: by descent and age, never by name."""
    if oci_runtime.of(found):  # only the sandbox itself could tell
        return False
    if _is_plainly_idle(found):
        return True
    route = f"/containers/{found['Id']}/top"
    try:
        rows = (engine.get(route, ps_args=f"-eo {_COLUMNS}") or {}).get("Processes") or []
    except EngineError:  # a small `ps`, such as BusyBox's
        return bool(stats(engine, found["Id"]).get("pids_stats", {}).get("current") == _IDLE_TASKS)
    return is_idle_tree([(int(pid), int(parent), int(age)) for pid, parent, _, age, *_ in rows])


def is_idle_tree(table: list[tuple[int, int, float]]) -> bool:
    """Given each pid, its parent and a time in seconds: one line of descent, as old as the container.

    An exec is a second root, and an orphan or a service a second child. A later relay may be another program.
    """
    if len(table) != _IDLE_TASKS:
        return False
    pids, parents, times = map(set, zip(*table, strict=True))
    return len(parents) == len(pids) and len(parents - pids) == 1 and max(times) - min(times) <= _START_S


def _is_plainly_idle(found: Json) -> bool:
    """It spares the end of each run a `ps`, where the engine shares this kernel."""
    with suppress(OSError):
        init = Process(found["State"]["Pid"])
        if not found["ExecIDs"] and found["Path"].encode() in init.read("cmdline"):
            # From the engine's shim, since an exec can leave a sibling of the init behind.
            tree = [*map(Process, children(init.parent))]
            for member in tree:
                if len(tree) > _IDLE_TASKS:
                    return False
                tree += map(Process, children(member.pid))
            return is_idle_tree([(one.pid, one.parent, one.started / TICKS_PER_S) for one in tree])
    return False


def containers(engine: Engine, sidecar: str) -> tuple[str, ...]:
    """Those that run in a nested sidecar, each by its program."""
    rows = _processes(engine, sidecar)
    shims = {pid for pid, *_, command in rows if "containerd-shim" in command}
    firsts = {parent: command for _, parent, *_, command in reversed(rows) if parent in shims}
    commands = (command.removeprefix("/sbin/docker-init -- ") for command in firsts.values())
    names = name_programs(Command(*numbered) for numbered in enumerate(commands))
    return tuple(f"{name} (container)" for name in names)


def is_awake(engine: Engine, sidecar: str) -> bool:
    """Whether anything of a sandbox's making could run in its nested sidecar."""
    return len(_processes(engine, sidecar)) > _IDLE_NESTED_TASKS


def _processes(engine: Engine, container: str) -> list[list[str]]:
    """Asks the engine, so a sandbox cannot lie about it, and a stuck one still answers."""
    try:
        table = engine.get(f"/containers/{container}/top", ps_args=f"-eo {_COLUMNS}")
    except EngineError as error:
        # It has just stopped, or else the engine's machine has a small `ps`, such as BusyBox's.
        return [] if error.status == 409 else processes_from_inside(engine, container)
    return (table or {}).get("Processes") or []


def processes_from_inside(engine: Engine, container: str) -> list[list[str]]:
    from aibox.runtimes.docker import toolbox  # heavy, and the watcher has to stay small

    as_root = ("docker", engine.endpoint.socket, engine.endpoint.context, container, "0", "/")
    ps = f"/bin/ps --no-headers -ww -eo {_COLUMNS}"
    # An image need not have `ps`, and a container that was made without the toolbox has nothing else.
    for command in (f"{toolbox.current(engine.namespace)}/bin/aibox-guest ps", ps):
        with suppress(Gone):
            lines = entry.call(as_root, command.split())[1].decode(errors="replace").split("\n")
            rows = (re.fullmatch(r" *(\d+) +(\d+) +(\d+) +(\d+) +(\S+) +(.+)", line) for line in lines)
            if found := [list(row.groups()) for row in rows if row and row[6] != ps]:
                return found
    return []


def _own_sessions(rows: list[list[str]], inits: tuple[str, str]) -> set[str]:
    """What the entrypoint starts is part of the sandbox itself, and so is all that a service starts.

    `inits` has the first process's pid in a list from inside, and in one from the engine.
    """
    own = {session for pid, _, session, *_ in rows if pid in inits}
    while True:
        # Not the init's children, among which are the orphans of the user's programs.
        parents = {pid for pid, _, session, *_ in rows if session in own and pid not in inits}
        if not (more := {session for _, parent, session, *_ in rows if parent in parents} - own):
            return own
        own |= more


def stats(engine: Engine, container: str) -> Json:
    return engine.get(f"/containers/{container}/stats?stream=false&one-shot=true") or {}


def look(engine: Engine, container: str, *, nested: bool = False) -> tuple[tuple[str, ...], int | None]:
    """Its programs, and its memory as `docker stats` counts it: less the idle file cache."""
    memory = tasks = None
    with suppress(EngineError, KeyError):
        now = stats(engine, container)
        # A container with no cgroup has no count of tasks, and its memory is that of the whole machine.
        tasks, used = now["pids_stats"]["current"], now["memory_stats"]
        cache = used["stats"].get("inactive_file", 0), used["stats"].get("total_inactive_file", 0)
        memory = int(used["usage"] - max(cache))
    # For a list of processes the engine runs `ps`, which is most of what `status` would cost.
    idle, listing = (_IDLE_NESTED_TASKS, containers) if nested else (_IDLE_TASKS, programs)
    return () if tasks == idle else listing(engine, container), memory
