"""What is on disk about detached programs. A sandbox writes it, so every reader checks it."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

from aibox.core import inside, presence
from aibox.core.errors import AiboxError, NotHere
from aibox.core.files import create_beneath, folder_beneath, remove_tree
from aibox.core.names import hash6
from aibox.store import layout
from aibox.store.inside.job import Job

HOME = Path(inside.HOME)
FOLDER = ".aibox/programs"  # in a home
RECORD, LOCK, SOCKET = "record.json", "lock", "socket"
MAX_ENDED = 50  # programs kept in each home
KILLED = 137  # assumed if the pty host died before it saved an exit code

_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
# An id starts with its sandbox's id, so it resolves from any folder, and no other sandbox can claim it.
_ID = re.compile(r"([0-9a-f]{6}(?:-[a-z0-9-]{1,32})?)-[a-z0-9]{4}")


@dataclass(frozen=True)
class Program:
    id: str
    argv: list[str]
    tag: str
    started: float
    exit_code: int | None = None
    typed: float = 0  # when it was last sent a text or keys
    drawn: float = 0  # when the text on its screen last changed

    @property
    def running(self) -> bool:
        return self.exit_code is None


@dataclass(frozen=True)
class Snapshot:
    """A program, and the text on its screen."""

    program: Program
    screen: str


def sandbox_of(name: str) -> str | None:
    """The id of a program's sandbox, or None if this is no program's id."""
    return match[1] if (match := _ID.fullmatch(name)) else None


def unknown(name: str) -> AiboxError:
    return NotHere(f"there is no detached program {name}", "`aibox ps --all` lists them.")


def create_folder(sandbox: str, home: Path = HOME) -> Path:
    """Make the folder of a new program, and forget the oldest that have ended."""
    for old in [program for program in programs(home) if not program.running][: -MAX_ENDED + 1]:
        remove_tree(home / FOLDER / old.id)
    while True:
        letters = "".join(_LETTERS[byte % len(_LETTERS)] for byte in os.urandom(4))
        folder = home / FOLDER / f"{sandbox}-{letters}"
        try:
            folder.mkdir(mode=0o700, parents=True)
        except FileExistsError:
            continue
        return folder


def write(snapshot: Snapshot, root: Path = HOME, folder: str = FOLDER) -> None:
    with create_beneath(root, f"{folder}/{snapshot.program.id}/{RECORD}", 0o600) as file:
        file.write(json.dumps(asdict(snapshot.program) | {"screen": snapshot.screen}).encode())


def read(name: str, root: Path = HOME, folder: str = FOLDER) -> Snapshot | None:
    """A running program's screen is up to a few seconds old. Its pty host has the current one."""
    if not sandbox_of(name):
        return None
    # In this order, since the pty host writes the exit code before it releases the lock.
    alive = presence.is_held(root, f"{folder}/{name}/{LOCK}")
    record = presence.read_record(root, f"{folder}/{name}/{RECORD}")
    argv, code = record.get("argv"), record.get("exit_code")
    if not isinstance(argv, list):
        return None
    if type(code) is not int or not 0 <= code <= 255:
        code = None if alive else KILLED
    words, tag = [presence.text(word) for word in argv], presence.text(record.get("tag"))
    started, typed, drawn = (presence.number(record.get(key)) for key in ("started", "typed", "drawn"))
    program = Program(name, words, tag, started, code, typed, drawn)
    return Snapshot(program, presence.text(record.get("screen")))


def snapshots(root: Path = HOME, folder: str = FOLDER) -> list[Snapshot]:
    """Oldest first."""
    try:
        with folder_beneath(root, PurePosixPath(folder)) as opened:
            names = os.listdir(opened)
    except OSError:
        return []
    found = filter(None, (read(name, root, folder) for name in names))
    return sorted(found, key=lambda snapshot: snapshot.program.started)


def programs(root: Path = HOME, folder: str = FOLDER) -> list[Program]:
    return [snapshot.program for snapshot in snapshots(root, folder)]


@dataclass(frozen=True)
class SandboxProgram:
    path: str
    workspace: str | None
    program: Program


def everywhere(job: Job) -> list[SandboxProgram]:
    """The programs of all sandboxes in the store, oldest first."""
    found = [
        SandboxProgram(path, _workspace(program.id), program)
        for path, folder in _folders(job.root)
        for program in programs(job.root, folder)
        if _belongs(program.id, path, folder)
    ]
    return sorted(found, key=lambda each: each.program.started)


def last_snapshot(job: Job, name: str) -> Snapshot:
    for path, folder in _folders(job.root):
        if _belongs(name, path, folder) and (snapshot := read(name, job.root, folder)):
            return snapshot
    raise unknown(name)


def rescue(root: Path, path: str, workspace: str) -> None:
    """Keep the last screens of a workspace that is about to be dropped."""
    folder = _in_home(path, workspace)
    for snapshot in snapshots(root, folder):
        if _belongs(snapshot.program.id, path, folder):
            write(snapshot, root, _rescued(path))
    for old in programs(root, _rescued(path))[:-MAX_ENDED]:
        remove_tree(root / _rescued(path) / old.id)


def _folders(root: Path) -> list[tuple[str, str]]:
    """Each folder of records, as (project path, folder)."""
    from aibox.store.inside import projects  # not for `peek` and `send`

    paths = filter(None, map(projects.path_of, sorted((root / layout.PROJECTS).glob("*"))))
    homes = [(path, _in_home(path, workspace)) for path, workspace in projects.sandboxes(root)]
    return homes + [(path, _rescued(path)) for path in paths]


def _belongs(name: str, path: str, folder: str) -> bool:
    """A sandbox can write any id into its home, and only its own count."""
    return name.startswith(hash6(path)) and folder in (_in_home(path, _workspace(name)), _rescued(path))


def _workspace(name: str) -> str | None:
    return (sandbox_of(name) or "").partition("-")[2] or None


def _in_home(path: str, workspace: str | None) -> str:
    return f"{layout.home(path, workspace)}/{FOLDER}"


def _rescued(path: str) -> str:
    return f"{layout.state(path)}/programs"
