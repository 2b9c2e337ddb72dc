"""Pick the runtime. Each has a store of its own, so `auto` keeps to its first choice."""

import os
import os.path
import subprocess
import sys
from contextlib import suppress
from functools import partial

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.files import write_whole
from aibox.core.plan import Plan
from aibox.core.ui import Ui
from aibox.runtimes.docker import endpoint
from aibox.runtimes.docker.failures import no_client
from aibox.runtimes.protocol import Runtime

IDENTIFY_TIMEOUT_S = 6


def choose(folders: Folders, settings: Settings, context: str | None, ui: Ui) -> Runtime:
    name: str = settings.runtime
    if name in ("auto", "bwrap"):
        # Decided even under `--runtime bwrap`: otherwise the store that this run makes would decide it.
        usual = automatic(folders)
        name = name if name != "auto" else "docker" if context else usual
    if name == "bwrap" and context:
        raise Unsupported("the bwrap runtime has no `--context`", "Leave it out, or use `--runtime docker`.")
    return _make(name, folders, settings, context, ui)


def automatic(folders: Folders) -> str:
    """Docker if the machine had an engine before bwrap had a store. Only making that store fixes bwrap."""
    record = folders.data / "uses-docker"
    if record.exists():
        return "docker"
    if sys.platform == "linux" and (_has_bwrap_store(folders) or not has_engine()):
        return "bwrap"
    with suppress(OSError):  # a read-only home has no bwrap store to fall back on either
        write_whole(record, b"")
    return "docker"


def others(chosen: Runtime, folders: Folders, settings: Settings, ui: Ui) -> list[Runtime]:
    """The other runtimes that have a store on this machine. An engine that is down runs nothing."""
    if chosen.name == "docker":
        return [_make("bwrap", folders, settings, None, ui)] if _has_bwrap_store(folders) else []
    with suppress(AiboxError):
        if os.path.exists(endpoint.resolve(None).socket):
            docker = _make("docker", folders, settings, None, ui)
            return [docker] if docker.store.exists() else []
    return []


def has_engine() -> bool:
    try:
        return endpoint.resolve(None).is_installed()
    except AiboxError:
        return True  # the user has named one, and should hear what is wrong with it


def _has_bwrap_store(folders: Folders) -> bool:
    return (folders.data / "store").is_dir()


def _make(name: str, folders: Folders, settings: Settings, context: str | None, ui: Ui) -> Runtime:
    if name == "bwrap":
        from aibox.runtimes.bwrap.runtime import BwrapRuntime

        return BwrapRuntime(folders, settings, ui)
    if name == "kubernetes":
        from aibox.runtimes.kubernetes.runtime import KubernetesRuntime

        return KubernetesRuntime(folders, settings, context, ui, partial(_publish, folders, settings, ui))
    from aibox.runtimes.docker.runtime import DockerRuntime

    return DockerRuntime(folders, settings, context, ui)


def _publish(folders: Folders, settings: Settings, ui: Ui, plan: Plan) -> str:
    from aibox.runtimes.docker.publish import publish

    return publish(folders, settings, ui, plan)


def contexts(settings: Settings) -> list[str]:
    """One for each address, the current one first."""
    if settings.runtime == "kubernetes":
        raise Unsupported(
            "the kubernetes runtime has no `--all-contexts`", "Name one cluster with --context."
        )
    names = endpoint.contexts()
    with suppress(AiboxError):  # the current one may have been deleted
        names.insert(0, endpoint.resolve(None).context or "default")
    by_address: dict[str, str] = {}
    for name in names:
        with suppress(AiboxError):  # one with no Docker endpoint
            at = endpoint.resolve(name)
            # `default` is always listed, even on a machine that has never had an engine there.
            if at.host != endpoint.DEFAULT_HOST or os.path.exists(at.socket) or set(names) == {"default"}:
                by_address.setdefault(at.machine.address, name)
    return list(by_address.values())


def identify(context: str) -> str:
    """The id of a context's engine. A child process asks, so that it can be killed after a timeout."""
    argv = [*endpoint.resolve(context).client, "info", "--format={{.ID}}"]
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=IDENTIFY_TIMEOUT_S,
        )
    except FileNotFoundError as error:
        raise no_client() from error
    except subprocess.TimeoutExpired as error:
        raise AiboxError(f"no answer within {IDENTIFY_TIMEOUT_S} s") from error
    if not (engine := done.stdout.strip()):
        raise AiboxError(" ".join(done.stderr.split()) or "no answer")
    return engine
