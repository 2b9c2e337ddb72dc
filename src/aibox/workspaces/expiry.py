"""The host's records of copies: which are yet to be concluded, and when those with no work expire.

They are not in the store, so that a copy that is restored from an old backup does not expire at once. This
module is quick to import, for `status` and completion.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from aibox.context import Context
from aibox.core.files import write_whole
from aibox.core.names import Project, Sandbox

if TYPE_CHECKING:
    from aibox.workspaces.inside.changes import Work

KEPT_DAYS = 7


@dataclass(frozen=True)
class Expiry:
    engine: str
    path: str
    name: str
    seconds: int
    files: str  # a digest of their names

    @property
    def sandbox(self) -> Sandbox:
        return Sandbox(Project(self.path), self.name)

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.seconds, UTC)

    def covers(self, work: "Work") -> bool:
        """Whether the copy is as the user was told. Another host on its engine may have used it since."""
        return not work.holds_work and self.files == _digest(work)


def begin(context: Context, sandbox: Sandbox, work: "Work") -> None:
    seconds = int((datetime.now(UTC) + timedelta(days=KEPT_DAYS)).timestamp())
    _save(context, Expiry(engine(context), sandbox.project.path, work.name, seconds, _digest(work)))


def cancel(context: Context, sandbox: Sandbox) -> None:
    _record(context, sandbox).unlink(missing_ok=True)


def of(context: Context, sandbox: Sandbox) -> Expiry | None:
    return _load(context, _record(context, sandbox))


def due(context: Context) -> list[Expiry]:
    found = (_load(context, record) for record in sorted(_folder(context).glob("[!.]*")))
    return [one for one in found if one and one.time <= datetime.now(UTC)]


@contextmanager
def unchanged(context: Context, sandbox: Sandbox) -> Iterator[None]:
    """Wrap a start of the sandbox that must not cancel its expiry."""
    before = of(context, sandbox)
    try:
        yield
    finally:
        if before:
            _save(context, before)


def markers(context: Context) -> Path:
    """The folder with a file for each copy that is yet to be concluded."""
    return context.folders.state / "copies"


def engine(context: Context) -> str:
    """Identifies the store that a record belongs to."""
    runtime = context.runtime
    return runtime.machine.address if runtime.machine else runtime.name


def in_project(context: Context) -> list[str]:
    """The names of the project's workspaces that have a sandbox."""
    sandboxes = (found.sandbox for found in context.runtime.find())
    return [one.workspace for one in sandboxes if one.workspace and one.project == context.project]


def _load(context: Context, record: Path) -> Expiry | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        if (found := Expiry(**json.loads(record.read_bytes()))).engine == engine(context):
            return found
    return None


def _save(context: Context, expiry: Expiry) -> None:
    write_whole(_record(context, expiry.sandbox), json.dumps(asdict(expiry)).encode())


def _digest(work: "Work") -> str:
    return sha256(json.dumps(work.others).encode()).hexdigest()


def _folder(context: Context) -> Path:
    return context.folders.state / "expiring"


def _record(context: Context, sandbox: Sandbox) -> Path:
    return _folder(context) / sandbox.id
