"""Rewrite a Dockerfile, so that the classic builder makes the image that BuildKit would.

That builder lacks mounts, here-documents and `--chmod`, builds every stage, and has no policy that keeps the
engine from downloading for an ADD. So each instruction is written anew, on one line, or else nothing is.
It also forgets a stage's arguments in the next, lets no ARG outrank an ENV, makes each WORKDIR root's, and
drops changes in a VOLUME.
"""

import io
import json
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import takewhile

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction, Stage
from aibox.runtimes.docker.classic import copy, set_id
from aibox.runtimes.docker.classic.run import Runs
from aibox.runtimes.docker.classic.stage import (
    MAKE_FOLDER,
    SH,
    Build,
    NeedsBuildKit,
    Written,
    env_line,
    known,
    quoted,
)
from aibox.runtimes.docker.engine import Json

_NOISE = re.compile(
    r"DEPRECATED: | {12}(BuildKit is|environment-var|Install the|https://docs)"
    r"| ---> |Step .*aibox-(caches|inherits|tools)"
)
_PLAIN = (
    *("CMD", "ENTRYPOINT", "ENV", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "SHELL"),
    *("STOPSIGNAL", "USER"),
)


def readable(log: Iterable[str]) -> Iterator[str]:
    """Without that builder's colours and chatter, or the scripts that stand in for what it lacks."""
    lines = (re.sub(r"\x1b\[(91|0)m", "", line) for line in log)
    for line in lines:
        if line.startswith("The command '/"):  # it repeats the script, which can push the cause out of sight
            rest = [line, *lines]
            codes = re.findall(r"' returned a non-zero code: (\d+)\s*$", "".join(rest[-1:]))
            yield from [f"That step ended with code {codes[0]}"] if codes else rest
        elif not _NOISE.match(line):
            yield line


def rewritten(
    text: str,
    arguments: Mapping[str, str],
    describe: Callable[[str], Json],
    has_shell: Callable[[str], bool],
    stock: str,
    context: bytes,
) -> dict[str, bytes]:
    """The Dockerfile, and the files that it adds to the `context`, a tar file. `stock` has Debian's tools."""
    with tarfile.open(fileobj=io.BytesIO(context)) as archive:
        build = Build(describe, cache(has_shell), stock, {it.name: it.type for it in archive})
    stages = dockerfile.resolved(text, arguments, lambda name: build.image(name)["Config"] or {})
    runs = Runs(build, stages)
    for stage in stages:
        _add(build, runs, stage, arguments["TARGETPLATFORM"])
    for last in build.stages[-1:]:
        last.lines += [*runs.last_lines(last), *last.last]
        last.lines += [env_line(name, last.env[name]) for name in sorted(last.outranked)]
    outer = [it.text for it in takewhile(lambda it: it.keyword == "ARG", dockerfile.instructions(text))]
    used = [name for name in dockerfile.platform("") if name in str(outer)]
    lines = [*(f"ARG {it}" for it in (*used, *outer)), *(line for it in build.stages for line in it.lines)]
    if broken := [line for line in lines if re.search(r"\n|\\\s*$", line)]:  # by a value of an image
        raise NeedsBuildKit(broken[0])
    return build.files | {"Dockerfile": "\n".join(lines).encode()}


def _add(build: Build, runs: Runs, stage: Stage, platform: str) -> None:
    written = Written(f"stage-{stage.number}")
    if other := [flag for flag in stage.flags if flag != f"--platform={platform}"]:
        raise NeedsBuildKit(f"FROM {other[0]}")
    copied: list[str] = []
    if earlier := build.earlier.get(stage.base.lower()):
        base, written = earlier.name, replace(earlier, name=written.name, lines=[])
    elif (base := stage.base) != "scratch":
        image = build.image(base)
        base, config = image["Id"], image["Config"] or {}
        written.user, written.shell = config.get("User") or "", config.get("Shell") or SH
        written.folder = config.get("WorkingDir") or "/"
        written.env, written.has_shell = dockerfile.variables(config), build.has_shell(base)
        if volumes := config.get("Volumes"):  # no step can take one back, so the image is copied
            base, copied = "scratch", [f"COPY --from={base} / /", *_settings(written)]
            written.last = (f"VOLUME {json.dumps([*volumes])}",)
    written.lines += [f"FROM {base} AS {written.name}", *copied, *written.arguments]
    after = [*(values for _, values in stage.steps[1:]), stage.values]
    for (step, values), later in zip(stage.steps, after, strict=False):
        if step.keyword == "ARG":
            written.lines += written.declare(step, values, later)
        else:
            written.lines += _step(build, runs, written, step, values)
        written.lines += written.follow(step, values, later)
    build.stages.append(written)
    build.earlier |= dict.fromkeys((str(stage.number), stage.name), written)


def _step(
    build: Build, runs: Runs, stage: Written, step: Instruction, values: Mapping[str, str]
) -> Iterator[str]:
    if step.keyword == "RUN":
        yield from runs.lines(stage, step, values)
        stage.has_shell |= not step.text.startswith("[")
    elif step.keyword in ("COPY", "ADD"):
        yield from copy.lines(build, stage, step, values)
    elif step.keyword == "VOLUME":
        stage.last += (f"VOLUME {dockerfile.expand(step.text, values)}",)
    elif step.keyword == "WORKDIR":
        folder = stage.path(re.sub("[\"']", "", step.text), values)
        if not stage.user and (script := set_id.folder_with_group(stage, folder)):
            yield from stage.as_root("\n".join(script))
        stage.folder = folder
        if not stage.is_root:
            user = stage.user.replace('"', "")
            yield from stage.as_root(f'it=$1 user="{user}"; {MAKE_FOLDER}', stage.folder)
        yield step.line
    elif step.keyword in _PLAIN:
        if step.keyword == "USER":
            stage.user = known(step.text, values)
        if step.keyword == "SHELL":
            stage.shell = step.words
        yield step.line
    else:
        raise NeedsBuildKit(step.keyword)


def _settings(stage: Written) -> Iterator[str]:
    """The lines that give a copy of an image what its steps need of the original."""
    yield from (env_line(name, value) for name, value in stage.env.items())
    yield from [f"SHELL {json.dumps(stage.shell)}", f"WORKDIR {quoted(stage.folder)}"]
    yield from [f"USER {stage.user}"] if stage.user else ()
