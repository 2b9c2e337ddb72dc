"""Match a COPY's patterns as BuildKit does.

The classic builder fails if they match nothing, follows no link on the way to them, and takes several matches
only into a path that ends with a slash.
"""

import posixpath
import re
import tarfile
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from aibox.runtimes.docker.classic import tools
from aibox.runtimes.docker.classic.stage import Build, NeedsBuildKit

WILDCARD = re.compile(r"[*?\[]")
GATHERED = "/.aibox-gathered"
NO_MATCH = ".aibox-no-match"

# $0 says what to do if nothing matches. Each source is a folder, and a pattern from there.
_GATHER = f"""shopt -s dotglob nullglob; IFS= found=() out={GATHERED}
while [ $# != 0 ]; do cd "$1/" 2>/dev/null && for it in $2; do
above=$it; while [[ $above == */* ]]; do above=${{above%/*}}; [ ! -h "$above" ] || continue 2; done
case $1/$it in /dev|/proc|/sys|/.dockerenv|/.aibox-*|/etc/hosts|/etc/hostname|/etc/resolv.conf) continue ;;
/etc) [ "$(echo /etc/*)" != "/etc/hostname /etc/hosts /etc/mtab /etc/resolv.conf" ] || continue ;; esac
found+=("$1/$it"); done; shift 2; done
tool mkdir $out; [[ ${{#found[@]}} == 1 && ! -d $found ]] || {{ out=$out/all; tool mkdir $out; }}
for it in "${{found[@]}}"; do [ ! -d "$it" ] || it=$it/.; tool cp -aH --remove-destination "$it" $out; done
[ "$found" ] || case $0 in mark) : >$out/{NO_MATCH} ;;
fail) echo "the COPY matches nothing. In a stage with no shell, that needs --net open" >&2; exit 1 ;; esac"""


def plain(source: str) -> str:
    """The builder compares a pattern with whole paths, so one with a `./` or a `//` would match nothing."""
    return posixpath.normpath(f"/{source}").lstrip("/")


def in_context(context: Mapping[str, bytes], pattern: str) -> list[str]:
    parts = pattern.replace("[^", "[!").split("/")
    if any(context.get("/".join(parts[:end])) == tarfile.SYMTYPE for end in range(1, len(parts))):
        raise NeedsBuildKit(f"COPY {pattern}")
    tops = {tuple(path.split("/")[: len(parts)]) for path in context}
    return sorted("/".join(it) for it in tops if len(it) == len(parts) and all(map(fnmatchcase, it, parts)))


def gathered(build: Build, origin: str, sources: Iterable[str], if_none: str) -> str:
    """A new origin, whose GATHERED has the one file that matched, or else one folder with all that did.

    If none did, "fail" fails the build, and "mark" puts NO_MATCH in that folder.
    """
    words = []
    for source in sources:
        fixed = source[: it.start()] if (it := WILDCARD.search(source)) else source
        folder = posixpath.dirname(f"/{fixed}").rstrip("/")
        words += [folder, source[len(folder) :] or "."]
    return tools.run_in(build, origin, _GATHER, if_none, *words)
