"""Secrets that a launch depends on, and that are in no plan or file. On the warm path."""

import os
from binascii import crc32

from aibox.core import variables
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError

Patterns = dict[str, str]  # of variables' names, by kind. The kind "secret" is looked for in other values too
_SHORTEST = 8  # of a secret that is looked for

# Each one's command, and how to get that working.
_SOURCES = {"GH_TOKEN": (("gh", "auth", "token"), "Install the GitHub CLI, and run `gh auth login`.")}


def digest(
    options: Options, key_file: str, prefixes: tuple[str, ...], patterns: Patterns, known: dict[str, str]
) -> bytes:
    """A check of the launch cache: of the variables whose names match, and of those that hold a secret.

    `known` is what `kinds` gave the cold launch. To compile the patterns takes a third of a warm one.
    """
    host = dict(os.environ)
    given = variables.for_run({}, prefixes, host, options)
    items = [*sorted(host.items()), *sorted(given.items())]
    new = [name for name, _ in items if name not in known]
    kind = known | kinds(new, patterns) if new else known
    values = [value.strip() for name, value in items if kind[name] == "secret" and len(value) >= _SHORTEST]
    facts = [item for item in items if kind[item[0]]]
    facts += [item for item in sorted(given.items()) if any(value in item[1] for value in values)]
    return keyed(key_file, facts) if facts else b""


def kinds(names: list[str], patterns: Patterns) -> dict[str, str]:
    """For each name, the first kind whose pattern it matches, or nothing."""
    import re

    return {
        name: next((kind for kind, it in patterns.items() if re.fullmatch(it, name, re.IGNORECASE)), "")
        for name in names
    }


def fetched_digest(options: Options, key_file: str, names: tuple[str, ...]) -> bytes:
    """A check of the launch cache: the gateway has what a run would be given now."""
    return keyed(key_file, unless_given(fetch(names), options))


def unless_given(fetched: dict[str, str], options: Options) -> dict[str, str]:
    """`-e` wins, as for a narrower token."""
    given = variables.from_options(options, dict(os.environ))
    return {name: given.get(name) or value for name, value in fetched.items()}


def keyed(key_file: str, facts: object) -> bytes:
    """It only has to show a change, and 32 salted bits give no secret away. `hashlib` takes 3 ms to load."""
    with open(key_file, "rb") as key:
        return crc32(key.read() + ascii(facts).encode()).to_bytes(4)


def fetch(names: tuple[str, ...]) -> dict[str, str]:
    """Read these variables from the user's own tools."""
    return {name: _read(name) for name in names}


def _read(name: str) -> str:
    import subprocess  # slow, and most runs have nothing to fetch

    argv, fix = _SOURCES[name]
    failure, hint = f"share: `{' '.join(argv)}` gave no {name}", f"Nothing was run. {fix}"
    try:
        done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except FileNotFoundError as error:
        raise AiboxError(f"{failure}, since {argv[0]} is not installed", hint) from error
    except subprocess.TimeoutExpired as error:
        raise AiboxError(f"{failure} in a minute", "Nothing was run. Is your keyring locked?") from error
    value = done.stdout.decode(errors="replace").strip()
    if done.returncode or not value or not value.isprintable():
        raise AiboxError(failure, hint, log=done.stderr.decode(errors="replace"))
    return value
