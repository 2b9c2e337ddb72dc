"""What the host lets go of when a sandbox is deleted for good."""

from aibox.app import ssh
from aibox.app.context import Context
from aibox.app.kits import memory
from aibox.core.names import Sandbox


def forget(context: Context, sandbox: Sandbox) -> None:
    memory.forget(context, sandbox)
    ssh.forget(context, sandbox)
