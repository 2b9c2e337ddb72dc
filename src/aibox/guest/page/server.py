"""A web server from the standard library, for where there is no other."""

import socketserver
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer


class _Handler(WSGIRequestHandler):
    timeout = 30
    wbufsize = -1

    def log_message(self, format: str, *args: object) -> None:
        """Each address holds the secret, so none is logged."""


class Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64  # a browser asks for all the page's files at once

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own looks up this machine's name, which stalls where DNS is cut off.
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()
        self.setup_environ()
