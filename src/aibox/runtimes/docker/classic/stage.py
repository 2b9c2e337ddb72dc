"""The stages of a rewritten Dockerfile, while they are being written."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction
from aibox.core.files import beneath
from aibox.runtimes.docker.engine import Json

SH = ["/bin/sh", "-c"]
# Sets $new to the topmost folder that is missing on the way to $it.
FIND_NEW = 'new=$it; until [ -e "$(dirname "$new")" ]; do new=$(dirname "$new"); done'
# Removes the empty folders from $it up to $new.
REMOVE_NEW = """while { [ ! -e "$it" ] || rmdir "$it" 2>/dev/null; } && [ "$it" != "$new" ]
do it=$(dirname "$it"); done"""
# Makes $it, and the folders on the way, as $user's.
MAKE_FOLDER = f"""[ -e "$it" ] || {{ {FIND_NEW}
case $user in *:*) ;; *[!0-9]*) user=$user:$(id -g "$user") ;; *) user=$user:$user ;; esac
mkdir -p "$it" && chown -R "$user" "$new"; }}"""


class NeedsBuildKit(Exception):
    """Says which part does."""


@dataclass
class Written:
    """A stage, and the state in which it has got to its last line."""

    name: str
    user: str = ""
    shell: list[str] = field(default_factory=lambda: SH)
    folder: str = "/"
    has_shell: bool = False
    arguments: tuple[str, ...] = ()  # its ARG lines
    env: Mapping[str, str] = field(default_factory=dict)  # as the image is to have it
    outranked: frozenset[str] = frozenset()  # of those, the ones that an ARG has set since
    last: tuple[str, ...] = ()  # lines that wait for the end of the last stage
    lines: list[str] = field(default_factory=list)

    @property
    def is_root(self) -> bool:
        return self.user in ("", "root", "0")

    def path(self, text: str, values: Mapping[str, str]) -> str:
        return posixpath.normpath(posixpath.join(self.folder, known(text, values)))

    def surely_has(self, folder: str) -> bool:
        return beneath(self.folder, [folder]) or folder == "/"

    def follow(self, step: Instruction, before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
        """Note the variables that a step has set. Returns the lines that let an ARG's value count."""
        if step.keyword == "ENV":
            names = {word.partition("=")[0] for word in step.words if "=" in word} | {*step.words[:1]}
            self.env = {**self.env, **{name: after[name] for name in names & after.keys()}}
            self.outranked -= names
            return []
        changed = [name for name in self.env if after.get(name) != before.get(name)]
        self.outranked |= {*changed}
        return [env_line(name, after[name]) for name in changed]

    def declare(self, step: Instruction, before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
        """The line of an ARG, less the bare names that have their value: this builder would unset them."""
        words = re.findall(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""", step.text)
        if not (words := [it for it in words if it not in before or before[it] != after[it]]):
            return []
        self.arguments += (f"ARG {' '.join(_settled(word, after) for word in words)}",)
        return [f"ARG {' '.join(words)}"]

    def as_root(self, script: str, *words: str) -> list[str]:
        return self.run_as_root([*SH, script, "-", *words])

    def run_as_root(self, argv: list[str]) -> list[str]:
        line = f"RUN {json.dumps(argv)}"
        return [line] if self.is_root else ["USER 0", line, f"USER {self.user}"]


@dataclass
class Build:
    describe: Callable[[str], Json]
    has_shell: Callable[[str], bool]  # of an image
    stock: str  # an image that has Debian's tools
    context: Mapping[str, bytes]  # its paths, each with its type in a tar file
    stages: list[Written] = field(default_factory=list)
    earlier: dict[str, Written] = field(default_factory=dict)  # by their own names and numbers
    files: dict[str, bytes] = field(default_factory=dict)  # to add to the context

    def image(self, name: str) -> Json:
        if dockerfile.IMAGE.fullmatch(name) and not ((it := self.describe(name))["Config"] or {}).get(
            "OnBuild"
        ):
            return it
        raise NeedsBuildKit(f"FROM {name}")

    def origin(self, name: str) -> str:
        """The flag that copies from a stage or an image."""
        earlier = self.earlier.get(name.lower())
        return f"--from={earlier.name if earlier else self.image(name)['Id']}"

    def aside(self, base: str, *lines: str) -> str:
        """Add a stage that comes before the present one, and return the flag that copies from it."""
        name = f"aside-{len(self.stages)}"
        self.stages.append(Written(name, lines=[f"FROM {base} AS {name}", *lines]))
        return f"--from={name}"


def env_line(name: str, value: str) -> str:
    return f"ENV {quoted(name)}={quoted(value)}"


def quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\$])', r"\\\1", value) + '"'


def known(text: str, values: Mapping[str, str]) -> str:
    if (filled := dockerfile.filled(text, values)) is None:
        raise NeedsBuildKit(text.strip())
    return filled


def _settled(word: str, values: Mapping[str, str]) -> str:
    """An argument for a later stage to repeat, where the variables in its default may have changed."""
    name = word.partition("=")[0]
    is_sure = "$" not in values.get(name, "$") and not re.search(r"['\\]", word)
    return f"{name}={quoted(values[name])}" if "$" in word and is_sure else word
