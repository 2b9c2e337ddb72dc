"""Rewrite a Dockerfile for Docker's classic builder, the only one that can run steps on a network of ours.

That builder lacks mounts, here-documents and `--chmod`, builds every stage, and has no policy that keeps the
engine from downloading for an ADD. So each instruction is written anew, on one line, or else nothing is.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction, Stage
from aibox.runtimes.docker.engine import Engine, Json

NOISE = re.compile(
    r"DEPRECATED: | {12}(BuildKit is|environment-var|Install the|https://docs)| ---> "
)  # in its log
_PLAIN = (
    *("ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "SHELL"),
    *("STOPSIGNAL", "USER", "VOLUME", "WORKDIR"),
)
_SH = ["/bin/sh", "-c"]
_LOCAL_PATH = re.compile(r"[\w./*?+, -]+")  # with no colon, variable or escape, it cannot become a URL
_SCRIPT = 'file=/tmp/.aibox-step; printf %s "$1" >$file && chmod +x $file && $file && rm -f $file'
_PUT_ASIDE = 'for it; do [ ! -e "$it" ] || mv "$it" "$it.aibox-aside" || exit; done'
_PUT_BACK = 'for it; do rm -rf "$it"; [ ! -e "$it.aibox-aside" ] || mv "$it.aibox-aside" "$it" || exit; done'


class NeedsBuildKit(Exception):
    """Says which part does."""


@dataclass
class _Written:
    """A stage, and the state in which it has got to its last line."""

    name: str
    user: str = ""
    shell: list[str] = field(default_factory=lambda: _SH)
    lines: list[str] = field(default_factory=list)


def platform(engine: Engine) -> dict[str, str]:
    """The arguments that BuildKit gives every build."""
    architecture = (engine.get("/version") or {})["Arch"]
    values = {"PLATFORM": f"linux/{architecture}", "OS": "linux", "ARCH": architecture}
    return {side + name: value for side in ("TARGET", "BUILD") for name, value in values.items()}


def rewritten(
    text: str, arguments: Mapping[str, str], describe: Callable[[str], Json], stock: str
) -> dict[str, bytes]:
    """The Dockerfile, and the files that it adds to the context. `stock` is an image that has `chmod`."""
    instructions = list(dockerfile.instructions(text))
    writer = _Writer(describe, stock, arguments["TARGETPLATFORM"])
    for stage in dockerfile.needed(dockerfile.stages(text, arguments)):
        writer.add(stage)
    outer = takewhile(lambda it: it.keyword == "ARG", instructions)  # stages can ask for their values
    lines = [*(f"ARG {it.text}" for it in outer), *(line for it in writer.stages for line in it.lines)]
    return writer.files | {"Dockerfile": "\n".join(lines).encode()}


class _Writer:
    def __init__(self, describe: Callable[[str], Json], stock: str, platform: str) -> None:
        self._describe, self._stock, self._platform = describe, stock, platform
        self.stages: list[_Written] = []
        self.files: dict[str, bytes] = {}
        self._earlier: dict[str, _Written] = {}  # by their own names and numbers

    def add(self, stage: Stage) -> None:
        written = _Written(f"stage-{stage.number}")
        if other := [flag for flag in stage.flags if flag != f"--platform={self._platform}"]:
            raise NeedsBuildKit(f"FROM {other[0]}")
        if earlier := self._earlier.get(stage.base.lower()):
            base, written.user, written.shell = earlier.name, earlier.user, earlier.shell
        elif (base := stage.base) != "scratch":
            image = self._image(base)
            base, config = image["Id"], image["Config"] or {}
            written.user, written.shell = config.get("User") or "", config.get("Shell") or _SH
        written.lines += [f"FROM {base} AS {written.name}"]
        for step, values in stage.steps:
            written.lines += list(self._step(written, step, values))
        self.stages.append(written)
        self._earlier |= dict.fromkeys((str(stage.number), stage.name), written)

    def _image(self, name: str) -> Json:
        if not re.fullmatch(r"\w[\w.:/@-]*", name) or ((image := self._describe(name))["Config"] or {}).get(
            "OnBuild"
        ):
            raise NeedsBuildKit(f"FROM {name}")
        return image

    def _origin(self, name: str) -> str:
        earlier = self._earlier.get(name.lower())
        return f"--from={earlier.name if earlier else self._image(name)['Id']}"

    def _step(self, stage: _Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
        if step.keyword == "RUN":
            yield from self._run(stage, step, values)
        elif step.keyword in ("COPY", "ADD"):
            yield from self._copy(stage, step, values)
        elif step.keyword in _PLAIN:
            if step.keyword == "USER":
                stage.user = step.text
            if step.keyword == "SHELL":
                stage.shell = step.words
            yield f"{step.keyword} {step.text}"
        else:
            raise NeedsBuildKit(step.keyword)

    def _run(self, stage: _Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
        """A bind mount becomes a copy, for that step alone. A step does as well without any other mount."""
        copies = {}
        for flag in step.flags:
            if not flag.startswith("--mount=") and flag not in ("--network=none", "--network=default"):
                raise NeedsBuildKit(f"RUN {flag}")
            if (mount := dockerfile.mount(flag)) and mount.get("type", "bind") == "bind":
                source = _known(mount.get("source") or mount.get("src") or ".", values)
                target = _known(
                    mount.get("target") or mount.get("dst") or mount.get("destination", ""), values
                )
                if not (target := posixpath.normpath(target)).strip("./"):
                    raise NeedsBuildKit(f"RUN {flag}")
                origin = self._origin(_known(mount["from"], values)) if "from" in mount else ""
                copies[target] = f"COPY {origin} {json.dumps([source, target])}"

        def as_root(script: str) -> list[str]:
            line = f"RUN {json.dumps([*_SH, script, '-', *copies])}"
            return [line] if stage.user in ("", "root", "0") else ["USER 0", line, f"USER {stage.user}"]

        yield from [*as_root(_PUT_ASIDE), *copies.values()] if copies else ()
        yield f"RUN {_command(step, stage.shell)}"
        yield from as_root(_PUT_BACK) if copies else ()

    def _copy(self, stage: _Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
        options = dict(flag.removeprefix("--").partition("=")[::2] for flag in step.flags)
        if unknown := options.keys() - {"from", "chown", "chmod", "link"} or len(step.words) < 2:
            raise NeedsBuildKit(f"{step.keyword} {' '.join(step.flags) if unknown else step.text}")
        *sources, target = step.words
        origin = self._origin(_known(options["from"], values)) if "from" in options else ""
        owner = f"--chown={options['chown']}" if "chown" in options else ""
        if step.keyword == "ADD":
            sources = [_known(source, values) for source in sources]
            if origin or "chmod" in options or not all(map(_LOCAL_PATH.fullmatch, sources)):
                raise NeedsBuildKit(f"ADD {step.text}")
        if step.documents:
            sources = [it for it in sources if not it.startswith("<<")]
            sources += [self._file(document, values) for document in step.documents]
        if "chmod" not in options:
            yield f"{step.keyword} {origin} {owner} {json.dumps([*sources, target], ensure_ascii=False)}"
            return
        for source in (_known(source, values) for source in sources):  # by way of a stage of its own
            name, mode = f"{stage.name}-mode-{len(self.stages)}", _known(options["chmod"], values)
            last = "" if re.search(r"[*?\[]", source) else posixpath.basename(posixpath.normpath(source))
            lines = [
                f"FROM {self._stock} AS {name}",
                f"COPY {origin} {json.dumps([source, f'/copied/{last}'])}",
            ]
            self.stages.append(
                _Written(name, lines=[*lines, f"RUN {json.dumps(['chmod', '-R', mode, '/copied'])}"])
            )
            yield f"COPY --from={name} {owner} {json.dumps(['/copied/' + (last or '*'), target])}"

    def _file(self, document: dockerfile.Document, values: Mapping[str, str]) -> str:
        if not document.quoted and "\\" in document.body:
            raise NeedsBuildKit(f"COPY <<{document.name}")
        name = f".aibox/documents/{len(self.files)}/{document.name}"
        self.files[name] = (document.body if document.quoted else _known(document.body, values)).encode()
        return name


def _command(step: Instruction, shell: list[str]) -> str:
    if not step.documents:
        return step.text
    first, *others = step.documents
    if others or len(step.text.split()) > 1:  # the shell reads them itself
        script = "".join([step.text, "\n", *(f"{it.body}{it.name}\n" for it in step.documents)])
        return json.dumps([*shell, script])
    return json.dumps(
        [*_SH, _SCRIPT, "-", first.body] if first.body.startswith("#!") else [*shell, first.body]
    )


def _known(text: str, values: Mapping[str, str]) -> str:
    """With its variables filled in. Those of the base image are not known here."""
    if "$" in (filled := dockerfile.expand(text, values, unknown="$")):
        raise NeedsBuildKit(text.strip())
    return filled
