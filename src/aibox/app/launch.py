"""A full launch, from the command line to the program's exit code."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from aibox.app import agents, ssh
from aibox.app.access import places
from aibox.app.context import Context
from aibox.app.kits import applying as kits
from aibox.app.net import watching
from aibox.app.planning import make_plan
from aibox.app.work import copies, making
from aibox.core import environment
from aibox.core.arguments import Invocation
from aibox.core.errors import AiboxError, Gone, UsageError
from aibox.core.plan import Plan
from aibox.guest.agents import AGENTS
from aibox.host import secrets, tickets, watched
from aibox.host.tickets import Ticket
from aibox.host.watch import Watch
from aibox.runtimes import entry

KILLED = 137


def launch(context: Context, invocation: Invocation) -> int:
    options, program = context.options, invocation.argv("sh")[0]
    if options.yolo and program not in AGENTS:
        raise UsageError(
            f"--yolo is for the agents ({', '.join(AGENTS)}), and {program} has no bypass mode",
            "Leave it out, or put it after `--` if it is the program's own.",
        )
    environment.given(options, dict(os.environ))  # a wrong -e fails before any slow step

    plan = make_plan(context)
    with copies.concluded(context), ready(context, program, plan) as ticket, watching.watched(context, plan):
        env = environment.for_run(ticket.env, ticket.prefixes, dict(os.environ), options)
        try:
            argv = invocation.argv(ticket.env["SHELL"])
            code = entry.launch(ticket.entrance, argv, env, detach=options.detach)
        except Gone:
            explain_stop(context)
            raise
        if code == KILLED:
            explain_stop(context)
        return code


@contextmanager
def ready(context: Context, program: str | None = None, plan: Plan | None = None) -> Iterator[Ticket]:
    """Bring the sandbox up as planned, and keep it from being changed for as long as the block runs."""
    began = time.time_ns()
    runtime, folders = context.runtime, context.folders
    plan = plan or make_plan(context)
    sandbox, using = plan.sandbox, folders.using(plan.sandbox)
    runtime.review(plan)
    kits.approve(context, plan)
    fetched = secrets.fetch(plan.fetched)

    with ExitStack() as held:
        with folders.changing(sandbox):
            tickets.withdraw(sandbox.project.path, sandbox.workspace)
            plan = making.provide(context, plan)
            places.make_mount_points(plan)
            with runtime.store.shared():
                started = runtime.start(plan)
            held.enter_context(using)
            ticket = Ticket(
                started.entrance,
                env={**started.env, **plan.env},
                prefixes=tuple(prefix for agent in AGENTS.values() for prefix in agent.variables),
                agents=agents.provide(context, started.entrance, program),
                lock=using.path,
                watch="" if sandbox.workspace else watched.folder_of(folders.state, sandbox.project),
                fetched=plan.fetched,
            )
            kits.finish(context, plan, ticket)
            ssh.note_launch(context, sandbox, started.entrance)
            if started.settled and not context.options.copy:  # the next --copy is another sandbox
                mounted = [mount.source for mount in plan.mounts if not mount.stored]
                inputs = [*plan.inputs, *started.inputs]
                tickets.save(ticket, sandbox.project.path, context.options, inputs, mounted, began)
        ticket.env |= fetched  # only now, so that they are in no file
        with Watch(ticket.watch, sandbox.project.path):
            yield ticket


def explain_stop(context: Context) -> None:
    """If the sandbox failed to come up, its own log says why."""
    if log := context.runtime.why_stopped(context.sandbox):
        raise AiboxError(
            "the sandbox stopped as it started",
            "Nothing was run, and its home is kept. After `aibox rm`, the next run makes it anew.",
            log=log,
        )
