"""Keep what setuid and setgid bits mean, which the classic builder undoes when it sets an owner.

It gives each folder that it makes the group root, and its `--chown` clears the bits of a program.
"""

import posixpath
import shlex
from collections.abc import Iterable

from aibox.runtimes.docker.classic import tools
from aibox.runtimes.docker.classic.stage import Build, Written

_NOTE = "/.aibox-inherits"
# Only builtins run where no folder is setgid.
_IF_IT_INHERITS = """up=$it; until [ -e "$up/" ]; do up=${up%/*}; done
[ "$up" = "$it" ] || [ ! -g "$up/" ] ||"""
_PATH = "PATH=$PATH:/usr/bin:/bin"
_MAKE = f'{_IF_IT_INHERITS} {_PATH} mkdir -p "$it" || :'
_MAKE_ABOVE = f'{_IF_IT_INHERITS} {{ {_PATH}; mkdir -p "${{it%/*}}" && : >{_NOTE}; }} || :'
_REGROUP = f"""[ ! -e {_NOTE} ] || {{ {_PATH}; rm {_NOTE}
[ ! -d "$it" ] || chgrp "$(stat -c %g "$it/..")" "$it"; }}"""

_LIST = f"{tools.FOLDER}/set-id"
# Lists each such file as its mode and its name in the target, unless a later source replaces it.
_FIND = f"""shopt -s dotglob nullglob; IFS=; set -- $@; while [ $# != 0 ]; do source=$1; shift
tool find -H "$source" -type f -perm /6000 -printf '%m %P\\0' 2>/dev/null | while read -rd '' it; do
mode=${{it%% *}} path=${{it#* }}; name=${{path:-${{source##*/}}}}
for later; do [[ -e $later/$name || ! -d $later && ${{later##*/}} == "$name" ]] && continue 2; done
printf '%s\\0' $mode "$name"; done; done >{_LIST}"""
_RESTORE = f"""while IFS= read -rd '' mode && IFS= read -rd '' name; do
it=$1; [ ! -d "$it" ] || it+=/$name; tool chmod $mode "$it"; done <{_LIST}; tool rm -r {tools.FOLDER}"""


def folder_with_group(stage: Written, folder: str) -> list[str]:
    """A script that makes it ahead of the builder, if it is to inherit a group."""
    return [f"it={shlex.quote(folder)}", _MAKE] if _may_inherit(stage, folder) else []


def maybe_folder_with_group(stage: Written, place: str) -> tuple[list[str], list[str]]:
    """Scripts for before and after a COPY that may make a file there, or a folder."""
    it = f"it={shlex.quote(place)}"
    return ([it, _MAKE_ABOVE], [it, _REGROUP]) if _may_inherit(stage, place) else ([], [])


def _may_inherit(stage: Written, place: str) -> bool:
    """Each script is one more step, so there is none for the top folder or for aibox's own."""
    is_plain = posixpath.dirname(place) == "/" or place.startswith("/.aibox/")
    return stage.has_shell and not (is_plain or stage.surely_has(place))


def restorer(build: Build, origin: str, sources: Iterable[str], place: str) -> tuple[str, list[str]]:
    """A line that brings a command, and that command, which gives the copies of the sources their bits."""
    listed = tools.run_in(build, origin, _FIND, "-", *(posixpath.join("/", it) for it in sources))
    return tools.copied(listed), tools.bash(_RESTORE, "-", place)
