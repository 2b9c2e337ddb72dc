"""Read a git command line as git does: with short options run together, and long ones cut short."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_GLOBAL_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_WITH_SUBCOMMANDS = ("stash", "worktree", "bisect", "sparse-checkout")
# Others, such as `stash create`, would take the request for their usage as an operand, and run.
_SUBCOMMANDS_WITH_USAGE = ("stash push", "stash save", "worktree add")
# Such as `-t, --[no-]track[=(direct|inherit)]` or `-b <branch>`.
_OPTION = re.compile(r"^ {4}(?=-)(?:-(\w)\b(?:, )?)?(?:--(?:\[no-\])?([\w-]+))?(\[| [<(.])?", re.MULTILINE)


def split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Git with its own options, and the command with its words."""
    at = 1
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if argv[at] in _GLOBAL_WITH_VALUE else 1
    return argv[:at], argv[at:]


@dataclass(frozen=True)
class _Option:
    name: str
    needs_value: bool
    may_have_value: bool  # only in the same word


@dataclass
class Command:
    name: str  # with its subcommand, as in "stash pop"
    words: list[str]  # all of it, as it was given
    options: dict[str, str] = field(default_factory=dict)  # by long name, if there is one
    unknown: list[str] = field(default_factory=list)  # options that it hands on, as to `rev-list`
    operands: list[str] = field(default_factory=list)
    paths: list[str] | None = None  # what follows `--`

    @classmethod
    def parse(cls, words: list[str], usage: Callable[[str], str]) -> "Command":
        """The options come from the command's `usage`, so they are those of the git at hand."""
        name, *rest = words
        if name in _WITH_SUBCOMMANDS and rest and not rest[0].startswith("-"):
            name += f" {rest.pop(0)}"
        elif name == "stash":
            name = "stash push"
        known: dict[str, _Option] = {}
        asked = name in _SUBCOMMANDS_WITH_USAGE or words[0] not in _WITH_SUBCOMMANDS
        for short, long, value in _OPTION.findall(usage(name) if asked else ""):
            option = _Option(long or short, value.startswith(" "), value == "[")
            known |= {f"-{short}": option} if short else {}
            known |= {f"--{long}": option} if long else {}
        command = cls(name, list(words))
        command._read(iter(rest), known)
        return command

    def has(self, *names: str) -> bool:
        return any(name in self.options for name in names)

    @property
    def arguments(self) -> list[str]:
        return [*self.operands, *(self.paths or [])]

    def _read(self, words: Iterator[str], known: dict[str, _Option]) -> None:
        for word in words:
            if word == "--":
                self.paths = list(words)
            elif word == "--end-of-options":
                self.operands += words
            elif word.startswith("--"):
                self._read_long(word, words, known)
            elif word.startswith("-") and word != "-":
                self._read_short(word, words, known)
            else:
                self.operands.append(word)

    def _read_long(self, word: str, words: Iterator[str], known: dict[str, _Option]) -> None:
        given, equals, value = word.partition("=")
        if option := _find(given, known):
            self.options[option.name] = next(words, "") if option.needs_value and not equals else value
        elif given.startswith("--no-") and (option := _find(f"--{given[5:]}", known)):
            self.options.pop(option.name, None)
            self.options[f"no-{option.name}"] = ""
        else:
            self.unknown.append(word)

    def _read_short(self, word: str, words: Iterator[str], known: dict[str, _Option]) -> None:
        for at, letter in enumerate(word[1:], 2):
            if not (option := known.get(f"-{letter}")):
                self.unknown.append(word)
                return
            if option.needs_value or option.may_have_value:
                self.options[option.name] = word[at:] or (next(words, "") if option.needs_value else "")
                return
            self.options[option.name] = ""


def _find(given: str, known: dict[str, _Option]) -> _Option | None:
    return known.get(given) or next((known[name] for name in known if name.startswith(given)), None)
