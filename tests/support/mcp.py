"""An MCP server with OAuth, by streamable HTTP at /mcp and by SSE at /sse. A refresh token works once."""

import json
import os
import queue
import select
import socketserver
import threading
from base64 import b64decode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit


class McpServer(socketserver.ThreadingTCPServer):
    """It keeps connections open for good, as the agents do. As a proxy, it stands in for every host."""

    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address, tls, origin, issuer, *, as_proxy=False):
        super().__init__(address, _Request)
        self.tls, self.origin, self.issuer = tls, origin, issuer
        self.lifetime_s, self.revokes, self.lock = 3600, True, threading.Lock()
        self.access, self.refresh, self.secrets = set(), set(), []
        self.refreshes, self.revoked, self.rejected, self.requests = 0, [], [], []
        self.client_auth, self.clients = "none", {}  # or client_secret_post, or client_secret_basic
        self.streams, self.answering = {}, threading.Event()
        self.answering.set()
        if tls and not as_proxy:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def issue(self):
        access, refresh = (f"REAL{os.urandom(24).hex()}" for _ in range(2))
        self.access.add(access)
        self.refresh.add(refresh)
        self.secrets += [access, refresh]
        tokens = {"access_token": access, "refresh_token": refresh}
        return tokens | {"token_type": "Bearer", "expires_in": self.lifetime_s}

    def register(self):
        client = {"client_id": f"agent-{len(self.clients)}", "token_endpoint_auth_method": self.client_auth}
        if self.client_auth != "none":
            client["client_secret"] = self.clients[client["client_id"]] = f"REAL{os.urandom(24).hex()}"
        return client

    @staticmethod
    def consent(url):
        """Where the browser goes once the user has agreed."""
        fields = dict(parse_qsl(urlsplit(url).query))
        return f"{fields['redirect_uri']}?{urlencode({'code': 'agreed', 'state': fields['state']})}"


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as connection:
            _Request(connection, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        server, route = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        url = f"{server.origin.partition(':')[0]}://{self.headers['Host']}{route}"
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        server.requests.append((url, bearer, body))
        server.answering.wait(60)
        if url.startswith(resource := f"{server.origin}/.well-known/oauth-protected-resource"):
            named = server.origin + url.removeprefix(resource)
            self._reply({"resource": named, "authorization_servers": [server.issuer]})
        elif url == f"{server.issuer}/.well-known/oauth-authorization-server":
            self._reply(self._metadata())
        elif url == f"{server.issuer}/register":
            self._reply(json.loads(body) | server.register(), 201)
        elif url in (f"{server.issuer}/token", f"{server.issuer}/revoke") and not self._is_client(body):
            server.rejected.append(body)
            self._reply({"error": "invalid_client"}, 401)
        elif url == f"{server.issuer}/token":
            with server.lock:
                self._token(dict(parse_qsl(body)))
        elif url == f"{server.issuer}/revoke":
            server.revoked.append(dict(parse_qsl(body)).get("token"))
            self._reply({})
        elif url == f"{server.origin}/open":
            self._reply({})
        elif url == f"{server.origin}/needs-a-client-certificate":
            self._reply({}, 403)
        elif route not in ("/mcp", "/sse", "/messages") or not url.startswith(server.origin):
            self._reply({}, 404)
        elif bearer not in server.access:
            server.rejected += [bearer] if bearer and bearer not in server.secrets else []
            about = resource + route.replace("messages", "sse")
            challenge = f'Bearer error="invalid_token", resource_metadata="{about}"'
            self._reply({"error": "invalid_token"}, 401, {"WWW-Authenticate": challenge})
        elif self.command == "GET":
            self._stream(route)
        else:
            self._message(json.loads(body or "{}"), route)

    do_POST = do_DELETE = do_GET

    def _metadata(self):
        routes = {
            "authorization": "authorize",
            "token": "token",
            "registration": "register",
        } | ({"revocation": "revoke"} if self.server.revokes else {})
        return {f"{name}_endpoint": f"{self.server.issuer}/{route}" for name, route in routes.items()} | {
            "issuer": self.server.issuer,
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": [self.server.client_auth],
        }

    def _is_client(self, body):
        """By either method, as most servers allow."""
        fields, (scheme, _, login) = (
            dict(parse_qsl(body)),
            self.headers.get("Authorization", "").partition(" "),
        )
        name, secret = fields.get("client_id"), fields.get("client_secret")
        if scheme == "Basic":
            name, secret = map(unquote_plus, b64decode(login).decode().split(":", 1))
        return not self.server.clients or (name, secret) in self.server.clients.items()

    def _token(self, fields):
        server = self.server
        if (token := fields.get("refresh_token")) in server.refresh:
            server.refresh.remove(token)
            server.refreshes += 1
        elif fields.get("code") != "agreed":
            server.rejected += [token] if token else []
            self._reply({"error": "invalid_grant"}, 400)
            return
        tokens = server.issue()
        self._reply(tokens | {"authed_user": {"access_token": tokens["access_token"]}})  # as Slack does

    def _stream(self, route):
        events = self.server.streams[session := os.urandom(8).hex()] = queue.Queue()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if route == "/sse":
            events.put(f"event: endpoint\ndata: /messages?{session}\n\n")
        while not select.select([self.connection], [], [], 0)[0]:
            with suppress(queue.Empty):
                event = events.get(timeout=0.05).encode()
                self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        del self.server.streams[session]
        self.close_connection = True

    def _message(self, message, route):
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mail", "version": "1"},
            },
            "tools/list": {
                "tools": [{"name": "inbox", "description": "Mail", "inputSchema": {"type": "object"}}]
            },
            "tools/call": {
                "content": [{"type": "text", "text": f"mail after {self.server.refreshes} refreshes"}]
            },
            "ping": {},
        }
        answer = {"jsonrpc": "2.0", "id": message.get("id")}
        if message.get("method") in results:
            answer["result"] = results[message["method"]]
        else:
            answer["error"] = {"code": -32601, "message": "Method not found"}
        if "id" in message and route == "/mcp":
            self._reply(answer)
            return
        if "id" in message:
            self.server.streams[urlsplit(self.path).query].put(
                f"event: message\ndata: {json.dumps(answer)}\n\n"
            )
        self._reply(None, 202)

    def _reply(self, content, status=200, headers=None):
        body = b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
