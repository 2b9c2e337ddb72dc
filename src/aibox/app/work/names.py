"""What can be learnt of workspaces without asking the store, and with no slow import."""

from pathlib import Path

from aibox.context import Context


def in_project(context: Context) -> list[str]:
    sandboxes = (found.sandbox for found in context.runtime.find())
    return [one.workspace for one in sandboxes if one.workspace and one.project == context.project]


def markers(context: Context) -> Path:
    """The folder with a file for each copy that is yet to be concluded."""
    return context.folders.state / "copies"


def engine(context: Context) -> str:
    """Tells one store from another."""
    runtime = context.runtime
    return runtime.machine.address if runtime.machine else runtime.name
