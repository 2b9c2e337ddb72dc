"""A full launch, from the command line to the program's exit code."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from aibox.access import planning, secrets, watched_files
from aibox.access.tripwire import Tripwire
from aibox.agents import install
from aibox.agents.inside.records import AGENTS, VARIABLES
from aibox.config import lineage
from aibox.context import Context
from aibox.core import variables
from aibox.core.arguments import Invocation, Options
from aibox.core.errors import KILLED, AiboxError, Gone, UsageError
from aibox.core.plan import Plan
from aibox.core.text import harmless
from aibox.environment import authorities, kits
from aibox.host import launch_cache
from aibox.host.launch_cache import LaunchCache
from aibox.launch import whole_repository
from aibox.launch.planning import make_plan
from aibox.network import watch
from aibox.network.planning import closed_reminder, remember_closed
from aibox.runtimes import entry
from aibox.runtimes.protocol import Started
from aibox.ssh import hosts
from aibox.workspaces import copies, create


def launch(context: Context, invocation: Invocation) -> int:
    options, program = context.options, invocation.argv("sh")[0]
    _check_usage(options, program)
    plan = make_plan(context)
    with (
        copies.concluded(context),
        ready(context, program, plan) as ticket,
        watch.watched(context, plan),
    ):
        env = variables.for_run(ticket.env, ticket.prefixes, dict(os.environ), options)
        env |= entry.starting_in(context.start_folder, context.project.path)
        argv = invocation.argv(ticket.env["SHELL"])
        code = entry.launch(ticket.entrance, argv, env, detach=options.detach)
        if code == KILLED:
            explain_stop(context)
        return code


@contextmanager
def ready(context: Context, program: str | None = None, plan: Plan | None = None) -> Iterator[LaunchCache]:
    """Bring the sandbox up as planned, and keep it from being changed for as long as the block runs."""
    runtime, folders = context.runtime, context.folders
    plan = plan or make_plan(context)
    sandbox = plan.sandbox

    # All that can refuse or ask comes before anything changes.
    runtime.review(plan)
    start_inputs = whole_repository.review(context)
    kits.approve(context, plan)
    authorities.approve(context, plan)
    fetched = secrets.fetch(plan.fetched)

    with _stops_explained(context), ExitStack() as held:
        with folders.changing(sandbox):
            launch_cache.withdraw(sandbox.project.path, sandbox.workspace)
            plan = create.provide(context, plan)
            planning.make_mount_points(plan)
            with context.ui.step("Starting the sandbox", routine=True), runtime.store.shared():
                started = runtime.start(plan)
            held.enter_context(folders.using(sandbox))
            lineage.remember(folders, context.config.lineage)
            remember_closed(context)

            ticket = _ticket(context, plan, started, install.provide(context, started.entrance, program))
            kits.finish(context, plan, ticket)
            hosts.note_launch(context, sandbox, started)
            whole_repository.note_launch(context, ticket, start_inputs, settled=started.settled)
            if started.settled and not context.options.copy:  # the next --copy is another sandbox
                _save(context, plan, started, ticket)
        ticket.env |= fetched  # only now, so that they are in no file
        if ticket.notice:
            context.ui.say(ticket.notice)
        with Tripwire(ticket.tripwire, sandbox.project.path):
            yield ticket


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


def _check_usage(options: Options, program: str) -> None:
    if options.yolo and program not in AGENTS:
        raise UsageError(
            f"--yolo is for the agents ({', '.join(AGENTS)}): no other program has a bypass mode",
            "Leave it out, or put it after `--` if it is the program's own.",
        )
    variables.given(options, dict(os.environ))


def _ticket(context: Context, plan: Plan, started: Started, installed: dict[str, bool]) -> LaunchCache:
    sandbox, folders = plan.sandbox, context.folders
    return LaunchCache(
        started.entrance,
        env={**started.env, **plan.env},
        prefixes=VARIABLES,
        agents=installed,
        lock=folders.using(sandbox).path,
        tripwire="" if sandbox.workspace else watched_files.folder_of(folders.state, sandbox.project),
        fetched=plan.fetched,
        notice=harmless(closed_reminder(context)),
    )


def _save(context: Context, plan: Plan, started: Started, ticket: LaunchCache) -> None:
    inputs = [*plan.inputs, *started.inputs]
    mounted = [mount.source for mount in plan.mounts if not mount.stored]
    launch_cache.save(ticket, plan.sandbox.project.path, context.options, inputs, mounted, context.began)
