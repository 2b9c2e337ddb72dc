"""The warm path: go straight into a sandbox that the last launch left ready, starting it if it is stopped.

People type this command all day, and importing the rest of aibox costs four times the run itself. So this
module, and all that it imports, uses only the quick parts of the standard library. A test holds it to that.
"""

import os
import sys

from aibox.access import secrets
from aibox.access.tripwire import Tripwire
from aibox.core import variables
from aibox.core.arguments import Invocation
from aibox.core.errors import Gone
from aibox.host import launch_cache, paths
from aibox.host.locks import Lock
from aibox.runtimes import entry


def launch(invocation: Invocation) -> int | None:
    """Run the program and return its exit code, or return None if this takes a full launch."""
    options = invocation.options
    try:
        start = paths.resolved(options.directory or ".")
        project = launch_cache.project_of(start, options)
    except OSError:
        return None
    issued = launch_cache.identity(launch_cache.file_for(project, options.workspace))
    if (ticket := launch_cache.load(project, options)) is None:
        return None
    argv = invocation.argv(ticket.env["SHELL"])
    if not ticket.agents.get(argv[0], not options.yolo):
        return None
    env = variables.for_run(
        ticket.env | secrets.fetch(ticket.fetched), ticket.prefixes, dict(os.environ), options
    )
    env |= entry.starting_in(start, project)
    with Lock(ticket.lock, shared=True):
        # Whoever changes a sandbox withdraws its ticket first, and that may be who we just waited for.
        if launch_cache.identity(launch_cache.file_for(project, options.workspace)) != issued:
            return None
        if ticket.notice:
            print(ticket.notice, file=sys.stderr, flush=True)
        try:
            with Tripwire(ticket.tripwire, project):
                return entry.launch(ticket.entrance, argv, env, detach=options.detach)
        except Gone:
            return None
