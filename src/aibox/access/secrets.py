"""Variables that are read from the user's own tools at each run, and so are in no plan or file."""

from aibox.core.errors import AiboxError

# Each one's command, and how to get that working.
_SOURCES = {"GH_TOKEN": (("gh", "auth", "token"), "Install the GitHub CLI, and run `gh auth login`.")}


def fetch(names: tuple[str, ...]) -> dict[str, str]:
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
