"""The job that drops a workspace."""

import json
from dataclasses import dataclass

from aibox.core.errors import Refused
from aibox.detached.inside.records import rescue
from aibox.guest.work import homes, trash
from aibox.guest.work.changes import Work, examine
from aibox.guest.work.workspace import held
from aibox.store.inside.job import Job


@dataclass(frozen=True)
class Dropped:
    kept_for: Work | None = None  # then nothing was dropped
    in_trash: bool = False


def drop(job: Job, path: str, name: str, unless_work: bool, still_applied: bool) -> Dropped:
    """Delete a workspace, but for its transcripts. A line of input says that its sandbox has stopped.

    With `unless_work`, a second line lists its system files. The host looks for them meanwhile.
    What was applied counts as work, unless the host has seen that it is `still_applied`.
    """
    _line(job)
    with held(job.root, path, name, new=True) as workspace:
        if not workspace.exists:
            return Dropped()
        work = None
        if unless_work:
            work = examine(workspace).with_system_files(json.loads(_line(job)))
        if work and (work.at_stake or (work.applied and not still_applied)):
            return Dropped(kept_for=work)
        homes.hand_over_transcripts(workspace)
        rescue(job.root, path, name)
        return Dropped(in_trash=trash.discard(job.root, workspace.folder, workspace.state))


def _line(job: Job) -> bytes:
    if not (line := job.input.readline()).endswith(b"\n"):
        raise Refused("the workspace could not be stopped", "Nothing was changed. Try again.")
    return line
