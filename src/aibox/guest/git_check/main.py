"""The `git` wrapper calls this where a part of the checkout is read-only. usage: GIT [ARGS]

Git takes a file that it cannot write for a small matter. It moves the branch and the index all the same, and
the next commit then undoes what the other branch did to that file.
"""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from aibox.core import files
from aibox.guest.git_check import writes
from aibox.guest.git_check.checkout import Checkout, GitFailed
from aibox.guest.git_check.command import Command, split

_SHOWN = 3
_FATAL = 128  # as git's own refusals
_TAKE_PATHS = {"stash push": "stash -- .", "restore": "restore .", "clean": "clean -e PATH"}


def main(args: list[str]) -> NoReturn:
    git, words = split(args)
    try:
        checkout = Checkout(git)
        command = Command.parse(words, checkout.usage)
        stuck = _stuck(checkout, command)
        words = command.words
    except GitFailed:
        stuck = []  # such as a revision that does not exist, which git explains best
    if stuck:
        print(_refusal(checkout.top, command, stuck), file=sys.stderr)
        sys.exit(_FATAL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and git would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(git[0], [*git, *words])


def _stuck(checkout: Checkout, command: Command) -> list[Path]:
    names, points = writes.of(checkout, command), files.points()
    holding = {folder for point, writable in points.items() if not writable for folder in point.parents}
    paths = {name: Path(os.path.normpath(checkout.top / name)) for name in names}
    stuck = {name for name, path in paths.items() if path in holding or not points[files.over(path, points)]}
    if not command.name.startswith("sparse-checkout"):
        stuck = checkout.without_sparse(stuck)
    return sorted(paths[name] for name in stuck)


def _refusal(top: Path, command: Command, stuck: list[Path]) -> str:
    names = [os.path.relpath(path, top) for path in stuck[:_SHOWN]]
    shown = ", ".join(name if name.isprintable() else ascii(name) for name in names)
    more = f" and {len(stuck) - _SHOWN} more" * (len(stuck) > _SHOWN)
    lines = [
        f"error: git {command.name} would have to change {shown}{more}, which this sandbox cannot write",
        "Nothing was changed. Run the command on the host, outside the sandbox.",
    ]
    if narrower := _TAKE_PATHS.get(command.name):
        lines.append(f"Or leave those paths out, as in: git {narrower}")
    project = Path(os.environ.get("AIBOX_PROJECT", top))
    if top in project.parents and not all(path.is_relative_to(project) for path in stuck):
        lines.append(
            f"Only {project} is writable. For a sandbox of the whole repository, run this on the host, "
            f"in {top}: aibox config set --project whole_repository true"
        )
    return "\n".join(lines)
