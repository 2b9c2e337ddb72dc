"""What a sandbox has outside its mounts: read through the engine, and salvaged before its container goes."""

import os.path
import re
import shlex
import tarfile
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from tempfile import TemporaryFile

from aibox.core import inside, tree
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.text import plural
from aibox.core.ui import Ui
from aibox.runtimes import entry, shipped
from aibox.runtimes.docker.any_image import System
from aibox.runtimes.docker.container import COMPARE, Container, spelled
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.helpers import Helpers
from aibox.runtimes.inside import salvage as guest
from aibox.runtimes.inside import transfer
from aibox.runtimes.protocol import Layer
from aibox.store import layout
from aibox.store.client import Reach, Store, Wiring, run_job
from aibox.store.inside import projects

_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?")
_DELETED = 2
_PACKAGE_LISTS = f"{guest.DPKG}/info"


class DockerLayer(Layer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def added_files(self, sandbox: Sandbox) -> list[str]:
        """Not the programs and data of apt's packages."""
        engine = self._engine
        if not (container := Container.of(engine, sandbox)) or _is_unchanged(engine, container):
            return []
        try:
            added, changes = _added(engine, container)
        except EngineError as error:
            if error.too_deep:
                return ["/"]  # anything may be new
            raise
        entries = _read(engine, container, _PACKAGE_LISTS) if _PACKAGE_LISTS in changes else ()
        lists = (one for one in entries if one.path.endswith(".list"))
        packaged = (path for one in lists for path in os.fsdecode(b"".join(one.body)).splitlines())
        return sorted({*added} - {guest.real(path) for path in packaged if not path.startswith("/etc/")})

    def read_stopped(self, sandbox: Sandbox, path: str) -> Iterator[tree.Entry] | None:
        container = Container.of(self._engine, sandbox)
        return _read(self._engine, container, path) if container and container.status == "exited" else None


def _added(engine: Engine, container: Container) -> tuple[list[str], Collection[str]]:
    """The files that the user may have put or changed, and all the paths that Docker lists as changed."""
    changes = {change["Path"]: change["Kind"] for change in engine.api.diff(container.id) or []}
    skipped = _not_the_users(engine, container, changes)
    present = (path for path, kind in changes.items() if kind != _DELETED and path not in skipped)
    return [*filter(guest.worth_a_look, present)], changes


def _not_the_users(engine: Engine, container: Container, changed: Collection[str]) -> set[str]:
    """Among the paths that Docker lists as changed: folders, mount points, and the entrypoint's links."""
    skipped = {os.path.dirname(path) for path in changed} | {spelled(one.target) for one in container.mounts}
    for path in {f"/{place}" for place in shipped.files()}.intersection(changed):
        with suppress(EngineError):
            chunks, about = engine.api.get_archive(container.id, path)
            deque(chunks, maxlen=0)  # frees the connection
            if about and about["linkTarget"].startswith(f"{inside.TOOLBOX}/"):
                skipped.add(path)
    return skipped


def _read(engine: Engine, container: Container, path: str) -> Iterator[tree.Entry]:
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


def _is_unchanged(engine: Engine, container: Container) -> bool:
    """Ask the container, which knows far sooner than the engine. False if it cannot say."""
    if container.running:
        with suppress(AiboxError):
            return entry.call(container.entrance(engine), [f"{inside.BIN}/aibox-unchanged"])[0] == 0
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


def salvage(container: Container, engine: Engine, helpers: Helpers, store: Store, ui: Ui) -> bool:
    """Archive a stopped container's own files in its home. Returns whether its packages were noted."""
    with _or_refuse(container, engine):
        changed, changes = _added(engine, container)
    if not changed and guest.DPKG not in changes:
        return False

    sandbox = container.sandbox
    with ui.step("Saving what was added to the sandbox's system"):
        # The work is done in a copy, which gets the home and none of the old container's other grants.
        copy = _copy(container, engine)
        try:
            # It runs programs that the sandbox may have replaced, so it gets the same kernel.
            process = helpers.start_alone(Reach(layout.home_of(sandbox)), copy, container.oci_runtime)
            saved = run_job(process, Wiring(), guest.salvage, changed)
            process.exit_code()  # waits until its container is gone, which has the image in use
        except AiboxError as error:
            tag = f"{sandbox.id}-{time.strftime('%Y%m%d-%H%M%S')}"
            engine.api.tag(copy, f"{engine.namespace}-saved", tag)
            ui.warn(
                f"could not look through the old sandbox ({error.message}), "
                f"so all of it is kept as the Docker image {engine.namespace}-saved:{tag}"
            )
            return False
        engine.api.remove_image(copy, force=True)
        names = {*saved.packages, *container.labels.get("aibox.missing", "").split()}
        packages = sorted(name for name in names if _PACKAGE.fullmatch(name))
        store.call(projects.remember_packages, sandbox.project.path, sandbox.workspace, packages)
    if saved.archive:
        ui.say(
            f"Saved {plural(saved.files, 'file')} from its system folders to the sandbox's ~/{saved.archive}"
        )
        if (system := System.of(container.labels)).installer and not system.has_apt:
            ui.say(
                f"What {system.installer} added is not installed again. To keep that, put it in the image."
            )
    return True


def _copy(container: Container, engine: Engine) -> str:
    labels = engine.labels("salvage") | dict.fromkeys(("aibox.path", "aibox.slug"), "")
    with _or_refuse(container, engine):
        return str(engine.api.commit(container.id, conf={"Labels": labels})["Id"])


@contextmanager
def _or_refuse(container: Container, engine: Engine) -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        reason = "its folders are nested too deep for Docker" if error.too_deep else error.reason
        remove = shlex.join([*engine.endpoint.client, "rm", container.sandbox.container(engine.namespace)])
        raise AiboxError(
            f"cannot save what was added to the sandbox's system: {reason}",
            f"Nothing was lost. To give that up, and keep the home and the project: {remove}",
        ) from error
