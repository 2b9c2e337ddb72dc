"""The launch cache: what the last cold launch found out, so that the next launch can skip it all.

It holds for as long as nothing that the cold launch read has changed.
"""

import fcntl
import marshal
import os
import sys
import time
from binascii import crc32
from contextlib import suppress

from aibox.core import calls, debug
from aibox.core.arguments import Options
from aibox.core.calls import Call, Check
from aibox.core.errors import AiboxError
from aibox.core.variables import CA_FILES, PACKAGE_RULES
from aibox.host import search_path

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

# The variables that can change a plan, or where it is carried out.
_STEERING = (
    *("AIBOX_", "DOCKER_", "XDG_", "GIT_CONFIG", "HOME", "TZ", "SSH_AUTH_SOCK", *CA_FILES),
    *("NPM_CONFIG_USERCONFIG", "PIP_CONFIG_FILE", "UV_CONFIG_FILE", "KUBECONFIG", *PACKAGE_RULES),
)

EARLY_JOB = "early-job"  # the name of a record whose `start` is a call that takes a job's module first

_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION

Stamp = tuple[int, ...] | None


class LaunchCache:
    """All that it takes to run a program in a sandbox that is ready.

    A companion is what runs on the host for as long as a run does: a call that takes the Run first, and
    returns a context manager. One that raises Gone as it is entered sends a warm launch down the cold path.
    """

    def __init__(
        self,
        project: str,
        entrance: tuple[str, ...],
        env: dict[str, str],
        prefixes: tuple[str, ...],
        fetched: tuple[str, ...],
        agents: dict[str, bool],
        lock: str,
        search_path: list[str],
        checks: tuple[Check, ...],
        companions: list[Call],
        handlers: dict[str, tuple[Call, int]],
    ) -> None:
        self.project = project
        self.entrance = entrance
        self.env = env
        self.prefixes = prefixes  # of the host's variables that reach the program
        self.fetched = fetched  # the variables to read afresh at each run
        self.agents = agents  # whether each is known to be installed
        self.lock = lock  # the sandbox's `using` lock
        self.search_path = search_path  # for the host's programs
        self.checks = checks
        self.companions = companions
        self.handlers = handlers  # of the channel


def folder() -> str:
    """Below platformdirs' cache folder, whose import alone would cost more than the warm path may."""
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    cache = os.environ.get("XDG_CACHE_HOME", "").strip() or os.path.expanduser(usual)
    return os.path.join(cache, "aibox", os.environ.get("AIBOX_NAMESPACE") or "aibox", "launches")


def file_for(project: str, workspace: str | None) -> str:
    """One for each sandbox, so that whoever changes a sandbox can withdraw its cache."""
    return os.path.join(folder(), f"{crc32(os.fsencode(f'{project}/{workspace}')):08x}")


def stamp(path: str) -> Stamp:
    """Changes with the contents of a file, or the entries of a folder."""
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_ctime_ns, info.st_ino, info.st_size


def lasting_stamp(path: str) -> Stamp:
    """A stamp to keep. One that a second change within the same tick of the clock would share never holds."""
    if (found := stamp(path)) is None:
        return None
    tick_ns = 20_000_000 if found[0] % 10**9 else 2 * 10**9  # some file systems count whole seconds
    return found if time.time_ns() - found[0] > tick_ns else ()


def identity(path: str) -> Stamp:
    """Changes only when something else takes its place."""
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_dev, info.st_ino


def _incarnation(path: str) -> tuple[Stamp, bytes]:
    """On Linux, a folder that is deleted and made again often gets the same inode, of a new generation."""
    generation = b""
    if sys.platform == "linux":
        with suppress(OSError):  # no folder, or a file system that does not count them
            handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                generation = fcntl.ioctl(handle, _GET_GENERATION, bytes(8))
            finally:
                os.close(handle)
    return identity(path), generation


def load(project: str, options: Options) -> LaunchCache | None:
    try:
        return LaunchCache(**_read(file_for(project, options.workspace), _key(project, options)))
    except TypeError:
        return None


def save(cache: LaunchCache, options: Options, inputs: list[str], mounted: list[str], began: int) -> None:
    """`began` is when the launch began to read `inputs`, in nanoseconds."""
    file, key = file_for(cache.project, options.workspace), _key(cache.project, options)
    _write(file, key, vars(cache), inputs, mounted, began)


def passes(checks: tuple[Check, ...], options: Options) -> bool:
    try:
        return all(calls.make(call, options) == expected for call, expected in checks)
    except (AiboxError, OSError):
        return False  # the cold launch meets it too, and reports it


def is_before(_: Options, deadline: float) -> bool:
    """A check for a cache that holds only until a Unix time."""
    return time.time() < deadline


def project_of(start: str, options: Options) -> str:
    """The folder itself, unless a cold launch from there went into the sandbox of its whole repository."""
    referral = _read(_referral(start, options), _key(start, options))
    return str(referral["project"]) if referral and passes(referral["checks"], options) else start


def save_referral(
    start: str, project: str, options: Options, inputs: list[str], checks: tuple[Check, ...], began: int
) -> None:
    """Apart from the project's cache, which all its subfolders share."""
    fields, in_place = {"project": project, "checks": checks}, [start, f"{project}/.git"]
    _write(_referral(start, options), _key(start, options), fields, inputs, in_place, began)


def recall(name: str, key: object) -> "dict[str, Any]":
    """What `remember` stored under this key, or nothing if one of its inputs has changed."""
    return _read(os.path.join(folder(), name), key)


def remember(name: str, key: object, fields: "dict[str, Any]", inputs: list[str], began: int) -> None:
    """For slow work that the cold launches of all projects share."""
    _write(os.path.join(folder(), name), key, fields, inputs, [], began)


def withdraw(project: str, workspace: str | None) -> None:
    try:
        os.unlink(file_for(project, workspace))
    except (FileNotFoundError, NotADirectoryError):
        return


def steering() -> dict[str, str]:
    names = (name for name in os.environ if name.startswith(_STEERING) and name != debug.VARIABLE)
    return {name: os.environ[name] for name in names} | {"PATH": os.pathsep.join(search_path.users())}


def steering_key() -> dict[str, str]:
    """`steering`, as it may be written to a file."""
    variables = steering()
    if setting := variables.get("AIBOX_ENV"):  # it may hold a key that only the gateway is to have
        from hashlib import sha256

        variables["AIBOX_ENV"] = sha256(os.fsencode(setting)).hexdigest()
    return variables


def _referral(start: str, options: Options) -> str:
    return f"{file_for(start, options.workspace)}.referral"


def read_file(path: str) -> "Any":
    """What `write_file` stored, or None if that is missing or damaged."""
    try:
        with open(path, "rb") as file:
            return marshal.loads(file.read())
    except (OSError, ValueError, EOFError, TypeError):
        return None


def write_file(path: str, data: "Any") -> None:
    part = f"{path}.{os.getpid()}.part"
    try:
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            marshal.dump(data, file)
        os.replace(part, path)
    except OSError:
        pass  # the next launch takes the long way


def _read(path: str, key: object) -> "dict[str, Any]":
    """Nothing, if it no longer holds."""
    match read_file(path):
        case (saved_key, stamps, identities, fields) if (
            saved_key == key
            and all(stamp(path) == known for path, known in stamps.items())
            and all(_incarnation(path) == known for path, known in identities.items())
        ):
            return dict(fields)
    return {}


def _write(
    path: str, key: object, fields: object, inputs: list[str], in_place: list[str], began: int
) -> None:
    stamps = {path: stamp(path) for path in [*inputs, __file__]}
    if not any(known and known[0] >= began for known in stamps.values()):
        write_file(path, (key, stamps, {path: _incarnation(path) for path in in_place}, fields))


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
    return __file__, project, os.getuid(), os.getgid(), steering_key(), shaping
