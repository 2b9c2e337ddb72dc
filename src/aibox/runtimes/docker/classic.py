"""Rewrite a Dockerfile for Docker's classic builder, the only one that can run steps on a network of ours.

That builder lacks mounts, here-documents and `--chmod`, builds every stage, and has no policy that keeps the
engine from downloading for an ADD. So each instruction is written anew, on one line, or else nothing is.
It also forgets a stage's arguments in the next, lets no ARG outrank an ENV, makes each WORKDIR root's, and
drops changes in a VOLUME.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction, Stage
from aibox.core.names import hash6
from aibox.runtimes.docker.engine import Json

_NOISE = re.compile(
    r"DEPRECATED: | {12}(BuildKit is|environment-var|Install the|https://docs)| ---> |Step .*aibox-caches"
)
_PLAIN = (
    *("ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "SHELL"),
    *("STOPSIGNAL", "USER"),
)
_SH = ["/bin/sh", "-c"]
_LOCAL_PATH = re.compile(r"[\w./*?+, -]+")  # with no colon, variable or escape, it cannot become a URL
_SCRIPT = 'file=/tmp/.aibox-step; printf %s "$1" >$file && chmod +x $file && $file && rm -f $file'
_WILDCARD = re.compile(r"[*?\[]")
_EMPTY = ".aibox-empty/"
_MATCHES = "/.aibox-matches/"
_CACHES = "/.aibox-caches"
_FIND_NEW = 'new=$it; until [ -e "$(dirname "$new")" ]; do new=$(dirname "$new"); done'
# Each mount is its target and, unless it is to be copied there, a folder with its owner and mode.
_MOUNT = f"""set -e; mkdir -p {_CACHES}; while [ $# != 0 ]; do
case $1 in /*) it=$1 ;; *) it=$PWD/$1 ;; esac; {_FIND_NEW}
mkdir -p "$(dirname "$it")"; [ ! -e "$it" ] || mv "$it" "$it.aibox-aside"
{{ printf '%s\\n' "$it" "$new"; cat {_CACHES}/mounts 2>/dev/null || :; }} >{_CACHES}/more
mv {_CACHES}/more {_CACHES}/mounts
[ -z "$2" ] || [ -e "$2" ] || {{ mkdir "$2"; chown "$3" "$2"; chmod "$4" "$2"; }}
[ -z "$2" ] || ln -s "$2" "$it"; shift 4; done"""
_UNMOUNT = f"""set -e; while read -r it && read -r new; do
rm -rf "$it"; [ ! -e "$it.aibox-aside" ] || mv "$it.aibox-aside" "$it"
while [ "$it" != "$new" ] && it=$(dirname "$it") && rmdir "$it" 2>/dev/null; do :; done
done <{_CACHES}/mounts; rm -rf {_CACHES}/mounts {_CACHES}/tmpfs-*"""
_MAKE_FOLDER = f"""[ ! -e "$it" ] || exit 0; {_FIND_NEW}
case $user in *:*) ;; *[!0-9]*) user=$user:$(id -g "$user") ;; *) user=$user:$user ;; esac
mkdir -p "$it" && chown -R "$user" "$new"
"""
# Move what the pattern $1 matched to $2. That names a file only if one file matched, and no folder is there.
_PLACE = f"""set -e; one=$(ls -A {_MATCHES}); [ -d "$2" ] || [ ! -f "{_MATCHES}$one" ] || case $one in $1)
mkdir -p "$(dirname "$2")"; mv "{_MATCHES}$one" "$2" ;; esac
for it in {_MATCHES}* {_MATCHES}.[!.]*; do [ -e "$it" ] || [ -h "$it" ] || continue
[ -d "$2" ] || {{ mkdir -p "$2"; chown "$(stat -c %u:%g {_MATCHES})" "$2"; }}; cp -a "$it" "$2/"; done
rm -rf {_MATCHES}"""


class NeedsBuildKit(Exception):
    """Says which part does."""


@dataclass
class _Written:
    """A stage, and the state in which it has got to its last line."""

    name: str
    user: str = ""
    shell: list[str] = field(default_factory=lambda: _SH)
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

    def follow(self, step: Instruction, before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
        """Note the variables that a step has set. Returns the lines that let an ARG's value count."""
        if step.keyword == "ENV":
            names = {word.partition("=")[0] for word in step.words if "=" in word} | {*step.words[:1]}
            self.env = {**self.env, **{name: after[name] for name in names & after.keys()}}
            self.outranked -= names
            return []
        changed = [name for name in self.env if after.get(name) != before.get(name)]
        self.outranked |= {*changed}
        return [_env(name, after[name]) for name in changed]

    def as_root(self, script: str, *words: str) -> list[str]:
        line = f"RUN {json.dumps([*_SH, script, '-', *words])}"
        return [line] if self.is_root else ["USER 0", line, f"USER {self.user}"]


def readable(log: Iterable[str]) -> Iterator[str]:
    """Without that builder's colours and chatter, or the steps that stand in for mounts."""
    plain = (re.sub(r"\x1b\[(91|0)m", "", line) for line in log)
    return (line for line in plain if not _NOISE.match(line))


def rewritten(
    text: str, arguments: Mapping[str, str], describe: Callable[[str], Json], stock: str
) -> dict[str, bytes]:
    """The Dockerfile, and the files that it adds to the context. `stock` is an image that has `chmod`."""
    instructions = list(dockerfile.instructions(text))
    writer = _Writer(describe, stock, arguments["TARGETPLATFORM"])
    image_env = writer.variables_of(dockerfile.needed(dockerfile.stages(text, arguments)))
    for stage in dockerfile.needed(dockerfile.stages(text, arguments, image_env)):
        writer.add(stage)
    writer.finish()
    outer = [it.text for it in takewhile(lambda it: it.keyword == "ARG", instructions)]
    used = [name for name in dockerfile.platform("") if name in str(outer)]
    lines = [*(f"ARG {it}" for it in (*used, *outer)), *(line for it in writer.stages for line in it.lines)]
    if broken := [line for line in lines if re.search(r"\n|\\\s*$", line)]:  # by a value of an image
        raise NeedsBuildKit(broken[0])
    return writer.files | {"Dockerfile": "\n".join(lines).encode()}


class _Writer:
    def __init__(self, describe: Callable[[str], Json], stock: str, platform: str) -> None:
        self._describe, self._stock, self._platform = describe, stock, platform
        self.stages: list[_Written] = []
        self.files: dict[str, bytes] = {}
        self._earlier: dict[str, _Written] = {}  # by their own names and numbers
        self._has_mounts = False

    def variables_of(self, stages: list[Stage]) -> dict[str, dict[str, str]]:
        """Of each image that one of them starts from."""
        found, own = {}, {"scratch"}
        for stage in stages:
            if stage.base.lower() not in own:
                found[stage.base] = _variables(self._image(stage.base)["Config"] or {})
            own |= {str(stage.number), stage.name}
        return found

    def finish(self) -> None:
        for stage in self.stages[-1:]:
            stage.lines += [*(stage.as_root(f"rm -rf {_CACHES}") if self._has_mounts else ()), *stage.last]
            stage.lines += [_env(name, stage.env[name]) for name in sorted(stage.outranked)]

    def add(self, stage: Stage) -> None:
        written = _Written(f"stage-{stage.number}")
        if other := [flag for flag in stage.flags if flag != f"--platform={self._platform}"]:
            raise NeedsBuildKit(f"FROM {other[0]}")
        copied: list[str] = []
        if earlier := self._earlier.get(stage.base.lower()):
            base, written = earlier.name, replace(earlier, name=written.name, lines=[])
        elif (base := stage.base) != "scratch":
            image = self._image(base)
            base, config = image["Id"], image["Config"] or {}
            written.user, written.shell = config.get("User") or "", config.get("Shell") or _SH
            written.folder = config.get("WorkingDir") or "/"
            written.env, written.has_shell = _variables(config), True
            if volumes := config.get("Volumes"):  # no step can take one back, so the image is copied
                base, copied = "scratch", [f"COPY --from={base} / /", *_settings(written)]
                written.last = (f"VOLUME {json.dumps([*volumes])}",)
        written.lines += [f"FROM {base} AS {written.name}", *copied, *written.arguments]
        after = [*(values for _, values in stage.steps[1:]), stage.values]
        for (step, values), later in zip(stage.steps, after, strict=False):
            written.lines += [*self._step(written, step, values), *written.follow(step, values, later)]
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
        elif step.keyword == "VOLUME":
            stage.last += (f"VOLUME {dockerfile.expand(step.text, values)}",)
        elif step.keyword == "WORKDIR":
            folder = step.text.replace('"', "")
            stage.folder = posixpath.join(stage.folder, dockerfile.expand(folder, values))
            if not stage.is_root:
                user = stage.user.replace('"', "")
                yield from stage.as_root(f'it="{folder}" user="{user}"; {_MAKE_FOLDER}')
            yield f"WORKDIR {step.text}"
        elif step.keyword in _PLAIN:
            if step.keyword == "ARG":
                stage.arguments += (f"ARG {step.text}",)
            if step.keyword == "USER":
                stage.user = step.text
            if step.keyword == "SHELL":
                stage.shell = step.words
            yield f"{step.keyword} {step.text}"
        else:
            raise NeedsBuildKit(step.keyword)

    def _run(self, stage: _Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
        """For that step alone, a bind mount is a copy, and a cache or a tmpfs a link to a folder."""
        mounts, copies = {}, []
        for flag in step.flags:
            if not flag.startswith("--mount=") and flag not in ("--network=none", "--network=default"):
                raise NeedsBuildKit(f"RUN {flag}")
            mount = dockerfile.mount(_known(flag, values))
            if not mount or (kind := mount.get("type", "bind")) in ("secret", "ssh"):  # a build has none
                continue
            target = posixpath.normpath(
                mount.get("target") or mount.get("dst") or mount.get("destination", "")
            )
            if not target.strip("./") or (kind != "bind" and "from" in mount):
                raise NeedsBuildKit(f"RUN {flag}")
            if kind == "bind":
                origin = self._origin(mount["from"]) if "from" in mount else ""
                source = mount.get("source") or mount.get("src") or "."
                copies.append(f"COPY {origin} {json.dumps([source, target])}")
                mounts[target] = "", "", ""
            else:
                owner = f"{mount.get('uid', 0)}:{mount.get('gid', 0)}"
                folder = f"{_CACHES}/{kind}-{hash6(mount.get('id', target) + owner)}"
                mounts[target] = folder, owner, mount.get("mode", "1777" if kind == "tmpfs" else "755")

        if mounts:
            self._has_mounts = True
            yield from stage.as_root(_MOUNT, *(word for it in sorted(mounts) for word in (it, *mounts[it])))
        yield from [*copies, f"RUN {_command(step, stage.shell)}"]
        yield from stage.as_root(_UNMOUNT) if mounts else ()

    def _copy(self, stage: _Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
        options = dict(flag.removeprefix("--").partition("=")[::2] for flag in step.flags)
        if unknown := options.keys() - {"from", "chown", "chmod", "link"} or len(step.words) < 2:
            raise NeedsBuildKit(f"{step.keyword} {' '.join(step.flags) if unknown else step.text}")
        *sources, target = step.words
        origin = self._origin(_known(options["from"], values)) if "from" in options else ""
        owner = f"--chown={re.sub('^:', '0:', options['chown'])}" if "chown" in options else ""
        if step.keyword == "ADD":
            sources = [_known(source, values) for source in sources]
            if origin or "chmod" in options or not all(map(_LOCAL_PATH.fullmatch, sources)):
                raise NeedsBuildKit(f"ADD {step.text}")
        if step.documents:
            sources = [it for it in sources if not it.startswith("<<")]
            sources += [self._file(document, values) for document in step.documents]
        # This builder knows a folder by its slash alone, and fails if a pattern matches nothing, or several.
        place = posixpath.join(stage.folder, dockerfile.expand(target, values))
        if len(sources) > 1 or posixpath.normpath(place) == posixpath.normpath(stage.folder):
            target = posixpath.join(target, "")
        sources = [_plain_pattern(it, values) for it in sources]
        patterns = [it for it in sources if _WILDCARD.search(it)]
        placing, spare = [], []
        if patterns and stage.has_shell and not target.endswith("/"):
            place = _known(posixpath.join(stage.folder, target), values)
            placing, target = stage.as_root(_PLACE, posixpath.basename(patterns[0]), place), _MATCHES
        if patterns and target.endswith("/"):  # an empty folder, as a source that is always there
            self.files[_EMPTY], spare = b"", [_EMPTY]
            if origin:
                origin = self._aside(origin.removeprefix("--from="), f"COPY {_EMPTY} /{_EMPTY}")
        if "chmod" not in options:
            words = json.dumps([*sources, *spare, target], ensure_ascii=False)
            yield from [f"{step.keyword} {origin} {owner} {words}", *placing]
            return
        for source in (_known(source, values) for source in sources):
            last = "" if _WILDCARD.search(source) else posixpath.basename(posixpath.normpath(source))
            with_mode = self._aside(
                self._stock,
                f"COPY {origin} {json.dumps([source, *([] if last else spare), f'/copied/{last}'])}",
                f"RUN {json.dumps(['chmod', '-R', _known(options['chmod'], values), '/copied'])}",
            )
            copied = f"/copied/{last}" if last or target.endswith("/") else "/copied/*"
            yield f"COPY {with_mode} {owner} {json.dumps([copied, target])}"
        yield from placing

    def _aside(self, base: str, *lines: str) -> str:
        """Add a stage that comes before the present one, and return the flag that copies from it."""
        name = f"aside-{len(self.stages)}"
        self.stages.append(_Written(name, lines=[f"FROM {base} AS {name}", *lines]))
        return f"--from={name}"

    def _file(self, document: dockerfile.Document, values: Mapping[str, str]) -> str:
        name = f".aibox/documents/{len(self.files)}/{document.name}"
        parts = [document.body] if document.quoted else re.split(r"\\(.)", document.body, flags=re.DOTALL)
        if not document.quoted:  # every other part is an escaped character
            parts[::2] = [_known(part, values) for part in parts[::2]]
        self.files[name] = "".join(parts).encode()
        return name


def _settings(stage: _Written) -> Iterator[str]:
    """The lines that give a copy of an image what its steps need of the original."""
    yield from (_env(name, value) for name, value in stage.env.items())
    yield from [f"SHELL {json.dumps(stage.shell)}", f"WORKDIR {_quoted(stage.folder)}"]
    yield from [f"USER {stage.user}"] if stage.user else ()


def _variables(config: Json) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in config.get("Env") or ())


def _env(name: str, value: str) -> str:
    return f"ENV {_quoted(name)}={_quoted(value)}"


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\$])', r"\\\1", value) + '"'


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


def _plain_pattern(source: str, values: Mapping[str, str]) -> str:
    """This builder compares a pattern with whole paths, so one with a `./` or a `//` would match nothing."""
    if not _WILDCARD.search(dockerfile.expand(source, values)):
        return source
    return posixpath.normpath(f"/{_known(source, values)}").lstrip("/")


def _known(text: str, values: Mapping[str, str]) -> str:
    """With its variables filled in, unless one has a form that `expand` lacks."""
    if re.search(r"\$[{\d@*#?$!-]", filled := dockerfile.expand(text, values)):
        raise NeedsBuildKit(text.strip())
    return filled
