"""The connection to a Docker engine, whose failures come out as errors that say what to do."""

import os
import shutil
import socket
import subprocess
import sys
from binascii import crc32
from functools import cached_property
from typing import Any

import docker
import requests
import urllib3

from aibox.core.errors import AiboxError
from aibox.runtimes.docker import wire
from aibox.runtimes.docker.endpoint import Endpoint

OLDEST = 26
Json = dict[str, Any]  # the engine's own documents, which stay inside this package


class EngineError(AiboxError):
    """The engine answered with an error."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"Docker refused: {reason}", "`aibox doctor` looks for the cause.")
        self.status = status
        self.reason = reason


class Engine:
    def __init__(self, endpoint: Endpoint, namespace: str) -> None:
        self.endpoint = endpoint
        self.namespace = namespace
        self.api = docker.APIClient(base_url="unix:///unused", version=wire.API, timeout=600)
        self.api.trust_env = False  # the host's proxy variables are not for this connection
        self.api.mount("http+docker://", _Transport(endpoint))

    @cached_property
    def client(self) -> list[str]:
        """The `docker` command, for builds and helpers."""
        if not shutil.which("docker"):
            raise no_client()
        return self.endpoint.client

    @cached_property
    def version(self) -> str:
        """The engine's version, which is new enough."""
        version = str(self.api.version(api_version=False)["Version"])
        if (major := version.partition(".")[0]).isdigit() and int(major) < OLDEST:
            raise _too_old(f"version {version}")
        return version

    @cached_property
    def info(self) -> Json:
        return dict(self.api.info())

    def record_name(self, sandbox_id: str) -> str:
        """For a host file about a sandbox, which may have a namesake on another engine."""
        return f"{sandbox_id}.{crc32(os.fsencode(self.endpoint.machine.address)):08x}"

    def labels(self, role: str) -> dict[str, str]:
        return {"aibox.namespace": self.namespace, "aibox.role": role}

    def filters(self, role: str) -> Json:
        return {"label": [f"{name}={value}" for name, value in self.labels(role).items()]}

    def get(self, route: str, **params: object) -> Json | None:
        """A document of the API, or None if there is no such thing."""
        try:
            url = f"{self.api.base_url}/v{wire.API}{route}"
            return dict(self.api.get(url, params={key: str(value) for key, value in params.items()}).json())
        except EngineError as error:
            if error.status != 404:
                raise
            return None

    def discard(self, container: str) -> None:
        """Remove a container, if it is still there."""
        try:
            self.api.remove_container(container, force=True, v=True)
        except EngineError as error:
            if error.status not in (404, 409):
                raise


class _Transport(requests.adapters.HTTPAdapter):
    """Connects as the warm path does, which spares the SDK its own TLS and ssh set-up."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._endpoint = endpoint

        class Connection(urllib3.connection.HTTPConnection):
            def _new_conn(self) -> socket.socket:
                return socket.socket(fileno=wire.dial(endpoint.socket, endpoint.context).detach())

        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=16)
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            response = super().send(request, *args, **kwargs)
        except requests.RequestException as error:
            raise _unreachable(self._endpoint) from error
        if response.status_code < 400:
            return response
        try:
            reason = str(response.json()["message"])
        except (ValueError, KeyError):
            reason = response.text.strip()
        if "is too new" in reason:
            raise _too_old(f"older than {OLDEST}")
        raise EngineError(response.status_code, reason)


def no_client() -> AiboxError:
    return AiboxError(
        "the `docker` command is not installed, or not on PATH",
        "Install Docker Desktop, OrbStack, Colima or Docker Engine: https://docs.docker.com/get-docker/",
    )


def _too_old(what: str) -> AiboxError:
    return AiboxError(
        f"the Docker engine is {what}, and aibox needs {OLDEST} or later to keep projects apart",
        "Nothing was changed. Upgrade Docker, then try again.",
    )


def _unreachable(endpoint: Endpoint) -> AiboxError:
    if not shutil.which("docker"):
        return no_client()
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
