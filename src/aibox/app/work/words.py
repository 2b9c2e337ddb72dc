"""How work is described to the user."""

import shlex
from collections.abc import Sequence

from aibox.app.context import Context
from aibox.core.names import Sandbox
from aibox.core.text import one_line, plural
from aibox.guest.work.changes import Change, Work

_SHOWN = 20


def summary(work: Work) -> str:
    """Such as: 2 changed files, 1 commit on main, 1 stash. Empty if there is no work."""
    parts = [plural(len(work.files), "changed file")] if work.files else []
    parts += [f"{plural(len(work.undone), 'file')} applied and then undone"] if work.undone else []
    parts += [
        f"{plural(one.count, 'commit')} on {one.ref}" + (f" in {one.place}" if one.place else "")
        for one in work.commits
        if not one.is_stash
    ]
    if stashes := work.stashes:
        parts.append("1 stash" if stashes == 1 else f"{stashes} stashes")
    return one_line(work.problem or ", ".join(parts))


def file_lines(files: Sequence[Change]) -> list[str]:
    lines = [f"  {change.how} {one_line(change.path)}" for change in files[:_SHOWN]]
    return lines + [f"  ... and {len(files) - len(lines)} more"] * (len(files) > len(lines))


def command(context: Context, sandbox: Sandbox, *words: str) -> str:
    """A command line that reaches this sandbox's project from where the user is."""
    options = context.options
    elsewhere = options.directory or sandbox.project != context.project
    given = {
        "-C": elsewhere and sandbox.project.path,
        "--runtime": options.runtime,
        "--context": options.context,
    }
    return shlex.join(
        ["aibox", *(word for pair in given.items() if pair[1] for word in map(str, pair)), *words]
    )


def undone(context: Context, sandbox: Sandbox, work: Work) -> list[str]:
    """Lines that name the applied work which the project has lost, and the way to get it back."""
    if not work.undone:
        return []
    again = one_line(command(context, sandbox, "work", "apply", work.name, "--again"))
    return ["Applied, but no longer in the project:", *file_lines(work.undone), f"To get that back: {again}"]


def kept(context: Context, sandbox: Sandbox, work: Work) -> str:
    name = work.name
    ways = {
        "read it": ["work", "diff", name],
        "take it": ["work", "apply", name],
        **({"as a branch": ["work", "apply", name, "--branch", name]} if work.commits else {}),
        "go on in it": ["--workspace", name],
        "drop it": ["work", "drop", name],
    }
    lines = [
        f"{what + ':':<13} {one_line(command(context, sandbox, *words))}" for what, words in ways.items()
    ]
    return "\n".join(
        [f"Kept {name}: {summary(work)}", *file_lines(work.files), *undone(context, sandbox, work), *lines]
    )
