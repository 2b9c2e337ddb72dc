"""Every sandbox, from its runtime and the store together, on one machine or on all Docker contexts."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from aibox.access import changes
from aibox.access.ledger import Ledger, folder_of
from aibox.agents.inside.status import LiveAgent, survey
from aibox.config.folders import Folders
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.names import Project, Sandbox, distinct_names
from aibox.ports import proxy
from aibox.runtimes import choose
from aibox.runtimes.protocol import Found, Runtime
from aibox.ssh.hosts import host_names
from aibox.store.inside import projects

R = TypeVar("R")


@dataclass(frozen=True)
class Listed:
    name: str  # that no other in its list has
    found: Found
    runtime: str
    disk_bytes: int
    docker_bytes: int
    removed: bool  # only its home is left
    folder_exists: bool
    machine: str | None
    ssh_host: str | None
    url_base: str | None
    ports: tuple[int, ...]  # the open ones

    @property
    def host_runs_changed(self) -> list[str]:
        """The files that this sandbox may have changed, of those that the host runs by itself."""
        sandbox = self.found.sandbox
        if sandbox.workspace or not self.folder_exists:
            return []
        path = sandbox.project.path
        return changes.names(
            changes.pending(Ledger(folder_of(Folders.find().state, path), path).load()), path
        )


@dataclass(frozen=True)
class Status:
    sandboxes: list[Listed]
    disk_totals: Mapping[str, int]


def status(runtimes: Sequence[Runtime], show: Callable[[list[Listed]], None] = lambda listed: None) -> Status:
    """`show` gets the sandboxes before the totals are known, which on a full engine takes many seconds."""
    with ThreadPoolExecutor() as threads:
        slow = [threads.submit(runtime.upkeep.slow_totals) for runtime in runtimes]
        asked = {runtime.name: threads.submit(runtime.upkeep.disk_usage) for runtime in runtimes}
        listed = [item for runtime in runtimes for item in sandboxes(runtime)]
        usage = {name: future.result() for name, future in asked.items()}
        listed = [
            replace(it, disk_bytes=it.disk_bytes + usage[it.runtime].sandboxes.get(it.found.sandbox, 0))
            for it in sorted(listed, key=lambda it: not it.found.running)
        ]
        show(listed := _named(listed))
    totals = [*(one.totals for one in usage.values()), *(future.result() for future in slow)]
    return Status(listed, {kind: used for some in totals for kind, used in some.items()})


def combined(results: Collection[Status]) -> Status:
    """Those of several machines, as one."""
    totals: Counter[str] = Counter()
    for result in results:
        totals.update(result.disk_totals)
    everything = [listed for result in results for listed in result.sandboxes]
    return Status(_named(sorted(everything, key=lambda listed: not listed.found.running)), totals)


def sandboxes(runtime: Runtime) -> list[Listed]:
    """Running ones first. One that was removed still shows while its home is kept."""
    with ThreadPoolExecutor(9) as threads:
        homes = threads.submit(stored, runtime)
        live = {found.sandbox: found for found in runtime.find(detailed=True)}
        port = proxy.port_of(runtime)
        bases = {sandbox: proxy.url_base(found.hostname, port) for sandbox, found in live.items()}
        ports = {
            sandbox: threads.submit(proxy.open_ports, runtime, base)
            for sandbox, base in bases.items()
            if base and live[sandbox].running
        }
        disks = homes.result()
    everything = [
        live.get(sandbox) or Found(sandbox, running=False) for sandbox in live.keys() | disks.keys()
    ]
    everything.sort(key=lambda found: (not found.running, found.sandbox.project.path, found.sandbox.name))
    hosts = host_names(Folders.find(), runtime.machine, (found.sandbox for found in everything))
    listed = [
        Listed(
            found.sandbox.name,
            found,
            runtime.name,
            disks[found.sandbox].disk_bytes if found.sandbox in disks else 0,
            disks[found.sandbox].docker_bytes if found.sandbox in disks else 0,
            found.sandbox not in live,
            os.path.isdir(found.sandbox.project.path),
            runtime.machine.name if runtime.machine else None,
            hosts.get(found.sandbox),
            bases.get(found.sandbox),
            ports[found.sandbox].result() if found.sandbox in ports else (),
        )
        for found in everything
    ]
    return _named(listed)


def _named(listed: list[Listed]) -> list[Listed]:
    """A sandbox that is on several machines or runtimes gets those in its names: shop@bwrap."""
    counts = Counter(item.found.sandbox for item in listed)
    names, machines = distinct_names(counts), len({item.machine for item in listed} - {None})

    def name(item: Listed) -> str:
        where = f"@{(machines > 1 and item.machine) or item.runtime}"
        return names[item.found.sandbox] + where * (counts[item.found.sandbox] > 1)

    return [replace(item, name=name(item)) for item in listed]


def stored(runtime: Runtime) -> dict[Sandbox, projects.Stored]:
    """The sandboxes that have a home in the store, and their size."""
    homes = runtime.store.listing(projects.survey)
    return {Sandbox(Project(home.path), home.workspace): home for home in homes}


def agents(runtime: Runtime) -> list[tuple[Sandbox, LiveAgent]]:
    """The running agents. It takes one job, however many sandboxes there are."""
    found = runtime.store.listing(survey)
    return [(Sandbox(Project(each.path), each.workspace), each.live) for each in found]


class Machines:
    """The Docker contexts that answer, by name. An engine that has two names counts once."""

    def __init__(self, context: Context) -> None:
        if context.options.context:
            raise UsageError("--all-contexts does not go with --context", "Leave one of them out.")
        self.failures: dict[str, str] = {}  # with the reason
        every = {name: on_machine(context, name) for name in choose.contexts(context.settings)}
        with context.ui.step("Reaching the machines"):
            engines = self._each(every, choose.identify)
        first = {engine: name for name, engine in reversed(engines.items())}
        self.contexts = {name: every[name] for name, engine in engines.items() if first[engine] == name}

    def ask(self, question: Callable[[Context], R]) -> dict[str, R]:
        return self._each(self.contexts, lambda name: question(self.contexts[name]))

    @property
    def warnings(self) -> list[str]:
        return [f"the machine {name} is left out: {reason}" for name, reason in self.failures.items()]

    def _each(self, names: Iterable[str], work: Callable[[str], R]) -> dict[str, R]:
        with ThreadPoolExecutor(32) as threads:
            futures = {name: threads.submit(work, name) for name in names}
        answers = {}
        for name, future in futures.items():
            try:
                answers[name] = future.result()
                self.failures.pop(name, None)
            except AiboxError as error:
                self.failures[name] = error.message
        if not answers:  # that must not look like an empty list
            raise AiboxError(
                "no machine answers", "`docker context ls` lists them.", log="\n".join(self.warnings)
            )
        return answers


def on_machine(context: Context, name: str | None) -> Context:
    """The same context on the Docker context `name`, if one is given."""
    if name is None:
        return context
    there = context.with_options(context=name)
    _ = there.runtime  # raises if the runtime has no contexts
    return there
