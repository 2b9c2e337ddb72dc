"""Turn each `ADD https://...` into a RUN step and a COPY, so that the download has the build's network.

The engine would fetch it from this machine's own. Both builders are kept from that, whatever is missed here.
"""

import json
import posixpath
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from urllib.parse import unquote

from aibox.core import dockerfile
from aibox.core.dockerfile import Instruction
from aibox.core.errors import AiboxError
from aibox.core.text import one_line
from aibox.runtimes.docker.engine import Json

_WEB = re.compile(r"https?://[^/?#\s]+(?P<path>[^?#]*).*")
_CHECKSUM = re.compile(r"(sha(256|384|512):[0-9a-f]+)?")
_OF_COPY = ("chown", "chmod", "link")
# The mode and the time are those that BuildKit gives.
_FETCH = """set -e; mkdir /download; file=/download/$2
at=$(curl -fsSLg --compressed --proto =http,https -w '%header{last-modified}' -o "$file" "$1"); touch "$file"
[ -z "$3" ] || { sum=${3%:*}:$(${3%:*}sum <"$file" | cut -d' ' -f1)
[ "$sum" = "$3" ] || { echo "its checksum is $sum, not $3" >&2; exit 1; }; }
chmod 600 "$file"; touch -d "${at:-@0}" "$file" || touch -d @0 "$file"
"""


def as_steps(text: str, arguments: Mapping[str, str], config_of: Callable[[str], Json], stock: str) -> str:
    """`stock` is an image that has `curl`."""
    steps = list(dockerfile.instructions(text))
    if not any(step.keyword == "ADD" and re.search("[:$]", step.text) for step in steps):
        return text
    starts = [at for at, step in enumerate(steps) if step.keyword == "FROM" and step.words]
    fetches: list[str] = []
    copies = {}
    for stage in dockerfile.resolved(text, arguments, config_of):
        for at, (step, values) in enumerate(stage.steps, starts[stage.number] + 1):
            urls = (dockerfile.URL.match(dockerfile.expand(it, values)) for it in step.words[:-1])
            if step.keyword == "ADD" and any(urls):
                copies[at] = "\n".join(_line(step, it, values, fetches) for it in step.words[:-1])
    lines = [copies.get(at) or str(_renumbered(step, len(fetches))) for at, step in enumerate(steps)]
    for number, fetch in reversed([*enumerate(fetches)]):
        lines.insert(starts[0], f"FROM {stock} AS aibox-download-{number}\n{fetch}")
    return "\n".join(lines)


def _line(step: Instruction, source: str, values: Mapping[str, str], fetches: list[str]) -> str:
    """What adds one of its sources. A download's step is appended to `fetches`."""
    flags, options = [it for it in step.flags if it[2:].partition("=")[0] in _OF_COPY], step.options
    if not dockerfile.URL.match(dockerfile.expand(source, values)):
        return " ".join(["ADD", *flags, json.dumps([source, step.words[-1]])])
    url = _WEB.fullmatch(dockerfile.filled(source, values) or "")
    checksum = dockerfile.expand(options.pop("checksum", ""), values)
    others = options.keys() - {*_OF_COPY} - ({"unpack"} if options.get("unpack") == "false" else set())
    if not _CHECKSUM.fullmatch(checksum):
        raise AiboxError(f"{one_line(checksum)} is not a checksum", "Write it as --checksum=sha256:DIGITS.")
    if not url or url["path"].endswith(".git") or others or step.documents:
        raise AiboxError(
            f"cannot build `{one_line(step.line)}`",
            "Your sandbox is unchanged. ADD can download a plain file here, and no more. "
            "To clone or unpack, use a RUN step.",
        )
    name = posixpath.basename(unquote(url["path"]).rstrip("/"))
    name = "__unnamed__" if name in ("", ".", "..") else name
    # With no checksum, each build fetches it again. The steps after it stay cached if it is the same.
    words = [
        "/bin/sh",
        "-c",
        _FETCH,
        "download" if checksum else secrets.token_hex(8),
        url[0],
        name,
        checksum,
    ]
    fetches.append(f"RUN {json.dumps(words)}")
    file = "/download/" + ("*" if re.search(r"[][*?$\\\"']", name) else name)
    origin = f"--from=aibox-download-{len(fetches) - 1}"
    return " ".join(["COPY", origin, *flags, json.dumps([file, step.words[-1]])])


def _renumbered(step: Instruction, added: int) -> Instruction:
    """For stages that are named by their numbers."""
    flags = [
        re.sub(r"(?<=\bfrom=)\"?(\d+)\"?(?=,|$)", lambda it: str(int(it[1]) + added), flag)
        for flag in step.flags
    ]
    return replace(step, flags=flags)
