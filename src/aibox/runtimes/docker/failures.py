"""What can go wrong with an engine, as errors that say what to do."""

import shutil
import subprocess
import sys

from aibox.core.errors import AiboxError
from aibox.runtimes.docker import wire
from aibox.runtimes.docker.endpoint import Endpoint

OLDEST = 26
_INSTALL = "Install Docker Desktop, OrbStack, Colima or Docker Engine: https://docs.docker.com/get-docker/"


class EngineError(AiboxError):
    """The engine answered with an error."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"Docker refused: {reason}", "`aibox doctor` looks for the cause.")
        self.status = status
        self.reason = reason

    @property
    def too_deep(self) -> bool:
        """Docker cannot list or save a container that has a path of over 4,096 bytes."""
        return self.reason.endswith("file name too long")


def refused(status: int, reason: str) -> AiboxError:
    return too_old(f"older than {OLDEST}") if "is too new" in reason else EngineError(status, reason)


def no_client() -> AiboxError:
    return AiboxError("the `docker` command is not installed, or not on PATH", _INSTALL)


def too_old(what: str) -> AiboxError:
    return AiboxError(
        f"the Docker engine is {what}, and aibox needs {OLDEST} or later to keep projects apart",
        "Nothing was changed. Upgrade Docker, then try again.",
    )


def podman(version: str) -> AiboxError:
    otherwise = ", or no engine at all: aibox config set runtime bwrap" if sys.platform == "linux" else "."
    return AiboxError(
        f"the engine is Podman {version}, whose Docker API lacks the volume subpaths "
        "that keep projects apart",
        f"Nothing was changed. Use Docker Engine {OLDEST} or later{otherwise}",
    )


def unreachable(endpoint: Endpoint) -> AiboxError:
    if not shutil.which("docker"):
        return no_client()
    if not endpoint.is_installed():
        return AiboxError("this machine has the `docker` command, but no engine", _INSTALL)
    if not endpoint.socket:
        said = subprocess.run([*endpoint.client, "version"], stdin=subprocess.DEVNULL, capture_output=True)
        return AiboxError(
            f"cannot reach the Docker engine at {endpoint.host}",
            "Check that the machine is up, and that `docker version` works.",
            log=said.stderr.decode(errors="replace"),
        )
    try:
        wire.dial(endpoint.socket, "").close()
    except PermissionError:
        return AiboxError(
            f"you have no permission to use the Docker engine at {endpoint.socket}",
            "Run `sudo usermod -aG docker $USER`, then log out and in again.",
        )
    except OSError:
        named = f" (context {endpoint.context})" if endpoint.context not in ("", "default") else ""
        how = (
            "Docker Desktop, OrbStack or Colima"
            if sys.platform == "darwin"
            else "it (sudo systemctl start docker)"
        )
        return AiboxError(
            f"the Docker engine is not running at {endpoint.socket}{named}", f"Start {how}, then try again."
        )
    return AiboxError(
        f"the Docker engine at {endpoint.socket} stopped answering", "Restart it, then try again."
    )
