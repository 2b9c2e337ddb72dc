"""The one sequence of a launch, from a launch cache to the program's exit code. On the warm path."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from aibox.access import secrets
from aibox.core import calls, variables
from aibox.core.arguments import Invocation
from aibox.host.launch_cache import LaunchCache
from aibox.runtimes import entry
from aibox.runtimes.entry import Run


def launch(cache: LaunchCache, invocation: Invocation, start_folder: str) -> int:
    """Raises Gone if the program was not started. The caller holds the sandbox's `using` lock."""
    options = invocation.options
    planned = cache.env | secrets.fetch(cache.fetched)
    env = variables.for_run(planned, cache.prefixes, dict(os.environ), options)
    if start_folder != cache.project:
        env[entry.START_FOLDER] = start_folder
    run = Run(cache.project, cache.entrance, options, invocation.argv(cache.env["SHELL"]), env)

    with companions(cache, run):
        if not options.detach:
            return entry.run(run.entrance, run.argv, run.env)
        from aibox.detached import start

        return start.detached(run)


@contextmanager
def companions(cache: LaunchCache, run: Run) -> Iterator[None]:
    """Keep the cache's companions going for as long as the block runs."""
    with ExitStack() as stack:
        for companion in cache.companions:
            stack.enter_context(calls.make(companion, run))
        yield


@contextmanager
def notice(_: Run, line: str) -> Iterator[None]:
    """A companion that only says a line first."""
    print(line, file=sys.stderr, flush=True)
    yield
