"""The Docker SDK, on aibox's own connection. It is slow to import, so `Engine.api` does that on first use."""

import socket
from typing import Any

import docker
import requests
import urllib3

from aibox.runtimes.docker import failures, wire
from aibox.runtimes.docker.endpoint import Endpoint

REQUEST_TIMEOUT_S = 600


def connect(endpoint: Endpoint) -> docker.APIClient:
    api = docker.APIClient(base_url="unix:///unused", version=wire.API, timeout=REQUEST_TIMEOUT_S)
    api.trust_env = False  # the host's proxy variables are not for this connection
    api.mount("http+docker://", _Transport(endpoint))
    return api


class _Transport(requests.adapters.HTTPAdapter):
    """Connects as the warm path does, which spares the SDK its own TLS and ssh set-up."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._endpoint = endpoint

        class Connection(urllib3.connection.HTTPConnection):
            def _new_conn(self) -> socket.socket:
                return wire.dial(endpoint.socket, endpoint.context)

        self._pool = urllib3.HTTPConnectionPool("docker", maxsize=16)
        self._pool.ConnectionCls = Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> requests.Response:
        try:
            with wire.logged(str(request.method), request.path_url.removeprefix(f"/v{wire.API}")) as call:
                response = super().send(request, *args, **kwargs)
                call.result = response.status_code
        except requests.RequestException as error:
            raise failures.unreachable(self._endpoint) from error
        if response.status_code < 400:
            return response
        try:
            reason = str(response.json()["message"])
        except (ValueError, KeyError):
            reason = response.text.strip()
        raise failures.refused(response.status_code, reason)
