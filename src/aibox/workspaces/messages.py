"""How work is described to the user."""

import shlex
from collections.abc import Sequence

from aibox.context import Context
from aibox.core.names import Sandbox
from aibox.core.text import lines, one_line, plural
from aibox.core.tree import Change
from aibox.workspaces.expiry import KEPT_DAYS
from aibox.workspaces.inside.changes import Work

HOW_TO_MAKE_ONE = "`aibox --workspace NAME` and `aibox --copy` make one."


def summary(work: Work) -> str:
    """Such as: 2 changed files, 1 commit on main, 1 stash. Empty if nothing is new."""
    parts = [plural(len(work.files), "changed file")] if work.files else []
    parts += [f"{plural(len(work.undone), 'file')} applied and then undone"] if work.undone else []
    parts += [
        f"{plural(one.count, 'commit')} on {one.ref}" + (f" in {one.place}" if one.place else "")
        for one in work.commits
        if not one.is_stash
    ]
    if stashes := work.stashes:
        parts.append("1 stash" if stashes == 1 else f"{stashes} stashes")
    parts += [f"new {ref}" for ref in work.refs[:3]]
    if len(work.refs) > 3:
        parts.append(plural(len(work.refs) - 3, "more ref"))
    kinds = {"staged file": work.staged, "uncommitted file": work.uncommitted, "other file": work.others}
    parts += [plural(len(paths), kind) for kind, paths in kinds.items() if paths]
    return one_line(work.problem or ", ".join(parts))


def details(context: Context, sandbox: Sandbox, work: Work) -> list[str]:
    """Lines that name the work's files. Where plain `apply` does not bring them, they say what does."""
    result = file_lines(work.files)
    if work.undone:
        again = command(context, sandbox, "work", "apply", work.name, "--again")
        result += ["Applied, but no longer in the project:", *file_lines(work.undone)]
        result.append(f"To get that back: {one_line(again)}")
    if work.staged:
        take = command(context, sandbox, "work", "apply", work.name, "--branch", "NEW", "--from", "index")
        result += ["Staged, and nowhere else:", *lines(work.staged), f"To take that: {one_line(take)}"]
    repositories = [one.place for one in work.commits if one.place]
    if paths := list(dict.fromkeys([*repositories, *work.uncommitted, *work.others])):
        result += ["Files that `apply` does not bring:", *lines(paths), _cp_hint(context, sandbox, paths[0])]
    return result


def kept(context: Context, sandbox: Sandbox, work: Work) -> str:
    name, has_own_commits = work.name, any(not one.place for one in work.commits)
    ways = {
        **({"read it": ["work", "diff", name], "take it": ["work", "apply", name]} if work.files else {}),
        **({"as a branch": ["work", "apply", name, "--branch", name]} if has_own_commits else {}),
        "go on in it": ["--workspace", name],
        "drop it": ["work", "drop", name],
    }
    commands = [
        f"{what + ':':<13} {one_line(command(context, sandbox, *args))}" for what, args in ways.items()
    ]
    return "\n".join([f"Kept {name}: {summary(work)}", *details(context, sandbox, work), *commands])


def kept_for_now(context: Context, sandbox: Sandbox, work: Work) -> str:
    """One line, for a copy that has other files and no work."""
    first, more = work.others[:3], len(work.others) - 3
    files = one_line(", ".join(first)) + f" and {more} more" * (more > 0)
    return f"Kept {work.name} for {KEPT_DAYS} days: it has {files}. {_cp_hint(context, sandbox, first[0])}"


def file_lines(files: Sequence[Change]) -> list[str]:
    return lines([f"{change.how} {change.path}" for change in files])


def command(context: Context, sandbox: Sandbox, *args: str) -> str:
    """A command line that reaches this sandbox's project from where the user is."""
    elsewhere = context.options.directory or sandbox.project != context.project
    directory = ["-C", sandbox.project.path] if elsewhere else []
    return shlex.join(["aibox", *directory, *context.runtime_options, *args])


def _cp_hint(context: Context, sandbox: Sandbox, path: str) -> str:
    return f"To get one: {one_line(command(context, sandbox, 'cp', f'{sandbox.workspace}:{path}', '.'))}"
