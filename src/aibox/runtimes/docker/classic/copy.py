"""COPY and ADD, with BuildKit's modes, owners and patterns."""

import json
import posixpath
import re
import shlex
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction
from aibox.runtimes.docker.classic import patterns, set_id
from aibox.runtimes.docker.classic.patterns import GATHERED, NO_MATCH, WILDCARD
from aibox.runtimes.docker.classic.stage import (
    FIND_NEW,
    MAKE_FOLDER,
    REMOVE_NEW,
    SH,
    Build,
    NeedsBuildKit,
    Written,
    known,
)

_LOCAL_PATH = re.compile(r"[\w./*?+, -]+")  # with no colon, variable or escape, it cannot become a URL
_OWNER = re.compile(r"[\w.@:-]*")  # with a space, it could add a source
_ARCHIVE = re.compile(r".*\.(tar(\.\w+)?|t[gbx]z2?)")
_NO_SET_ID = re.compile(r"0*[01]?\d{1,3}")  # of modes
_GROUP = "aibox-owner"
_NOTE_NEW = f'[ -e "$it" ] || {{ {FIND_NEW}; echo "$new" >/.aibox-new; }}'
_UNDO_IF_NO_MATCH = f"""new=; [ ! -e /.aibox-new ] || new=$(cat /.aibox-new); rm -f /.aibox-new
[ ! -e "$it/{NO_MATCH}" ] || {{ rm "$it/{NO_MATCH}"; [ -z "$new" ] || {REMOVE_NEW}; }}"""


@dataclass(frozen=True)
class _Source:
    path: str
    mode: str
    name: str  # of its file. Empty if it has several


def lines(build: Build, stage: Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
    options = {name: known(value, values) for name, value in step.options.items()}
    if not _is_possible(step, options, values):
        raise NeedsBuildKit(step.line)
    origin, mode = build.origin(options["from"]) if "from" in options else "", options.get("chmod", "")
    paths = [known(it, values) for it in step.words[:-1] if not it.startswith("<<")]
    target = known(step.words[-1], values)
    place = stage.path(target, {})
    before: list[str] = []
    after: list[str] = []

    if origin and any(map(WILDCARD.search, paths)):
        is_there = stage.surely_has(place)
        if_none = "pass" if is_there else "mark" if stage.has_shell else "fail"
        origin = patterns.gathered(build, origin, map(patterns.plain, paths), if_none)
        sources = [_Source(f"{GATHERED}/*", mode, "*")]
        if if_none == "mark":
            before += [f"it={shlex.quote(place)}", _NOTE_NEW]
            after += [f"it={shlex.quote(place)}", _UNDO_IF_NO_MATCH]
    else:
        sources = [it for path in paths for it in _source(build, path, mode)]
    for document in step.documents:  # in the context, a script is executable
        own_mode = mode or "644" * document.body.startswith("#!")
        sources.append(_Source(_file(build, document, values), own_mode, document.name))
    if not sources:
        return
    # This builder takes several files only into a folder, and knows that by its slash alone.
    is_one = len(sources) == 1 and sources[0].name
    if not is_one or stage.surely_has(place) or target.endswith(("/", "/.")):
        target = posixpath.join(place, "")

    user, _, group = options.get("chown", "").partition(":")
    owner = f"{user or 0}:{group}" if group else "0:0" if user == "root" else user
    if owner and stage.has_shell and not stage.surely_has(above := posixpath.dirname(place)):
        before += [f"it={shlex.quote(above)} user={shlex.quote(owner)}", MAKE_FOLDER]  # or they are root's
    if not owner and target.endswith("/"):
        before += set_id.folder_with_group(stage, place)
    elif not owner and step.keyword == "COPY" and not origin and _is_file(build, sources[0]):
        before += set_id.folder_with_group(stage, posixpath.dirname(place))
    elif not owner:
        first, last = set_id.maybe_folder_with_group(stage, place)
        before, after = before + first, after + last
    if owner and ":" not in owner and not owner.isdigit():
        # It would take the group of the user's name, so the user's own group gets a name for this step.
        if not stage.has_shell:
            raise NeedsBuildKit(step.line)
        before += [f"gid=$(id -g {shlex.quote(owner)})", f'sed -i "1i {_GROUP}:x:$gid:" /etc/group']
        after += [f"sed -i /^{_GROUP}:/d /etc/group"]
        owner += f":{_GROUP}"

    yield from stage.as_root("\n".join(["set -e", *before])) if before else ()
    flag = f"--chown={owner}" if owner else ""
    if any(it.mode for it in sources):
        copies = [("COPY", _with_mode(build, origin, it), ["/copied/*"]) for it in sources]
    else:
        copies = [(step.keyword, origin, [it.path for it in sources])]
    # No file of the context has such a bit.
    loses_bits = owner and (origin or mode) and not _NO_SET_ID.fullmatch(mode)
    for keyword, start, copied in copies:
        yield f"{keyword} {start} {flag} {_words(*copied, target)}"
        if loses_bits:
            line, command = set_id.restorer(build, start, copied, place)
            yield line
            if after and len(copies) == 1:  # one layer less, of the 125 that an image may have
                after.insert(0, shlex.join(command))
            else:
                yield from stage.run_as_root(command)
    yield from stage.as_root("\n".join(["set -e", *after])) if after else ()


def _is_possible(step: Instruction, options: Mapping[str, str], values: Mapping[str, str]) -> bool:
    paths = [known(it, values) for it in step.words[:-1] if not it.startswith("<<")]
    if options.keys() - {"from", "chown", "chmod", "link"} or len(step.words) < 2:
        return False
    if not _OWNER.fullmatch(options.get("chown", "")):
        return False
    if step.keyword == "COPY":
        return True
    # Whether an archive's files get the owner depends on BuildKit's version.
    unpacks_as = options.get("chown") and any(map(_ARCHIVE.fullmatch, paths))
    is_plain = not ("from" in options or unpacks_as or (paths and ("chmod" in options or step.documents)))
    return is_plain and all(map(_LOCAL_PATH.fullmatch, paths))


def _source(build: Build, path: str, mode: str) -> Iterator[_Source]:
    """None if it is a pattern that matches nothing in the context."""
    if not WILDCARD.search(path):
        yield _Source(path, mode, posixpath.basename(patterns.plain(path)) or "all")
    elif found := patterns.in_context(build.context, path := patterns.plain(path)):
        yield _Source(path, mode, "" if found[1:] else posixpath.basename(found[0]))


def _is_file(build: Build, source: _Source) -> bool:
    return source.path in build.files or build.context.get(patterns.plain(source.path)) == tarfile.REGTYPE


def _with_mode(build: Build, origin: str, source: _Source) -> str:
    """A new origin, whose /copied has one file or folder: the source, with its mode."""
    path, name = (GATHERED, "") if source.name == "*" else (source.path, source.name or "all/")
    mode = source.mode.zfill(5) if source.mode.isdigit() else source.mode  # with fewer, a folder stays setgid
    chmod = f"RUN {json.dumps([*SH, 'umask 0; chmod -R -- $0 /copied', mode])}"
    return build.aside(
        build.stock, f"COPY {origin} {_words(path, f'/copied/{name}')}", *[chmod] * bool(source.mode)
    )


def _words(*paths: str) -> str:
    return json.dumps(paths, ensure_ascii=False)


def _file(build: Build, document: dockerfile.Document, values: Mapping[str, str]) -> str:
    name = f".aibox/documents/{len(build.files)}/{document.name}"
    parts = [document.body] if document.quoted else re.split(r"\\(.)", document.body, flags=re.DOTALL)
    if not document.quoted:  # every other part is an escaped character
        parts[::2] = [known(part, values) for part in parts[::2]]
    build.files[name] = "".join(parts).encode()
    return name
