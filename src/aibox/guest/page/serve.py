"""The server of a sandbox's own page, and the host's errands about it."""

import json
import os
import sys
from pathlib import Path

from aibox.agents.inside import settings
from aibox.core import inside
from aibox.core.errors import Refused
from aibox.core.files import write_whole
from aibox.detached.inside import control, records
from aibox.detached.inside.control import wait
from aibox.guest.page import own_desk
from aibox.guest.page.gate import Gate
from aibox.guest.page.server import Server
from aibox.guest.page.site import Site

PORT = 45789
TAG = "page"
COMMAND = [inside.GUEST, "page.serve", "run"]
_RECORD = Path(inside.HOME, ".aibox/page.json")  # its port, its secret, and the host name that it expects


def main(args: list[str]) -> int:
    match args:
        case ["run"]:
            _run()
        case ["find"]:
            print(_find())
        case ["await", program]:
            wait(lambda: _RECORD.exists() or not _running(TAG))
            if not _RECORD.exists():
                raise Refused("the page's server did not start", control.screen(program).strip())
            print(_RECORD.read_text())
        case ["stop"]:
            _RECORD.unlink(missing_ok=True)
            print(json.dumps([_stop(TAG), _stop(own_desk.TAG)]))
    return 0


def _base() -> str:
    return os.environ.get("AIBOX_URL_BASE", "")


def _find() -> str:
    """The record of the server, or null. One that expects another host name is of no use, and is ended."""
    if _running(TAG) and (record := settings.read(_RECORD)) and record.get("base") == _base():
        return json.dumps(record)
    _stop(TAG)
    _RECORD.unlink(missing_ok=True)
    return "null"


def _running(tag: str) -> list[str]:
    return [program.id for program in records.programs() if program.running and program.tag == tag]


def _stop(tag: str) -> int:
    programs = _running(tag)
    for program in programs:
        control.stop(program)
    return len(programs)


def _run() -> None:
    try:
        server = Server(PORT)
    except OSError:  # sandboxes that share the host's network share its ports
        server = Server(0)
    port = server.server_port
    gate = Gate([f"127.0.0.1:{port}", f"localhost:{port}", *([f"{port}.{_base()}"] if _base() else [])])
    server.set_app(Site(own_desk.OwnDesk(), gate))
    write_whole(_RECORD, json.dumps({"port": port, "token": gate.token, "base": _base()}).encode(), 0o600)
    print("This is the page's server. `aibox serve` prints its address.", file=sys.stderr)
    server.serve_forever()
