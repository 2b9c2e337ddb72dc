"""The patterns of `hide`, which mean what they would in a .gitignore at the project's top."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache

from aibox.host.paths import folded

Matcher = Callable[[str, bool], bool]


def matcher(patterns: Sequence[str], *, ignore_case: bool = sys.platform == "darwin") -> Matcher:
    """Whether a path from the project's top, a folder or not, is hidden. All in a hidden folder is too."""
    if not patterns:
        return lambda path, is_folder: False
    if ignore_case:  # as git does on a Mac
        exact = matcher([*map(folded, patterns)], ignore_case=False)
        return lambda path, is_folder: exact(folded(path), is_folder)
    from pathspec import GitIgnoreSpec

    # pathspec lets a pattern for a folder speak for what is in it, so that `!*/` uncovers files. Git asks
    # about each level by itself, and so does this, with pathspec's expressions.
    rules = [
        (re.compile(rule.regex.pattern, re.DOTALL).fullmatch, bool(rule.include))
        for rule in GitIgnoreSpec.from_lines(map(_spelled_out, reversed(patterns))).patterns
        if rule.regex
    ]

    @cache
    def folder_matches(path: str) -> bool:
        return bool(path) and matches(path, True)

    def matches(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        if name in (".git", ".."):
            return False
        if folder_matches(parent):
            return True
        text = f"{path}/" if is_folder else path
        for applies, hides in rules:
            if applies(text):
                return hides
        return False

    return matches


def _spelled_out(pattern: str) -> str:
    """For a last part that is all stars, pathspec's expression would match only the start of a path."""
    pattern = re.sub(r"(^!?|/)\*\*(/? *)$", r"\1**/*\2", pattern)
    return re.sub(r"(^!?|/)\*(/? *)$", r"\1?*\2", pattern)
