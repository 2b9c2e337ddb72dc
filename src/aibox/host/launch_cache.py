"""Tickets: what the last full launch found out, so that the next one can skip it all.

A ticket is only ever a cache. It holds for as long as nothing that the launch read has changed.
"""

import marshal
import os
import sys
from binascii import crc32

from aibox.core.arguments import Options
from aibox.core.variables import TRUSTING

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

# The variables that can change a plan, or where it is carried out.
_STEERING = ("AIBOX_", "DOCKER_", "XDG_", "GIT_CONFIG", "HOME", "PATH", "TZ", "SSH_AUTH_SOCK", *TRUSTING)

Stamp = tuple[int, ...] | None


class LaunchCache:
    def __init__(
        self,
        entrance: tuple[str, ...],
        env: dict[str, str],
        prefixes: tuple[str, ...],
        agents: dict[str, bool],
        lock: str,
        tripwire: str,
        fetched: tuple[str, ...] = (),
        notice: str = "",
    ) -> None:
        self.entrance = entrance
        self.env = env
        self.prefixes = prefixes  # of the host's variables that reach the program
        self.agents = agents  # whether each is known to be installed
        self.lock = lock  # the sandbox's `using` lock
        self.tripwire = tripwire  # the folder of its record. A workspace needs none
        self.fetched = fetched  # the variables to read afresh at each run
        self.notice = notice  # a line for the user, before each run


def folder() -> str:
    """Below platformdirs' cache folder, whose import alone would cost more than the warm path may."""
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    cache = os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser(usual)
    return os.path.join(cache, "aibox", os.environ.get("AIBOX_NAMESPACE") or "aibox", "tickets")


def file_for(project: str, workspace: str | None) -> str:
    """One for each sandbox, so that whoever changes a sandbox can withdraw its ticket."""
    return os.path.join(folder(), f"{crc32(os.fsencode(f'{project}/{workspace}')):08x}")


def stamp(path: str) -> Stamp:
    """Changes with the contents of a file, or the entries of a folder."""
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ctime_ns, info.st_ino, info.st_size


def identity(path: str) -> Stamp:
    """Changes only when something else takes its place."""
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_dev, info.st_ino


def load(project: str, options: Options) -> LaunchCache | None:
    try:
        return LaunchCache(**_read(file_for(project, options.workspace), _key(project, options)))
    except TypeError:
        return None


def save(
    ticket: LaunchCache, project: str, options: Options, inputs: list[str], mounted: list[str], began: int
) -> None:
    """`began` is when the launch began to read `inputs`, in nanoseconds."""
    _write(file_for(project, options.workspace), _key(project, options), vars(ticket), inputs, mounted, began)


def project_of(start: str, options: Options) -> str:
    """The folder itself, unless a full launch from there went into the sandbox of its whole repository."""
    return str(_read(_referral(start, options), _key(start, options)).get("project", start))


def save_referral(start: str, project: str, options: Options, inputs: list[str], began: int) -> None:
    """Apart from the project's ticket, which all its subfolders share."""
    key, in_place = _key(start, options), [start, f"{project}/.git"]
    _write(_referral(start, options), key, {"project": project}, inputs, in_place, began)


def withdraw(project: str, workspace: str | None) -> None:
    try:
        os.unlink(file_for(project, workspace))
    except (FileNotFoundError, NotADirectoryError):
        return


def steering() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_STEERING)}


def _referral(start: str, options: Options) -> str:
    return f"{file_for(start, options.workspace)}.referral"


def _read(path: str, key: object) -> "dict[str, Any]":
    """Nothing, if it no longer holds."""
    try:
        with open(path, "rb") as file:
            saved_key, stamps, identities, fields = marshal.loads(file.read())
        valid = (
            saved_key == key
            and all(stamp(path) == known for path, known in stamps.items())
            and all(identity(path) == known for path, known in identities.items())
        )
        return dict(fields) if valid else {}
    except (OSError, ValueError, EOFError, TypeError):
        return {}


def _write(
    path: str, key: object, fields: object, inputs: list[str], in_place: list[str], began: int
) -> None:
    stamps = {path: stamp(path) for path in [*inputs, __file__]}
    if any(known and known[0] >= began for known in stamps.values()):
        return
    data = key, stamps, {path: identity(path) for path in in_place}, fields
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(os.open(f"{path}.part", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            marshal.dump(data, file)  # type: ignore[arg-type]
        os.replace(f"{path}.part", path)
    except OSError:
        pass  # the next launch takes the long way


def _key(project: str, options: Options) -> tuple[object, ...]:
    """All that a launch was given, less what concerns one run alone."""
    shaping = {
        name: value
        for name, value in vars(options).items()
        if name not in ("directory", "env", "yolo", "detach")
    }
    shaping["kits"] = [
        os.path.abspath(kit) if "/" in kit or kit.startswith(".") else kit for kit in options.kits
    ]
    return __file__, project, os.getuid(), os.getgid(), steering(), shaping
