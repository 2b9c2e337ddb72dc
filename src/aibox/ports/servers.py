"""A sandbox's servers: which listen, at which URL, and how to forward one to this machine.

Each forwarded connection is one exec, with the socket as its streams. So nothing is published or restarted,
and it works with any network, and with an engine on another machine.
"""

import errno
import os
import re
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from threading import Thread
from typing import Annotated, NoReturn, Self

import msgspec

from aibox.context import Context
from aibox.core import calls, inside
from aibox.core.calls import Call
from aibox.core.errors import AiboxError, Gone, UsageError
from aibox.core.files import beneath
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.core.processes import Command, name_programs
from aibox.core.sockets import listen_on_loopback
from aibox.host import network
from aibox.ports import host_ports, importer, proxy
from aibox.ports.inside.sockets import CLOSED
from aibox.runtimes import entry
from aibox.runtimes.protocol import Found, Started

_Commands = dict[Annotated[int, msgspec.Meta(ge=1, le=65535)], str]


@dataclass(frozen=True)
class Server:
    port: int
    url: str | None
    program: str | None


def running(context: Context) -> Found | None:
    everything = context.runtime.find()
    return next((found for found in everything if found.sandbox == context.sandbox and found.running), None)


def running_nearby(context: Context) -> list[Sandbox]:
    """Those that the user may have meant: the project's copies, and the projects that hold this folder."""
    everything = (found.sandbox for found in context.runtime.find() if found.running)
    return [sandbox for sandbox in everything if beneath(context.project.path, [sandbox.project.path])]


def url_base(context: Context, found: Found) -> str | None:
    return proxy.url_base(found.hostname, proxy.port_of(context.runtime))


def url(found: Found, base: str | None, port: int | str) -> str | None:
    if found.localhost is not None:
        return f"http://localhost:{found.localhost.get(port, port) if isinstance(port, int) else port}"
    return f"http://{port}.{base}" if base else None


def await_localhost(context: Context, port: int) -> int | None:
    """Where this machine's localhost has a port on which a program has just begun to listen, if at all."""
    deadline = time.monotonic() + proxy.PUBLISH_TIMEOUT_S
    while (found := running(context)) and found.localhost is not None and time.monotonic() < deadline:
        if found.on_host_network or port in found.localhost:
            return found.localhost.get(port, port)
        time.sleep(0.05)
    return None


def importing(context: Context, plan: Plan, started: Started) -> list[Call]:
    """Bring a sandbox's imported ports in line with its plan. Returns the companions that keep them up."""
    folder = str(context.folders.state / "imports" / f"{plan.sandbox.id}.{context.runtime.name}")
    shared = plan.host_ports and (found := running(context)) and found.on_host_network
    entrance, own = started.entrance, context.settings.host_ports
    # Live programs may keep its network narrower than planned.
    wanted = () if shared else plan.host_ports if started.net == plan.net else own
    host_ports.retire(folder, entrance, wanted, in_use=context.folders.in_use(plan.sandbox))
    groups = {lent: sorted({port for port in wanted if (port not in own) == lent}) for lent in (False, True)}
    if groups[False]:  # now, since the services of kits start before any run
        host_ports.ensure(entrance, folder, groups[False], lent=False)
    return [calls.to(host_ports.imported, folder, ports, lent) for lent, ports in groups.items() if ports]


def listening(context: Context, found: Found, base: str | None) -> list[Server]:
    if not (entrance := context.runtime.entrance(found.sandbox)):
        return []
    argv = [inside.GUEST, "ports.listing", *([] if found.on_host_network else ["--all"])]
    _, printed, errors = entry.call(entrance, argv)
    try:
        commands = msgspec.json.decode(printed, type=_Commands)
    except (ValueError, RecursionError) as error:
        raise AiboxError(
            "the sandbox did not list its ports",
            "It may be from an older aibox. After `aibox stop`, the next run renews it.",
            log=errors[-2000:].decode(errors="replace"),
        ) from error
    return [
        Server(port, url(found, base, port), _program(command))
        for port, command in sorted(commands.items())
        if "ports.imported" not in command.split()
    ]


def _program(command: str) -> str | None:
    return next(iter(name_programs([Command(0, command)])), None)


@dataclass(frozen=True)
class Route:
    host_port: int
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
        numbers = [int(match[1] or match[2]), int(match[2])] if match else [0]
        if not all(1 <= number <= 65535 for number in numbers):
            raise UsageError(
                f"{text!r} is not PORT or HOST_PORT:PORT",
                "A port is a number from 1 to 65535. For example: aibox ports forward 15432:5432",
            )
        return cls(*numbers)


def forward(context: Context, routes: Sequence[Route]) -> NoReturn:
    """Serve until interrupted. The sandbox may stop and start meanwhile."""
    found, name = _require_running(context), context.sandbox.name
    numbers = found.localhost or {}
    same = [one.port for one in routes if one.host_port == one.port == numbers.get(one.port, one.port)]
    if same and found.localhost is not None:
        raise AiboxError(
            f"this sandbox's port is at localhost:{same[0]} already",
            "Nothing needs forwarding. To have it on another port too, write HOST_PORT:PORT.",
        )
    network.allow_many_files()
    with ExitStack() as opened, selectors.DefaultSelector() as selector:
        for route in routes:
            for listener in listen(route, opened):
                selector.register(listener, selectors.EVENT_READ, (listener, route))
        for route in routes:
            context.ui.say(f"Forwarding 127.0.0.1:{route.host_port} to port {route.port} in {name}.")
        context.ui.say("Ctrl-C ends it.")
        while True:
            for key, _ in selector.select():
                listener, route = key.data
                with suppress(ConnectionAbortedError):
                    client, _ = listener.accept()
                    Thread(target=_carry, args=(context, client, route.port), daemon=True).start()


def import_ports(context: Context, ports: Sequence[int]) -> NoReturn:
    """Serve until interrupted, or until the sandbox stops."""
    found, name = _require_running(context), context.sandbox.name
    if found.on_host_network:
        raise AiboxError(
            "this sandbox shares the machine's network, so it has all of its ports already",
            "Nothing needs importing.",
        )

    def announce() -> None:
        for port in ports:
            idle = "" if network.is_served(port) else " Nothing listens there yet."
            context.ui.say(f"localhost:{port} in {name} is this machine's.{idle}")
        context.ui.say("Ctrl-C ends it.")

    if entrance := context.runtime.entrance(found.sandbox):
        importer.serve(entrance, ports, announce)
    raise AiboxError(
        f"the sandbox {name} has stopped",
        f"To have it at each start: aibox config set --project host_ports {' '.join(map(str, ports))}",
    )


def _require_running(context: Context) -> Found:
    if not (found := running(context)):
        raise AiboxError(
            f"the sandbox {context.sandbox.name} is not running",
            "Start your program in it first, or run `aibox create`.",
        )
    return found


def listen(route: Route, opened: ExitStack) -> list[socket.socket]:
    if network.is_served(route.host_port):
        raise _unusable(route, "is taken")
    try:
        return [*map(opened.enter_context, listen_on_loopback(route.host_port, 128))]
    except OSError as error:
        reason = "is taken" if error.errno == errno.EADDRINUSE else "is not yours to open"
        raise _unusable(route, reason) from error


def _unusable(route: Route, reason: str) -> AiboxError:
    other = route.port + 10000 if route.port + 10000 != route.host_port else route.port + 20000
    return AiboxError(
        f"port {route.host_port} on this machine {reason}",
        f"Pick another, as in: aibox ports forward {min(other, 65000)}:{route.port}",
    )


def _carry(context: Context, client: socket.socket, port: int) -> None:
    name = context.sandbox.name
    # An OSError here is the client hanging up.
    with suppress(OSError), client, open(os.devnull, "wb") as nowhere:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            if not (entrance := context.runtime.entrance(context.sandbox)):
                raise Gone(f"the sandbox {name} is not running")
            streams = client.fileno(), client.fileno(), nowhere.fileno()
            if entry.run(entrance, [inside.GUEST, "ports.tunnel", str(port)], {}, streams) == CLOSED:
                context.ui.warn(f"nothing is listening on port {port} in {name}")
        except AiboxError as error:
            context.ui.warn(error.message)
        client.shutdown(socket.SHUT_WR)
