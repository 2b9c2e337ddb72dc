"""What the host lets go of when a sandbox is deleted for good."""

from aibox.config import closed, lineage
from aibox.context import Context
from aibox.core.names import Sandbox
from aibox.environment import kits
from aibox.ssh import hosts


def forget(context: Context, sandbox: Sandbox) -> None:
    kits.forget(context, sandbox)
    hosts.forget(context, sandbox)
    if sandbox.workspace:  # a project's closed network stays, as its table in the config does
        closed.forget(context.folders, sandbox)
    else:
        lineage.forget(context.folders, sandbox.project.path)
