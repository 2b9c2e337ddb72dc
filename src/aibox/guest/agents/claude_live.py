"""What a running Claude Code is doing. It says so itself, in ~/.claude/sessions/<pid>.json."""

from collections.abc import Iterator

from aibox.core import presence
from aibox.guest.live.sight import Run, Sight, conversation_id


def observe(run: Run) -> Iterator[Sight]:
    resumed = "" if run.has("--fork-session") else run.value_of("--resume", "-r")
    sight = Sight(run.has("-p", "--print"), conversation_id(run.value_of("--session-id") or resumed))
    while True:
        said = presence.read_record(run.home / ".claude/sessions", f"{run.pid}.json")
        # The file outlives a kill, and a later Claude may get the same pid.
        if presence.number(said.get("startedAt"), limit=2**47) >= 1000 * run.started - 1:
            sight = Sight(
                working=said["status"] == "busy" if "status" in said else sight.working,
                conversation=presence.text(said.get("sessionId")),
                remote=presence.text(said.get("bridgeSessionId")),
            )
        yield sight
