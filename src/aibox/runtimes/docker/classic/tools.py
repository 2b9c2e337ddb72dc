"""Run a script in a stage that may have no shell, with Bash and some tools of the stock image."""

import json

from aibox.runtimes.docker.classic.stage import SH, Build

FOLDER = "/.aibox-tools"
_LOADER = [f"{FOLDER}/loader", "--library-path", FOLDER]
_PACK = f"""set -e; mkdir {FOLDER}; set -- /bin/bash /bin/chmod /bin/cp /usr/bin/find /bin/mkdir /bin/rm
cp -L "$@" $(ldd "$@" | grep -o '/[^ ]* ' | sort -u) {FOLDER}; mv {FOLDER}/ld-linux* {FOLDER}/loader"""
_PRELUDE = f'set -e; LC_ALL=C; tool() {{ {" ".join(_LOADER)} {FOLDER}/"$@"; }}'


def bash(script: str, *words: str) -> list[str]:
    """The script calls each tool as `tool NAME`."""
    return [*_LOADER, f"{FOLDER}/bash", "-pc", f"{_PRELUDE}\n{script}", *words]


def copied(origin: str) -> str:
    return f"COPY {origin} {FOLDER} {FOLDER}"


def run_in(build: Build, origin: str, script: str, *words: str) -> str:
    """A new origin: that one, after the script."""
    packed = build.aside(build.stock, f"RUN {json.dumps([*SH, _PACK])}")
    run = f"RUN {json.dumps(bash(script, *words))}"
    return build.aside(origin.removeprefix("--from="), copied(packed), "USER 0", run)
