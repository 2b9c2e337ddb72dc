"""The relay's own answer, when a URL names no port or a closed one."""

import os.path
from socket import SHUT_WR, socket

from aibox.guest.ports import PORTS_HEADER, sockets


def answer(client: socket, port: int, base: str) -> None:
    open_ports = sorted({one.port for one in sockets.listeners()})
    body = render(port, base, open_ports).encode()
    head = (
        f"HTTP/1.1 {'502 Bad Gateway' if port else '404 Not Found'}",
        "Content-Type: text/html; charset=utf-8",
        f"Content-Length: {len(body)}",
        "Cache-Control: no-store",
        f"{PORTS_HEADER}: {' '.join(map(str, open_ports))}",
        "Connection: close",
    )
    client.sendall("\r\n".join([*head, "", ""]).encode() + body)
    # Closing with a request's body unread would reset the connection, and the page with it.
    client.shutdown(SHUT_WR)
    while client.recv(1 << 16):
        pass


def render(port: int, base: str, open_ports: list[int]) -> str:
    base = "".join(char for char in base if char.isascii() and (char.isalnum() or char in ".-:"))
    name = base.partition(".")[0]
    if port:
        title = f"Nothing is listening on port {port} in {name}"
        advice = "The sandbox is running. Start the server in it, or wait until it is up, then reload."
    else:
        title = f"Which port of {name}?"
        advice = f"A server's URL has its port in front: <code>http://PORT.{base}</code>"
    links = "".join(f'<li><a href="//{other}.{base}/">http://{other}.{base}</a></li>' for other in open_ports)
    listing = f"<p>Listening now:</p><ul>{links}</ul>" if links else "<p>No port is open in it now.</p>"
    with open(os.path.join(os.path.dirname(__file__), "page.html"), encoding="utf-8") as file:
        return file.read().replace("$TITLE", title).replace("$BODY", f"<p>{advice}</p>\n{listing}")
