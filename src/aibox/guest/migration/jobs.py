"""The jobs of a migration. Both build the whole result as a draft, and `apply` then swaps it in."""

from dataclasses import dataclass
from pathlib import Path

from aibox.core.errors import Refused
from aibox.guest.migration import sources
from aibox.guest.migration.draft import Draft
from aibox.guest.migration.maps import Maps
from aibox.guest.migration.moving import move_projects
from aibox.guest.migration.report import Report
from aibox.guest.migration.upgrade import upgrade
from aibox.store import layout
from aibox.store.inside import swap
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened


@dataclass(frozen=True)
class Planned:
    layout: int  # the store's, before
    holds_data: bool  # before
    report: Report
    projects: list[str]  # after


def plan(job: Job, names: list[str], pairs: list[list[str]]) -> Planned:
    """Change nothing. The sources that `names` lists come on the job's input."""
    with opened(job.root, old=True) as version, swap.staged(job.root) as folder:
        return _build(job, folder, version, names, Maps.of(pairs))


def apply(job: Job, names: list[str], pairs: list[list[str]], idle: list[str] | None) -> Planned:
    """`idle` lists the parts that no sandbox is using. None means all."""
    with opened(job.root, exclusive=True, old=True) as version, swap.staged(job.root) as folder:
        swap.await_host(job)
        planned = _build(job, folder, version, names, Maps.of(pairs))
        if idle is not None and not set(planned.report.changed) <= set(idle):
            raise Refused(
                "the data changed while the migration was planned", "Nothing was changed. Run it again."
            )
        if planned.report.changed:
            swap.commit(job.root, folder, planned.report.changed)
        return planned


def _build(job: Job, folder: Path, version: int, names: list[str], maps: Maps) -> Planned:
    draft = Draft(job.root, folder / swap.NEW)
    if version < layout.VERSION:
        upgrade(draft, maps)
    else:
        move_projects(draft, maps)
    sources.merge(draft, names, job.input, maps)
    holds_data = bool(set(swap.parts(job.root)) - {layout.MARKER, layout.AGENTS, layout.CACHE})
    return Planned(version, holds_data, draft.report, draft.projects())
