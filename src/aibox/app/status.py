"""Every sandbox, as its runtime and the store see it together."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from aibox.access import watched_files
from aibox.agents.inside.status import Live, survey
from aibox.config.folders import Folders
from aibox.core.names import Project, Sandbox
from aibox.runtimes.protocol import Found, Runtime
from aibox.ssh.hosts import host_names
from aibox.store.inside import projects


@dataclass(frozen=True)
class Listed:
    found: Found
    runtime: str
    disk_bytes: int
    removed: bool  # only its home is left
    folder_exists: bool
    machine: str | None
    ssh_host: str | None

    @property
    def host_runs_changed(self) -> list[str]:
        """The files that this sandbox may have changed, of those that the host runs by itself."""
        sandbox = self.found.sandbox
        if sandbox.workspace or not self.folder_exists:
            return []
        record = watched_files.folder_of(Folders.find().state, sandbox.project)
        return watched_files.pending(record, sandbox.project.path, running=self.found.running)


@dataclass(frozen=True)
class Status:
    sandboxes: list[Listed]
    disk_totals: Mapping[str, int]


def status(runtimes: Sequence[Runtime]) -> Status:
    with ThreadPoolExecutor(1) as thread:
        totals = [thread.submit(runtime.disk_totals) for runtime in runtimes]
        listed = [item for runtime in runtimes for item in sandboxes(runtime)]
        listed.sort(key=lambda item: not item.found.running)
        return Status(listed, {kind: used for each in totals for kind, used in each.result().items()})


def combined(results: Collection[Status]) -> Status:
    """Those of several machines, as one."""
    totals: Counter[str] = Counter()
    for result in results:
        totals.update(result.disk_totals)
    everything = [listed for result in results for listed in result.sandboxes]
    return Status(sorted(everything, key=lambda listed: not listed.found.running), totals)


def sandboxes(runtime: Runtime) -> list[Listed]:
    """Running ones first. One that was removed still shows while its home is kept."""
    with ThreadPoolExecutor(1) as thread:
        survey = thread.submit(stored, runtime)
        live = {found.sandbox: found for found in runtime.find(detailed=True)}
        disks = survey.result()
    everything = [
        live.get(sandbox) or Found(sandbox, running=False) for sandbox in live.keys() | disks.keys()
    ]
    everything.sort(key=lambda found: (not found.running, found.sandbox.project.path, found.sandbox.name))
    hosts = host_names(Folders.find(), runtime.machine, (found.sandbox for found in everything))
    return [
        Listed(
            found,
            runtime.name,
            disks.get(found.sandbox, 0),
            found.sandbox not in live,
            os.path.isdir(found.sandbox.project.path),
            runtime.machine.name if runtime.machine else None,
            hosts.get(found.sandbox),
        )
        for found in everything
    ]


def stored(runtime: Runtime) -> dict[Sandbox, int]:
    """The sandboxes that have a home in the store, and their size."""
    homes = runtime.store.call(projects.survey) if runtime.store.exists() else []
    return {Sandbox(Project(home.path), home.workspace): home.disk_bytes for home in homes}


def agents(runtime: Runtime) -> list[tuple[Sandbox, Live]]:
    """Those that are running. It is one look at the store, however many sandboxes there are."""
    found = runtime.store.call(survey) if runtime.store.exists() else []
    return [(Sandbox(Project(each.path), each.workspace), each.live) for each in found]
