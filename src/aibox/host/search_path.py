"""The PATH of aibox's own commands, such as `git` and `docker`: the user's, less what a sandbox can write.

An activated `.venv` puts a folder of the project first on PATH. On the warm path, so it imports little.
"""

import os

# The narrowed PATH and the user's, for an aibox that this one starts.
_BOTH = "_AIBOX_PATHS"


def users() -> list[str]:
    """What the user's shell has."""
    narrowed, _, whole = os.environ.get(_BOTH, "").partition("\n")
    return whole.split(os.pathsep) if narrowed == os.environ.get("PATH") else _current()


def narrow(folders: list[str]) -> None:
    """From now on, this process and its children look in these alone."""
    if folders != _current():
        path = os.pathsep.join(folders) or os.defpath
        os.environ[_BOTH] = f"{path}\n{os.pathsep.join(users())}"
        os.environ["PATH"] = path


def _current() -> list[str]:
    """As `os.get_exec_path`, which imports `warnings`."""
    return os.environ.get("PATH", os.defpath).split(os.pathsep)
