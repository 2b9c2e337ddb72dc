"""A cold launch: bring the sandbox in line with its plan, and make the launch cache."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from aibox.access import dependencies, planning, secrets
from aibox.access.ledger import folder_of
from aibox.access.setup import Setup
from aibox.access.tripwire import Tripwire
from aibox.agents import follow, install, logins
from aibox.agents.inside.profile import layers
from aibox.checkpoints import planning as checkpoints
from aibox.config import lineage
from aibox.context import Context
from aibox.core import calls, inside, variables
from aibox.core.agent import RECORDS, pack_records, variable_prefixes
from aibox.core.arguments import Invocation
from aibox.core.calls import Call
from aibox.core.errors import AiboxError, Gone, UsageError
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.core.text import harmless
from aibox.desktop import requests as desktop
from aibox.dotfiles.planning import say_new_notes
from aibox.environment import authorities, kits
from aibox.environment.devcontainer import planning as devcontainer
from aibox.host import launch_cache
from aibox.host.launch_cache import LaunchCache
from aibox.launch import sequence, whole_repository
from aibox.launch.planning import make_plan
from aibox.network import capture, firewall, gateway, watch
from aibox.network.inside.messages import UNTAGGED
from aibox.network.planning import (
    GATEWAY,
    closed_reminder,
    egress_of,
    remember_closed,
    variables_of,
    with_fetched,
)
from aibox.ports import proxy
from aibox.ports.servers import importing
from aibox.runtimes.entry import Run
from aibox.runtimes.protocol import Started, require
from aibox.ssh import hosts
from aibox.store.inside import projects
from aibox.toolchains import provide as toolchains


def launch(context: Context, invocation: Invocation) -> int:
    program = invocation.argv("sh")[0]
    _check_usage(context, program)
    with ExitStack() as held:
        early = held.enter_context(_jobs_ahead(context))
        plan = make_plan(context)
        # The end of a copy is no companion: it must also follow a launch that fails as it makes the copy.
        if context.options.copy:
            from aibox.workspaces import copies  # a tenth of all imports, and most launches need none of it

            held.enter_context(copies.concluded(context))
        cache = held.enter_context(_prepared(context, plan, program))
        early.close()  # a run forks, and so begins with no thread
        return sequence.launch(cache, invocation, context.start_folder)


def _jobs_ahead(context: Context) -> ExitStack:
    """The engine starts them while this process plans."""
    context.require_project()
    with ExitStack() as jobs:
        store = context.runtime.store
        if context.sandbox.workspace:
            from aibox.workspaces.inside import lifecycle

            jobs.enter_context(store.ahead(lifecycle.create if context.options.copy else lifecycle.find))
        elif not os.path.exists(context.folders.using(context.sandbox).path):  # its first launch
            jobs.enter_context(store.ahead(projects.prepare))
        if context.settings.follow_setup:
            jobs.enter_context(store.ahead(layers.digests))
        return jobs.pop_all()


@contextmanager
def ready(context: Context, program: str | None = None, plan: Plan | None = None) -> Iterator[LaunchCache]:
    """The sandbox as a launch of `program` would find it, for aibox's own use while the block runs."""
    plan = plan or make_plan(context)
    with _prepared(context, plan, program) as cache:
        if not program:  # a dev container's commands wait for a run, which has a checkpoint
            cache.env.pop(devcontainer.START, None)
        cache.env.pop(inside.CHECKPOINTS, None)
        run = Run(cache.project, cache.entrance, context.options, [], {})
        with sequence.accompanied(run, [*_reminder(context), *_tripwire(context, plan.sandbox)]):
            yield cache


@contextmanager
def _prepared(context: Context, plan: Plan, program: str | None) -> Iterator[LaunchCache]:
    """Bring the sandbox up as planned, and keep it from being changed for as long as the block runs."""
    runtime, folders, sandbox = context.runtime, context.folders, plan.sandbox

    writable = (mount.source for mount in plan.mounts if mount.mode == "rw" and not mount.stored)
    path_records = context.narrow_search_path(writable)

    # All that can refuse or ask comes before anything changes.
    require(runtime, plan)
    subfolder = whole_repository.review(context)
    kits.approve(context, plan)
    authorities.approve(context, plan)
    plan = devcontainer.provide(context, plan)
    plan = with_fetched(context, plan, fetched := secrets.fetch(plan.fetched))
    fetched = {name: fetched[name] for name in plan.fetched}

    with _stops_explained(context), ExitStack() as held:
        with folders.changing(sandbox), runtime.store.series():
            launch_cache.withdraw(sandbox.project.path, sandbox.workspace)
            with ExitStack() as start:
                if sandbox.workspace:
                    from aibox.workspaces import create

                    with runtime.ahead(plan) if context.options.copy else nullcontext():
                        plan = create.provide(context, plan, start)
                planning.make_mount_points(plan, folders.state)
                if program:
                    start.enter_context(checkpoints.reading_ahead(context, sandbox))
                start.enter_context(context.ui.step("Starting the sandbox", routine=True))
                start.enter_context(runtime.store.shared())
                started = gateway.set_up(context, plan, proxy.with_url(runtime.start(plan)))
                links = [
                    *firewall.set_up(context, plan, started),
                    *importing(context, plan, started),
                ]
            held.enter_context(folders.using(sandbox))
            if not sandbox.workspace:
                setup = Setup.of(plan, started.entrance, context.settings.hide, settled=started.settled)
                setup.save(folder_of(folders.state, sandbox.project.path))
            lineage.remember(folders, context.config.lineage)
            remember_closed(context)
            say_new_notes(context, plan)
            if started.settled:
                dependencies.announce(context, plan)

            follow.update(context, plan)
            cache = _cache(context, plan, started, program, links)
            _add_tools(context, plan, cache, program)
            kits.finish(context, plan, cache)
            cache.env |= devcontainer.variables(plan)
            hosts.note_launch(context, sandbox, started)
            whole_repository.note_launch(context, started, subfolder)
            # The next --copy is another sandbox.
            if started.settled and plan.cacheable and not context.options.copy:
                mounted = [mount.source for mount in plan.mounts if not mount.stored]
                inputs = [*plan.inputs, *started.inputs, *path_records]
                launch_cache.save(cache, context.options, inputs, mounted, context.began)
        cache.env, cache.fetched = cache.env | fetched, ()  # only now, so that they are in no file
        yield cache


def _cache(
    context: Context, plan: Plan, started: Started, program: str | None, links: list[Call]
) -> LaunchCache:
    saving = [*checkpoints.companions(context, plan.sandbox)]
    companions = [*links, *_gateway_companions(context, plan, started), *saving, *_reminder(context)]
    if started.settled:  # else it may be too old to have a gate
        companions = [calls.to(sequence.deferred, companion) for companion in companions]
    env = variables_of(plan, started) | ({inside.CHECKPOINTS: "0"} if saving else {})
    return LaunchCache(
        plan.sandbox.project.path,
        started.entrance,
        env=env | {RECORDS: pack_records(env[RECORDS])},
        prefixes=variable_prefixes(plan.agents),
        fetched=plan.fetched,
        agents=install.provide(context, started.entrance, program),
        lock=context.folders.using(plan.sandbox).path,
        search_path=os.get_exec_path(),
        checks=(*plan.checks, *started.checks),
        companions=[*companions, *_tripwire(context, plan.sandbox)],
        handlers={
            "install-agent": (calls.to(install.on_request), 10),
            "install-tool": (calls.to(toolchains.on_request), 20),
            "login": (calls.to(logins.on_request), 10),
            **desktop.handlers(plan.sandbox),
        },
    )


def _add_tools(context: Context, plan: Plan, cache: LaunchCache, program: str | None) -> None:
    tools = toolchains.provide(context, plan, cache.entrance)
    cache.env |= tools.env
    cache.checks += tools.checks
    for failure in tools.failures:
        cache.companions.append(calls.to(sequence.notice, f"warning: {failure}"))
        if not program:  # then no run follows to say it
            context.ui.warn(failure)


def _gateway_companions(context: Context, plan: Plan, started: Started) -> Iterator[Call]:
    """They come first: a stopped gateway turns a warm launch cold, and nothing should be said twice."""
    egress, sandbox = egress_of(plan), plan.sandbox.id
    if running := started.sidecars.get(GATEWAY):
        hinted, known = (
            str(context.folders.state / "gateway-hinted"),
            gateway.known_hosts(context, plan, started),
        )
        yield calls.to(watch.watched, running.address, sandbox, hinted, known)
    if running and egress.tag != UNTAGGED:
        hosts = [*(host for agent in plan.agents.values() for host in agent.hosts), *egress.base_hosts]
        tap = {"sandbox": sandbox, "tap": egress.tag, "hosts": hosts}
        yield calls.to(capture.captured, running.address, tap, plan.agents)


def _reminder(context: Context) -> Iterator[Call]:
    if reminder := closed_reminder(context):
        yield calls.to(sequence.notice, harmless(reminder))


def _tripwire(context: Context, sandbox: Sandbox) -> Iterator[Call]:
    """Never deferred: the watcher must know of a run before the sandbox has a process of it."""
    if not sandbox.workspace:
        yield calls.to(Tripwire, str(folder_of(context.folders.state, sandbox.project.path)))


def explain_stop(context: Context) -> None:
    """If the sandbox failed to come up, its own log says why."""
    if log := context.runtime.why_stopped(context.sandbox):
        raise AiboxError(
            "the sandbox stopped as it started",
            "Nothing was run, and its home is kept. After `aibox rm`, the next run makes it anew.",
            log=log,
        )


@contextmanager
def _stops_explained(context: Context) -> Iterator[None]:
    try:
        yield
    except Gone:
        explain_stop(context)
        raise


def _check_usage(context: Context, program: str) -> None:
    options, agents = context.options, context.agents
    if options.yolo and program not in agents:
        raise UsageError(
            f"--yolo is for the agents ({', '.join(agents)}): no other program has a bypass mode",
            "Leave it out, or put it after `--` if it is the program's own.",
        )
    variables.from_options(options, dict(os.environ))
