"""Parse a git command line as git does, and ask git what a checkout holds."""

import os
import posixpath
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile

_GLOBAL_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source")
_WITH_SUBCOMMANDS = ("stash", "worktree", "bisect", "sparse-checkout")
# Others, such as `stash create`, would take the request for their usage as an operand, and run.
_SUBCOMMANDS_WITH_USAGE = ("stash push", "stash save", "worktree add")
# Such as `-t, --[no-]track[=(direct|inherit)]` or `-b <branch>`.
_OPTION = re.compile(r"^ {4}(?=-)(?:-(\w)\b(?:, )?)?(?:--(?:\[no-\])?([\w-]+))?(\[| [<(.])?", re.MULTILINE)

_NAMES = ("--name-only", "--no-renames", "-z")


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


class GitFailed(Exception):
    """A question to git failed, so the command cannot be judged."""


class Checkout:
    """Questions to git. Those that return a set give paths from the top of the checkout."""

    def __init__(self, git: list[str]) -> None:
        """`git` is the real program, with the options that came before the command."""
        self._git = git
        self.top = Path(self.line("rev-parse", "--show-toplevel"))
        self.git_dir = Path(self.line("rev-parse", "--absolute-git-dir"))
        self.folder = self.top / self.line("rev-parse", "--show-prefix")  # where the command runs

    def ask(self, *args: str, feed: bytes = b"", ok: Iterable[int] = (0,)) -> str:
        done = self._run(args, feed)
        if done.returncode not in ok:
            raise GitFailed
        return os.fsdecode(done.stdout)

    def line(self, *args: str) -> str:
        return self.ask(*args).removesuffix("\n")

    def names(self, *args: str, feed: bytes = b"") -> set[str]:
        return set(self.ask(*args, feed=feed).split("\0")) - {""}

    def usage(self, command: str) -> str:
        done = self._run([*command.split(), "--help-all"], b"")
        return os.fsdecode(done.stdout + done.stderr)

    def is_on(self, setting: str) -> bool:
        return self.ask("config", "--type=bool", setting, ok=(0, 1)) == "true\n"

    def state(self, name: str) -> str:
        """A file in which git notes an operation that is under way."""
        path = self.git_dir / name
        return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""

    def name_of(self, path: str) -> str:
        return os.path.relpath(self.folder / path, self.top)

    @cached_property
    def input(self) -> bytes:
        """Standard input, which git can still read afterwards."""
        data = sys.stdin.buffer.read()
        os.dup2(inheritable_file(data), 0)
        return data

    @cached_property
    def empty_tree(self) -> str:
        return self.line("hash-object", "-t", "tree", "--stdin")

    @cached_property
    def head(self) -> str:
        return self.find("HEAD") or self.empty_tree

    def find(self, revision: str) -> str:
        """The object that a revision names, or nothing."""
        if "..." in revision:
            return next(iter(self.bases(*(side or "HEAD" for side in revision.split("...", 1)))), "")
        name = "@{-1}" if revision == "-" else revision
        return self.ask("rev-parse", "--quiet", "--verify", name, ok=(0, 1, 128)).strip()

    def resolve(self, revision: str) -> str:
        if not (found := self.head if revision == "HEAD" else self.find(revision)):
            raise GitFailed
        return found

    def bases(self, one: str, other: str) -> list[str]:
        return self.ask("merge-base", "--all", one, other, ok=(0, 1, 128)).split()

    def between(self, old: str, new: str) -> set[str]:
        return self.names("diff-tree", "-r", *_NAMES, old, new)

    def touched_by(self, commits: Iterable[str], *options: str) -> set[str]:
        feed = "".join(f"{commit}\n" for commit in commits).encode()
        return self.names(
            "diff-tree", "--stdin", "-r", "--root", "--no-commit-id", *_NAMES, *options, feed=feed
        )

    def staged(self, tree: str, pathspec: Sequence[str] = ()) -> set[str]:
        """Where the index differs from a tree."""
        return self.names("diff-index", "--cached", *_NAMES, tree, "--", *pathspec)

    def unstaged(self, pathspec: Sequence[str] = ()) -> set[str]:
        # Git rewrites a file whose recorded inode or time is out of date, as all are in a copy.
        self._run(["update-index", "-q", "--unmerged", "--refresh"], b"")
        return self.names("diff-files", "--ignore-submodules", *_NAMES, "--", *pathspec)

    def differing(self, tree: str, pathspec: Sequence[str] = ()) -> set[str]:
        """The paths to write so that the index and the files match a tree."""
        return self.staged(tree, pathspec) | self.unstaged(pathspec)

    def listed(self, *options: str, pathspec: Sequence[str] = ()) -> set[str]:
        everything = os.path.relpath(self.top, self.folder)
        return self.names("ls-files", "-z", "--full-name", *options, "--", *(pathspec or [everything]))

    def switched(self, tree: str) -> set[str]:
        """What a switch that keeps local changes writes."""
        return self.between(self.head, tree) & self.staged(tree)

    def merged(self, base: str, theirs: str) -> set[str]:
        """The paths to write to merge the change from `base` to `theirs`, with this side's renames."""
        if not (changed := self.between(base, theirs) & self.staged(theirs)):
            return changed
        folders = {str(folder) for name in changed for folder in PurePosixPath(name).parents}
        asked = ("diff-index", "--cached", "--find-renames", "--diff-filter=R", "--name-status", "-z", base)
        renames = self.ask(*asked).split("\0")
        return changed | {
            new
            for old, new in zip(renames[1::3], renames[2::3], strict=True)
            for folder in [posixpath.dirname(old)]
            if old in changed or (folder in folders and not (self.top / folder).exists())
        }

    def patched(self, apply: Sequence[str], files: Sequence[str], feed: bytes = b"") -> set[str]:
        """`apply` is that command with its options. It names one side of a rename, hence the reverse too."""
        listings = (self.names(*apply, "--numstat", "-z", *way, *files, feed=feed) for way in ([], ["-R"]))
        return {line.split("\t", 2)[-1] for lines in listings for line in lines}

    def without_sparse(self, names: set[str]) -> set[str]:
        """Git writes nothing in the part that a sparse checkout leaves out."""
        if not (names and self.is_on("core.sparseCheckout")):
            return names
        skipped = {PurePosixPath(entry[2:]) for entry in self.listed("-t") if entry.startswith("S ")}
        places = {place for path in skipped for place in (path, *path.parents)}
        absent = {place for place in places if not os.path.lexists(self.top / place)}
        return {
            name for name in names if absent.isdisjoint((PurePosixPath(name), *PurePosixPath(name).parents))
        }

    def _run(self, args: Sequence[str], feed: bytes) -> "subprocess.CompletedProcess[bytes]":
        env = {**os.environ, "LC_ALL": "C"}
        return subprocess.run([*self._git, *args], input=feed, env=env, capture_output=True, close_fds=False)


def inheritable_file(data: bytes) -> int:
    """An open file with this data, which git inherits."""
    with TemporaryFile() as file:
        file.write(data)
        file.flush()
        file.seek(0)
        os.set_inheritable(number := os.dup(file.fileno()), True)
    return number
