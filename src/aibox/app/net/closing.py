"""Keep the network that `--net` closed that way, and say how to open it."""

import shlex
from dataclasses import replace

from aibox.config import closed
from aibox.config.closed import Closure
from aibox.context import Context
from aibox.core.plan import NETS


def note_launch(context: Context) -> None:
    """Put on record what this run asked for. A wider network than the config's holds for this run alone."""
    if context.options.net == "open":
        closed.forget(context.folders, context.sandbox)
    elif asked := context.config.closing:
        closure = replace(asked, sandbox=context.sandbox)  # the config does not know a copy's name
        matters = NETS.index(closure.net) < NETS.index(context.config.usual_net) and not context.options.copy
        if closed.remember(context.folders, closure) and matters:
            context.ui.say(f"The network stays {closure.net} for later runs too. {_way_out(closure)}")


def reminder(context: Context) -> str:
    """For a run whose network is closed by nothing that the user can see in the command or the config."""
    closure = context.config.closed
    return f"The network is {closure.net}, after {closure.origin}. {_way_out(closure)}" if closure else ""


def _way_out(closure: Closure) -> str:
    sandbox = closure.sandbox
    workspace = ["--workspace", sandbox.workspace] if sandbox.workspace else []
    command = ["aibox", "-C", sandbox.project.path, *workspace, "--net", "open", "create"]
    return f"To open it: {shlex.join(command)}"
