"""RUN, with the mounts and here-documents that the classic builder lacks.

For one step, a bind mount is a copy, and a cache or a tmpfs a folder that is moved there.
"""

import json
from collections.abc import Iterator, Mapping

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction, Stage
from aibox.core.files import beneath
from aibox.core.names import hash6
from aibox.runtimes.docker.classic.stage import FIND_NEW, REMOVE_NEW, SH, Build, NeedsBuildKit, Written, known

_SCRIPT = 'file=/tmp/.aibox-step; printf %s "$1" >$file && chmod +x $file && $file && rm -f $file'
_CACHES = "/.aibox-caches"
_ASIDE = f'aside={_CACHES}/aside$(printf %s "$it" | tr / :)'  # for what a mount hides
# Each mount is its target and, unless it is to be copied there, a folder with its owner and mode.
_MOUNT = f"""set -e; mkdir -p {_CACHES}; while [ $# != 0 ]; do it=$1; {FIND_NEW}
{_ASIDE}; mkdir -p "$(dirname "$it")"; [ ! -e "$it" ] || mv "$it" "$aside"
{{ printf '%s\\n' "$it" "$new" "$2"; cat {_CACHES}/mounts 2>/dev/null || :; }} >{_CACHES}/more
mv {_CACHES}/more {_CACHES}/mounts
[ -z "$2" ] || [ -e "$2" ] || {{ mkdir "$2"; chown "$3" "$2"; chmod "$4" "$2"; }}
[ -z "$2" ] || mv "$2" "$it"; shift 4; done"""
# Its arguments are the folders to keep.
_UNMOUNT = f"""set -e; cd /; while read -r it && read -r new && read -r folder; do
for kept; do [ "$kept" != "$folder" ] || [ -e "$kept" ] || [ ! -e "$it" ] || mv "$it" "$kept"; done
{_ASIDE}; rm -rf "$it"; [ ! -e "$aside" ] && [ ! -h "$aside" ] || mv "$aside" "$it"
[ "$it" = "$new" ] || {{ it=$(dirname "$it"); {REMOVE_NEW}; }}
done <{_CACHES}/mounts; rm {_CACHES}/mounts; rmdir {_CACHES} 2>/dev/null || :"""


class Runs:
    def __init__(self, build: Build, stages: list[Stage]) -> None:
        self._build, self._has_kept = build, False
        steps = (it for stage in stages for it in stage.steps if it[0].keyword == "RUN")
        self._to_come = [_folder(mount) for step in steps for mount in _mounts(*step)]

    def lines(self, stage: Written, step: Instruction, values: Mapping[str, str]) -> Iterator[str]:
        mounts = {stage.path(mount["target"], {}): mount for mount in _mounts(step, values)}
        words: list[str] = []
        copies: dict[str, str] = {}
        for target, mount in sorted(mounts.items()):
            kind = mount["type"]
            if not target.strip("/") or (kind != "bind" and "from" in mount):
                raise NeedsBuildKit(f"RUN {' '.join(step.flags)}")
            if beneath(target, copies):  # it hides what the copy has there
                yield from [*stage.as_root(_MOUNT, *words), *copies.values()]
                words, copies = [], {}
            if kind == "bind":
                origin = self._build.origin(mount["from"]) if "from" in mount else ""
                source = mount.get("source") or mount.get("src") or "."
                copies[target] = f"COPY {origin} {json.dumps([source, target])}"
                words += [target, "", "", ""]
            else:
                mode = mount.get("mode", "1777" if kind == "tmpfs" else "755")
                words += [target, _folder(mount), _owner(mount), mode]
            self._to_come.remove(_folder(mount))
        # To move a cache is to copy it, so it is kept only for a step that has it again.
        kept = [
            _folder(it) for it in mounts.values() if it["type"] == "cache" and _folder(it) in self._to_come
        ]
        self._has_kept |= bool(kept)

        yield from stage.as_root(_MOUNT, *words) if mounts else ()
        yield from [*copies.values(), f"RUN {_command(step, stage.shell)}"]
        yield from stage.as_root(_UNMOUNT, *kept) if mounts else ()

    def last_lines(self, stage: Written) -> list[str]:
        return stage.as_root(f"rm -rf {_CACHES}") if self._has_kept else []


def _mounts(step: Instruction, values: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The options of each, with a `type` and a `target`."""
    for flag in step.flags:
        if flag in ("--network=none", "--network=default"):
            continue
        mount = dockerfile.mount(known(flag, values))
        kind, target = (
            mount.get("type", "bind"),
            mount.get("target") or mount.get("dst") or mount.get("destination"),
        )
        if kind in ("secret", "ssh") and mount.get("required", "false") == "false":  # a build has none
            continue
        if not target or kind not in ("bind", "cache", "tmpfs"):
            raise NeedsBuildKit(f"RUN {flag}")
        yield mount | {"type": kind, "target": target}


def _owner(mount: Mapping[str, str]) -> str:
    return f"{mount.get('uid', 0)}:{mount.get('gid', 0)}"


def _folder(mount: Mapping[str, str]) -> str:
    """Where a cache is between steps."""
    return f"{_CACHES}/{mount['type']}-{hash6(mount.get('id', mount['target'].rstrip('/')) + _owner(mount))}"


def _command(step: Instruction, shell: list[str]) -> str:
    if not step.documents:
        return step.text
    first, *others = step.documents
    if others or len(step.text.split()) > 1:  # the shell reads them itself
        script = "".join([step.text, "\n", *(f"{it.body}{it.name}\n" for it in step.documents)])
        return json.dumps([*shell, script])
    return json.dumps(
        [*SH, _SCRIPT, "-", first.body] if first.body.startswith("#!") else [*shell, first.body]
    )
