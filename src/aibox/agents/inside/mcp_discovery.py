"""Find where an MCP server's tokens are refreshed and revoked, as its clients do (RFC 9728 and RFC 8414).

Each request goes through the gateway, so a result also shows that the gateway can carry that login.
"""

import json
import re
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPMessage
from socket import socket
from urllib.parse import urljoin, urlsplit

from aibox.agents.inside.settings import Json, Unreadable, parse
from aibox.core.host_rules import is_name

_TIMEOUT_S = 20
_MOST_BYTES = 1 << 18
_MOST_REDIRECTS = 3
_PING = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "ping"})
_HEADERS = {"User-Agent": "aibox", "Accept": "application/json, text/event-stream", "Connection": "close"}


class CannotCarry(Exception):
    pass


class Discovery:
    def __init__(self, connect: Callable[[], socket]) -> None:
        self._connect, self._reached = connect, set[str]()

    def of(self, server: str, issuer: str) -> Json:
        """Its `host` and `endpoints`. `issuer` is what the agent has saved. Raises CannotCarry."""
        status, headers, _ = self._request(server)
        if status != 401:
            second, headers, _ = self._request(server, _PING)
            if second != 401 and min(status, second) >= 400:  # it may want the agent's client certificate
                raise CannotCarry
        named = re.findall(
            r'resource_metadata="?([^\s",]+)', ", ".join(headers.get_all("WWW-Authenticate", []))
        )
        origin, path = _split(server)
        usual = (f"{origin}/.well-known/oauth-protected-resource{end}" for end in (path, ""))
        servers = self._first([*named, *usual], "authorization_servers").get("authorization_servers")
        first = str(servers[0]) if servers and isinstance(servers, list) else origin

        found = {first.rstrip("/"): self._metadata(first)}
        issuers = {
            name for url, it in found.items() if it for name in (url, str(it.get("issuer")).rstrip("/"))
        }
        if issuer and issuer not in issuers:
            found[issuer] = self._metadata(issuer)
        if not [*found.values()][-1]:
            raise CannotCarry
        endpoints = {
            kind: [_place(str(url)) for it in found.values() if (url := it.get(f"{kind}_endpoint"))]
            for kind in ("token", "revocation")
        }
        for host in {url.partition("/")[0] for it in endpoints.values() for url in it} - self._reached:
            self._request(f"https://{host}/robots.txt")
        return {"host": _host(server), "endpoints": endpoints}

    def _metadata(self, issuer: str) -> Json:
        origin, path = _split(issuer)
        oauth, openid = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
        return self._first(
            [origin + it for it in (oauth + path, openid + path, path + openid)], "token_endpoint"
        )

    def _first(self, urls: list[str], key: str) -> Json:
        """The first of these documents that has that key."""
        for url in dict.fromkeys(urls):
            for _ in range(_MOST_REDIRECTS + 1):
                status, headers, body = self._request(url)
                if status // 100 != 3:
                    break
                url = urljoin(url, headers.get("Location", ""))
            with suppress(Unreadable):
                if status == 200 and key in (document := parse(body)):
                    return document
            if status >= 500 or status == 429:  # the agent may yet find another answer there
                raise CannotCarry
        return {}

    def _request(self, url: str, body: str | None = None) -> tuple[int, HTTPMessage, bytes]:
        headers = _HEADERS | ({"Content-Type": "application/json"} if body else {})
        try:
            with closing(HTTPConnection("gateway")) as connection:
                connection.sock = self._connect()
                connection.sock.settimeout(_TIMEOUT_S)
                connection.request("POST" if body else "GET", f"https://{_place(url)}", body, headers)
                with connection.getresponse() as reply:
                    is_stream = "event-stream" in reply.headers.get("Content-Type", "")
                    content = b"" if is_stream else reply.read(_MOST_BYTES)
        except (OSError, ValueError, HTTPException) as error:
            raise CannotCarry from error
        if b'"message": "aibox: ' in content:  # the gateway's own refusal
            raise CannotCarry
        self._reached.add(_host(url))
        return reply.status, reply.headers, content


def _host(url: str) -> str:
    return _place(url).partition("/")[0]


def _place(url: str) -> str:
    """HOST/PATH?QUERY. A line of /etc/hosts leads only a name's port 443 to the gateway."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        is_own = f".{host}".endswith(".localhost") or "." not in host
        if parts.scheme == "https" and parts.port in (None, 443) and is_name(host) and not is_own:
            return f"{host}{parts.path or '/'}{'?' * bool(parts.query)}{parts.query}"
    raise CannotCarry


def _split(url: str) -> tuple[str, str]:
    return f"https://{_host(url)}", urlsplit(url).path.rstrip("/")
