"""Carry a request whose reply must outlive the gateway, since it has the only copy of a new token.

The courier is the gateway's parent process. It serves no sandbox, so none can crash it or fill its memory. It
saves the reply before it hands that on, and finishes its requests before it ends with the gateway.
"""

import gc
import json
import os
import signal
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

import h11

from aibox.core.files import write_whole
from aibox.network.inside import control, upstream
from aibox.network.inside.exchange import Body, Headers, Reply, Request
from aibox.network.inside.messages import Grant, Json, Refusal
from aibox.network.inside.relay import RESTART_TIMEOUT_S
from aibox.store import layout

_SOCKET = f"{layout.GATEWAY_PRIVATE}/courier"
_FINISH_TIMEOUT_S = RESTART_TIMEOUT_S - 5  # other requests wait for the next gateway meanwhile
_MOST_REPLY_BYTES = 10**6  # a sandbox chooses the server of an MCP login
_TEXT = "latin-1"  # which carries any bytes in JSON


def send(grant: Grant, request: Request, headers: Headers) -> Reply:
    """In the gateway. The body of a reply with status 200 is in `request.receipt` too."""
    job = {
        "grant": asdict(Grant(grant.policy, certificates=grant.certificates)),
        "line": (request.method, request.host, request.port, request.secure, request.target),
        "headers": headers.fields,
        "body": request.body.read().decode(_TEXT),
        "timeout": request.timeout,
        "receipt": str(request.receipt),
    }
    with socket.socket(socket.AF_UNIX) as courier, courier.makefile("rb") as lines:
        with control.shortened(request.store / _SOCKET) as address:
            courier.connect(address)
        courier.sendall(json.dumps(job).encode() + b"\n")
        if not (line := lines.readline()):
            raise upstream.failure(request.host, "ERR_READ_ERROR")
    if "why" in (answer := json.loads(line)):
        raise Refusal(**answer)
    return Reply(answer["status"], Headers(answer["headers"]), Body(answer["body"].encode(_TEXT)))


def fork_gateway(store: Path) -> None:
    """Returns in a child, which is to be the gateway. This process is its courier until it ends."""
    listener = control.listen(store / _SOCKET, 0o600)
    lifeline, held = os.pipe()
    gc.freeze()  # or each process would get a copy of the modules' memory
    if not (gateway := os.fork()):
        listener.close()
        os.close(held)
        threading.Thread(target=lambda: os.read(lifeline, 1) or os._exit(1), daemon=True).start()
        return

    def accept() -> None:
        while True:
            threading.Thread(target=_serve, args=(store, listener.accept()[0]), daemon=True).start()

    def forward(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(gateway, number)

    signal.signal(signal.SIGTERM, forward)
    threading.Thread(target=accept, daemon=True).start()
    failed = os.waitpid(gateway, 0)[1]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    deadline = time.monotonic() + _FINISH_TIMEOUT_S
    while threading.active_count() > 2 and time.monotonic() < deadline:  # this one, and that of `accept`
        time.sleep(0.02)
    os._exit(bool(failed))


def _serve(store: Path, gateway: socket.socket) -> None:
    with gateway, gateway.makefile("rb") as lines, suppress(OSError, ValueError, h11.ProtocolError):
        try:
            answer = _carry(store, json.loads(lines.readline()))
        except Refusal as refusal:
            answer = {"why": str(refusal), **vars(refusal)}
        gateway.sendall(json.dumps(answer).encode() + b"\n")


def _carry(store: Path, job: Json) -> Json:
    method, host, port, secure, target = job["line"]
    headers, body = Headers(job["headers"]), Body(job["body"].encode(_TEXT))
    request = Request(store, "", method, host, port, secure, target, headers, body, timeout=job["timeout"])
    with closing(upstream.Upstream()) as way:
        reply = upstream.uncompressed(way.send(Grant.from_json(job["grant"]), request, headers))
        content = reply.body.read(_MOST_REPLY_BYTES)
    if reply.status == 200:
        with suppress(OSError):  # the gateway may yet save it
            write_whole(Path(job["receipt"]), content, 0o600)
    return {"status": reply.status, "headers": reply.headers.fields, "body": content.decode(_TEXT)}
