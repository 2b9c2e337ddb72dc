"""What is going on in a running container."""

from contextlib import suppress

from aibox.core.programs import Process, name_programs
from aibox.runtimes.docker.engine import Engine, EngineError


def programs(engine: Engine, container: str) -> tuple[str, ...]:
    """Asks the engine, so a sandbox cannot lie about it, and a stuck one still answers."""
    try:
        rows = engine.api.top(container, ps_args="-eo pid,sess,etimes,stat,args")["Processes"] or []
    except EngineError as error:
        if error.status not in (404, 409):
            raise
        return ()
    # What the entrypoint starts stays in its session, and is part of the sandbox itself.
    own = {session for _, session, _, _, command in rows if command.startswith("/sbin/docker-init")}
    rows.sort(key=lambda row: (-int(row[2]), int(row[0])))
    return name_programs(
        Process(int(session), command)
        for _, session, _, state, command in rows
        if session not in own and not state.startswith("Z")
    )


def memory_bytes(engine: Engine, container: str) -> int | None:
    """As `docker stats` counts it: without the file cache that the kernel can take back."""
    with suppress(EngineError, KeyError):
        memory = engine.api.stats(container, stream=False, one_shot=True)["memory_stats"]
        cache = memory["stats"].get("inactive_file", 0), memory["stats"].get("total_inactive_file", 0)
        return int(memory["usage"] - max(cache))
    return None
