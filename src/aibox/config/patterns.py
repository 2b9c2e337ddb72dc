"""The patterns of `hide`, which mean what they would in a .gitignore at the project's top."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache

from aibox.host.paths import folded

Matcher = Callable[[str, bool], bool]
Rule = tuple[str, bool]  # a regular expression, and whether it hides. The first that applies wins

_IGNORE_CASE = sys.platform == "darwin"  # as git does on a Mac


def matcher(patterns: Sequence[str], *, ignore_case: bool = _IGNORE_CASE) -> Matcher:
    """Whether a path from the project's top, a folder or not, is hidden. All in a hidden folder is too."""
    return matcher_of(rules(patterns, ignore_case=ignore_case), ignore_case=ignore_case)


def rules(patterns: Sequence[str], *, ignore_case: bool = _IGNORE_CASE) -> list[Rule]:
    """The patterns as plain data, which the warm path can match without importing pathspec."""
    if not patterns:
        return []
    from pathspec import GitIgnoreSpec

    lines = [_anchor_stars(folded(line) if ignore_case else line) for line in reversed(patterns)]
    parsed = GitIgnoreSpec.from_lines(lines).patterns
    return [(rule.regex.pattern, bool(rule.include)) for rule in parsed if rule.regex]


def matcher_of(rules: Sequence[Rule], *, ignore_case: bool = _IGNORE_CASE) -> Matcher:
    if not rules:
        return lambda path, is_folder: False
    if ignore_case:
        exact = matcher_of(rules, ignore_case=False)
        return lambda path, is_folder: exact(folded(path), is_folder)
    # In pathspec a folder's pattern also matches its contents, so `!*/` would uncover files. Like git, this
    # matches each level of a path separately, and takes only the regular expressions from pathspec.
    compiled = [(re.compile(expression, re.DOTALL).fullmatch, hides) for expression, hides in rules]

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
        for applies, hides in compiled:
            if applies(text):
                return hides
        return False

    return matches


def _anchor_stars(pattern: str) -> str:
    """For a last part that is all stars, pathspec's expression would match only the start of a path."""
    pattern = re.sub(r"(^!?|/)\*\*(/? *)$", r"\1**/*\2", pattern)
    return re.sub(r"(^!?|/)\*(/? *)$", r"\1?*\2", pattern)
