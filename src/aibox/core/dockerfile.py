"""Read a Dockerfile: its stages, what they start from, and which files they copy."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

IMAGE = re.compile(r"\w[\w.:/@-]*")
URL = re.compile(r"\w+://|git@")
_VARIABLE = re.compile(
    r"\$(?:(?P<bare>[A-Za-z_]\w*)"
    r"|\{(?P<name>\w+)(?:(?P<how>:?[-+?]|##?|%%?|//?)(?P<word>(?:[^{}]|\{[^{}]*\})*))?\})"
)
_PLATFORM = re.compile("(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)")  # these need no ARG before a FROM
_HEREDOC_OR_STRING = re.compile(
    r"""(?<!\S)\d*<<(-?) *(["']?)([A-Za-z_][\w.-]*)\2|"(?:\\.|[^"\\])*"|'[^']*'"""
)


@dataclass(frozen=True)
class Document:
    """A here-document."""

    name: str
    quoted: bool
    body: str


@dataclass(frozen=True)
class Instruction:
    keyword: str
    flags: list[str]
    text: str  # what follows those
    documents: list[Document]

    @property
    def words(self) -> list[str]:
        with suppress(ValueError, RecursionError):
            return [*map(str, json.loads(self.text))] if self.text.startswith("[") else shlex.split(self.text)
        return self.text.split()

    @property
    def options(self) -> dict[str, str]:
        return dict(re.sub("^--|[\"']", "", flag).partition("=")[::2] for flag in self.flags)

    @property
    def line(self) -> str:
        return " ".join([self.keyword, *self.flags, self.text])

    def __str__(self) -> str:
        return "\n".join([self.line, *(document.body + document.name for document in self.documents)])


@dataclass
class Stage:
    number: int
    name: str
    base: str
    values: dict[str, str]
    flags: list[str]  # of its FROM
    steps: list[tuple[Instruction, dict[str, str]]] = field(default_factory=list)  # with the values there
    uses: list[str] = field(default_factory=list)  # the stages and images of `--from`
    sources: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Reads:
    images: list[str]  # first the one that the result starts from
    sources: list[str]  # patterns, from the top of the build's context


def reads(text: str, arguments: Mapping[str, str], target: str | None) -> Reads:
    """Of the stages that `target` needs. It has no images if there is no such stage.

    A build gets only the files found here. So one that is missed fails the build, and never goes unapproved.
    """
    found = list(_needs(stages(text, arguments), target))
    sources = [source for it in found if isinstance(it, Stage) for source in it.sources]
    images = dict.fromkeys(it for it in found if isinstance(it, str))
    return Reads(list(images), [it for it in sources if not URL.match(it)])


def resolved(
    text: str, arguments: Mapping[str, str], config_of: Callable[[str], Mapping[str, Any]]
) -> list[Stage]:
    """The stages that are needed, with the variables of the images that they start from."""
    image_env, own = {}, {"scratch"}
    for stage in _needed(stages(text, arguments)):
        if stage.base.lower() not in own and IMAGE.fullmatch(stage.base):
            image_env[stage.base] = variables(config_of(stage.base))
        own |= {str(stage.number), stage.name}
    return _needed(stages(text, arguments, image_env))


def variables(config: Mapping[str, Any]) -> dict[str, str]:
    """Of an image."""
    return dict(pair.partition("=")[::2] for pair in config.get("Env") or ())


def _needed(all_stages: list[Stage]) -> list[Stage]:
    """The last, and those that it is made from, in their order."""
    return sorted((it for it in _needs(all_stages, None) if isinstance(it, Stage)), key=lambda it: it.number)


def _needs(all_stages: list[Stage], target: str | None) -> Iterator[Stage | str]:
    """Stages, and the names of images."""
    named = {name: stage for stage in all_stages for name in (str(stage.number), stage.name)}
    seen: set[int] = set()
    last = (target or str(len(all_stages) - 1)).lower()
    pending = [last] if last in named else []
    while pending:
        name = pending.pop()
        if (stage := named.get(name.lower())) is None:
            yield name
        elif stage.number not in seen:
            seen.add(stage.number)
            yield stage
            if stage.base.lower() == stage.name:  # as in `FROM node AS node`
                yield stage.base
            pending += [*stage.uses, stage.base]


def stages(
    text: str, arguments: Mapping[str, str], image_env: Mapping[str, Mapping[str, str]] | None = None
) -> list[Stage]:
    """`image_env` has the variables of the images that they start from, where those are known."""
    found: list[Stage] = []
    outer = {name: value for name, value in arguments.items() if _PLATFORM.fullmatch(name)}
    for step in instructions(text):
        keyword, words = step.keyword, [] if step.keyword == "RUN" else step.words
        values = found[-1].values if found and keyword != "FROM" else outer
        flags = [expand(flag, values) for flag in step.flags]
        if found and keyword != "FROM":
            found[-1].steps.append((step, dict(values)))
        if keyword == "FROM" and words:
            base = expand(words[0], outer)
            of_image = (image_env or {}).get(base, {})
            inherited = next((it.values for it in found if it.name == base.lower()), of_image)
            found.append(Stage(len(found), "".join(words[2:3]).lower(), base, dict(inherited), flags))
        elif keyword == "ENV" and words and "=" not in words[0]:
            values[words[0]] = expand(" ".join(words[1:]), values)
        elif keyword in ("ARG", "ENV"):
            seen = dict(values) if keyword == "ENV" else values  # an ENV does not see what it sets
            for name, equals, value in (word.partition("=") for word in words):
                if keyword == "ARG" and name in arguments:
                    values[name] = arguments[name]
                elif equals or name in outer:
                    values[name] = expand(value, seen) if equals else outer[name]
        elif found and keyword in ("COPY", "ADD"):
            if "from" in step.options:
                found[-1].uses.append(expand(step.options["from"], values))
            else:
                copied = (word for word in words[:-1] if not word.startswith("<<"))
                found[-1].sources += [expand(word, values, unknown="*") for word in copied]
        elif found and keyword == "RUN":
            for options in filter(None, map(mount, flags)):
                if "from" in options:
                    found[-1].uses.append(options["from"])
                elif options.get("type", "bind") == "bind":
                    found[-1].sources.append(options.get("source") or options.get("src") or ".")
    return found


def platform(architecture: str) -> dict[str, str]:
    """The arguments that BuildKit gives every build."""
    values = {"PLATFORM": f"linux/{architecture}", "OS": "linux", "ARCH": architecture, "VARIANT": ""}
    return {side + name: value for side in ("TARGET", "BUILD") for name, value in values.items()}


def reading_from(folder: str, text: str, arguments: Mapping[str, str]) -> str:
    """The same Dockerfile, for a context whose files have moved into that folder."""

    def moved(source: str, values: Mapping[str, str]) -> str:
        if source.startswith("<<") or URL.match(expand(source, values).lstrip("\"'")):
            return source
        # BuildKit takes `..` at the top for `.`. With `--parents`, it keeps what follows a `/./`.
        source = re.sub(r"""^(["']?)(\.{0,2}/|\.\.$)*""", r"\1", source)
        return f"{folder}/{'./' * ('/./' not in source)}{source}"

    def moved_mount(flag: str) -> str:
        options = mount(flag)
        if not options or "from" in options or options.get("type", "bind") != "bind":
            return flag
        options["source"] = moved(options.pop("src", options.get("source", "")), {})
        return "--mount=" + ",".join(f"{name}={value}".removesuffix("=") for name, value in options.items())

    lines, steps = [], (it for stage in stages(text, arguments) for it in stage.steps)
    at_each_add = (values for step, values in steps if step.keyword == "ADD")
    for step in instructions(text):
        rest, values = step.text, next(at_each_add, {}) if step.keyword == "ADD" else {}
        if step.keyword in ("COPY", "ADD") and "from" not in step.options:
            is_json = re.match(r'\[\s*"', rest)
            words = step.words if is_json else rest.split()
            words[:-1] = (moved(word, values) for word in words[:-1])
            rest = json.dumps(words, ensure_ascii=False) if is_json else " ".join(words)
        lines.append(str(replace(step, flags=[*map(moved_mount, step.flags)], text=rest)))
    return "\n".join(lines)


def mount(flag: str) -> dict[str, str]:
    """The options of a RUN's flag. Empty if that is no mount."""
    name, _, options = flag.replace('"', "").partition("=")
    return dict(option.partition("=")[::2] for option in options.split(",")) if name == "--mount" else {}


def instructions(text: str) -> Iterator[Instruction]:
    raw = (line.removesuffix("\r") for line in text.split("\n"))
    lines = (line for line in raw if line.strip() and not line.lstrip().startswith("#"))
    for line in lines:
        while line.rstrip().endswith("\\"):
            line = line.rstrip()[:-1] + next(lines, "")
        keyword, rest = [*line.split(None, 1), "", ""][:2]
        flags, rest = re.split(r"(?:^|\s+)(?!--|\s)", rest.strip() + " ", maxsplit=1)
        opened = _HEREDOC_OR_STRING.findall(rest) if keyword.upper() in ("RUN", "COPY", "ADD") else []
        documents = []
        for dash, quote, name in opened:
            # One that never ends is none, as in `$((1 << n))`: it would swallow the steps after it.
            if name and re.search(rf"^\t*{re.escape(name)}\r?$", text, re.MULTILINE):
                documents.append(Document(name, bool(quote), _body(raw, name, dash)))
                rest = re.sub(rf"(<<-?) +(?={quote}{re.escape(name)})", r"\1", rest)
        yield Instruction(keyword.upper(), flags.split(), rest.strip(), documents)


def _body(lines: Iterator[str], end: str, dash: str) -> str:
    body = takewhile(lambda line: line != end, (line.lstrip("\t") if dash else line for line in lines))
    return "".join(f"{line}\n" for line in body)


def expand(text: str, values: Mapping[str, str], unknown: str = "") -> str:
    """`$NAME` and `${NAME:-default}`, as Dockerfiles and Compose files have them."""

    def replacement(match: re.Match[str]) -> str:
        value, how = values.get(match["bare"] or match["name"]), match["how"] or ""
        is_set = bool(value) if how.startswith(":") else value is not None
        if how.endswith("+"):
            return expand(match["word"], values, unknown) if is_set else ""
        if how.endswith("-") and not is_set:
            return expand(match["word"], values, unknown)
        if value and how.startswith(("#", "%", "/")):
            return _trimmed(value, how, expand(match["word"], values, unknown))
        return unknown if value is None else value

    return _VARIABLE.sub(replacement, text)


def _trimmed(value: str, how: str, word: str) -> str:
    """`${NAME#prefix}`, `${NAME%suffix}` and `${NAME/old/new}`, each also doubled."""
    parts = re.findall(r"\\.|.", word)
    end = parts.index("/") if how[0] == "/" and "/" in parts else len(parts)
    wildcards = {"?": ".", "*": ".*?" if how in ("#", "%") else ".*"}
    pattern = [wildcards.get(part) or re.escape(part[-1]) for part in parts[:end]]
    if how[0] == "/":
        new = "".join(part[-1] for part in parts[end + 1 :])
        return re.sub("".join(pattern), lambda _: new, value, count=int(how == "/"))
    way = 1 if how[0] == "#" else -1
    return re.sub("^" + "".join(pattern[::way]), "", value[::way])[::way]


def filled(text: str, values: Mapping[str, str]) -> str | None:
    """With its variables filled in, unless one has a form that `expand` lacks."""
    return None if re.search(r"\$[{\d@*#?$!-]", found := expand(text, values)) else found
