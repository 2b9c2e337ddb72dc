"""Read a container's files through the engine, which needs no program to run in it."""

import os.path
import tarfile
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile

from aibox.core import inside, tree
from aibox.core.errors import AiboxError
from aibox.runtimes import entry, shipped
from aibox.runtimes.docker.container import COMPARE, Container, spelled
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.entry import Entrance
from aibox.runtimes.inside import salvage, transfer

_DELETED = 2
_PACKAGE_LISTS = f"{salvage.DPKG}/info"


def added_files(engine: Engine, container: Container, entrance: Entrance) -> list[str]:
    """What was put or changed outside its mounts, but for the programs and data of apt's packages."""
    if _is_unchanged(engine, container, entrance):
        return []
    try:
        changes = {change["Path"]: change["Kind"] for change in engine.api.diff(container.id) or []}
    except EngineError as error:
        if error.too_deep:
            return ["/"]  # anything may be new
        raise
    skipped = not_the_users(engine, container, changes)
    if _PACKAGE_LISTS in changes:
        lists = (one for one in read(engine, container, _PACKAGE_LISTS) if one.path.endswith(".list"))
        packaged = (path for one in lists for path in os.fsdecode(b"".join(one.body)).splitlines())
        skipped |= {salvage.real(path) for path in packaged if not path.startswith("/etc/")}
    return sorted(
        path
        for path, kind in changes.items()
        if kind != _DELETED and path not in skipped and salvage.worth_a_look(path)
    )


def not_the_users(engine: Engine, container: Container, changed: Collection[str]) -> set[str]:
    """Among the paths that Docker lists as changed: folders, mount points, and the entrypoint's links."""
    skipped = {os.path.dirname(path) for path in changed} | {spelled(one.target) for one in container.mounts}
    for path in {f"/{place}" for place in shipped.files()}.intersection(changed):
        with suppress(EngineError):
            chunks, about = engine.api.get_archive(container.id, path)
            deque(chunks, maxlen=0)  # frees the connection
            if about and about["linkTarget"].startswith(f"{inside.TOOLBOX}/"):
                skipped.add(path)
    return skipped


def read(engine: Engine, container: Container, path: str) -> Iterator[tree.Entry]:
    """As `transfer.read`. The container must be stopped: the engine's archive ends early if files change."""
    with TemporaryFile() as archive:
        try:
            chunks, about = engine.api.get_archive(container.id, os.fsencode(path.rstrip("/") or "/"))
            if about and (linked := about["linkTarget"]):
                chunks, _ = engine.api.get_archive(container.id, linked)
            archive.writelines(chunks)
        except EngineError as error:
            why = "No such file or directory" if error.status == 404 else error.reason
            raise AiboxError(f"cannot read {path}: {why}", transfer.NOTHING_COPIED) from error
        archive.seek(0)
        try:
            with tarfile.open(fileobj=archive, mode="r:") as tar:
                top = None
                for member in tar:
                    top = member.name if top is None else top
                    yield _entry(tar, member, member.name.removeprefix(top).lstrip("/"))
                # An archive that was cut between two members reads as a whole one, but for its end mark.
                if archive.seek(0, os.SEEK_END) < tar.offset + 2 * tarfile.BLOCKSIZE:
                    raise tarfile.ReadError("it ends early")
        except tarfile.TarError as error:
            hint = f"{transfer.NOTHING_COPIED} Try again."
            raise AiboxError(f"the engine sent a damaged archive of {path}: {error}", hint) from error


def _is_unchanged(engine: Engine, container: Container, entrance: Entrance) -> bool:
    """Ask the container, which knows far sooner than the engine. False if it cannot say."""
    if container.running:
        with suppress(AiboxError):
            return entry.call(entrance, [f"{inside.BIN}/aibox-unchanged"])[0] == 0
        return False
    return stopped_unchanged(engine, container)


def stopped_unchanged(engine: Engine, container: Container) -> bool:
    """Whether its entrypoint, as it ended, found nothing new outside the mounts."""
    found = engine.get(f"/containers/{container.id}/json")
    return bool(found and COMPARE in found["Args"] and found["State"]["ExitCode"] == 0)


def _entry(tar: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> tree.Entry:
    mode = member.mode & 0o777
    if member.isdir():
        return tree.Entry(path, tree.FOLDER, mode)
    if member.issym():
        target = os.fsencode(member.linkname)
        return tree.Entry(path, tree.LINK, mode, 0, len(target), (target,))
    if not (file := tar.extractfile(member)):
        return tree.Entry(path, transfer.SPECIAL, 0)
    size = file.seek(0, os.SEEK_END)  # a hard link has none of its own
    file.seek(0)
    return tree.Entry(path, tree.FILE, mode, 0, size, iter(partial(file.read, tree.CHUNK), b""))
