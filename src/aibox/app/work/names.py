"""The workspaces that the runtime knows of. That is quicker to learn than what the store has."""

from aibox.app.context import Context


def in_project(context: Context) -> list[str]:
    sandboxes = (found.sandbox for found in context.runtime.find())
    return [one.workspace for one in sandboxes if one.workspace and one.project == context.project]
