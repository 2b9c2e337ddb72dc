"""The agents that are running, in every sandbox."""

from aibox.core.names import Project, Sandbox
from aibox.guest.live import board
from aibox.guest.live.board import Live
from aibox.runtimes.protocol import Runtime


def agents(runtime: Runtime) -> list[tuple[Sandbox, Live]]:
    """One look at the store, however many sandboxes there are."""
    found = runtime.store.call(board.survey) if runtime.store.exists() else []
    return [(Sandbox(Project(each.path), each.workspace), each.live) for each in found]
