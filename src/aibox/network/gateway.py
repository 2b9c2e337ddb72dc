"""The host's side of a running gateway: give it its rules and keys, tap it, and read its log."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, BinaryIO

from aibox.core import variables
from aibox.core.errors import AiboxError, Gone
from aibox.core.host_rules import PRESETS, Rule
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.network import planning
from aibox.network.inside.messages import CONTROL, LogEntry, Policy
from aibox.network.planning import GATEWAY, Registries
from aibox.runtimes.protocol import RunningSidecar, Runtime, Sidecars, Started

Json = dict[str, Any]
Tap = Callable[[str, str, bytes], None]  # takes a route's token, and a request's path and body

# A gateway that has just started needs a moment to make its socket.
_CONNECT = ["socat", "-t60", "STDIO,shut-close", f"UNIX-CONNECT:{CONTROL},retry=6000,interval=0.01"]


def set_up(runtime: Runtime, plan: Plan, started: Started) -> Started:
    """Use the network that the sandbox is on: live programs may keep it narrower than its plan."""
    egress = planning.egress_of(plan)
    if not (runtime.sidecars and (gateway := started.sidecars.get(GATEWAY))):
        return started

    policy = Policy(proxies=variables.proxies_in(dict(egress.proxies), runtime.host_name))
    if started.net == "allowlist":
        presets = _presets(runtime.sidecars, plan.sandbox, egress.registries)
        allow, deny = presets.expand(egress.allow), presets.expand(egress.deny)
        policy = replace(policy, inside=started.subnet, allow=allow, deny=deny)
        started = replace(started, env={**started.env, **planning.through_gateway()})
    _ask(gateway, {"set_up": {"policy": policy, "lent": egress.base_hosts, "routes": egress.routes}})
    return started


def amend(
    sidecars: Sidecars, sandbox: Sandbox, allow: Sequence[str], deny: Sequence[str], registries: Registries
) -> None:
    """Add entries to the rules of a sandbox's gateway, if it is running. Returns once they are in force."""
    if gateway := sidecars.find(GATEWAY, sandbox):
        presets = _presets(sidecars, sandbox, registries)
        _ask(gateway, {"amend": {"allow": presets.expand(allow), "deny": presets.expand(deny)}})


def parse_log(log: Iterable[bytes]) -> Iterator[LogEntry]:
    """The entries of a gateway's log. Other lines are skipped."""
    for line in log:
        with suppress(ValueError, TypeError):
            yield LogEntry(**json.loads(line))


@contextmanager
def tapped(gateway: RunningSidecar, tokens: Sequence[str], tap: Tap) -> Iterator[None]:
    """For as long as the block runs, tap the routes with these tokens."""

    def listen() -> None:
        for message, body in connection.messages():
            tap(message["posted"], message["path"], body)

    with _connected(gateway) as connection:
        connection.ask({"tap": tokens})
        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            yield
        finally:
            connection.requests.close()
            listener.join()


class Presets:
    """Turns presets into hosts: those of the image's settings, the user's, and the tools' defaults.

    None comes from a home or a project, where a sandbox could add some.
    """

    def __init__(self, ask_image: Callable[[], Registries], users: Registries) -> None:
        self._ask_image, self._users = ask_image, users

    def expand(self, entries: Iterable[str]) -> tuple[str, ...]:
        return tuple(rule for entry in entries for rule in self._rules(entry))

    @cached_property
    def _images(self) -> Registries:
        return self._ask_image()

    def _rules(self, entry: str) -> list[str]:
        if entry not in PRESETS:
            return [entry]
        rules = planning.default_registries(entry)
        for url in [] if PRESETS[entry] else [*self._images.get(entry, ()), *self._users.get(entry, ())]:
            with suppress(ValueError):  # a folder, say
                rules.append(str(Rule.of_url(url)))
        if not rules:
            raise AiboxError(
                f"the preset {entry} finds no address, in the image or in your own settings",
                "With `aibox config edit`, put its registry's host in place of the preset.",
            )
        return rules


def _presets(sidecars: Sidecars, sandbox: Sandbox, users: Registries) -> Presets:
    def ask_image() -> Registries:
        try:
            return dict(json.loads(sidecars.ask_image(sandbox, "registries")))
        except AiboxError as error:
            raise AiboxError(
                "cannot ask the image where its package managers download from",
                "Name the hosts in `allow_hosts` in place of the preset.",
                log=error.log or error.message,
            ) from error

    return Presets(ask_image, users)


@dataclass(frozen=True)
class _Connection:
    """To the gateway's control socket. It opens with a request, whose answer is `done` or `error`."""

    requests: BinaryIO
    replies: BinaryIO

    def ask(self, request: Json) -> None:
        with suppress(BrokenPipeError):
            self.requests.write(json.dumps(request, default=asdict).encode() + b"\n")
        reply, _ = next(self.messages(), ({}, b""))
        if "error" in reply:
            raise AiboxError(reply["error"], "Nothing was run. Change that variable, then try again.")
        if "done" not in reply:
            raise Gone("the gateway has stopped", "The network stays shut. Run the command again.")

    def messages(self) -> Iterator[tuple[Json, bytes]]:
        """Each with the bytes that follow it, until the gateway hangs up."""
        with suppress(ValueError):  # cut off
            for line in self.replies:
                size = (message := json.loads(line)).get("size", 0)
                if len(body := self.replies.read(size)) == size:
                    yield message, body


@contextmanager
def _connected(gateway: RunningSidecar) -> Iterator[_Connection]:
    (stdin, requests), (replies, stdout) = os.pipe(), os.pipe()

    def carry() -> None:
        with open(stdin), open(stdout, "w"), open(os.devnull, "w") as nowhere, suppress(OSError, AiboxError):
            gateway.run(_CONNECT, (stdin, stdout, nowhere.fileno()))

    threading.Thread(target=carry, daemon=True).start()
    with open(requests, "wb", buffering=0) as writing, open(replies, "rb") as reading:
        yield _Connection(writing, reading)


def _ask(gateway: RunningSidecar, request: Json) -> None:
    try:
        with _connected(gateway) as connection:
            connection.ask(request)
    except Gone as error:
        raise AiboxError(
            "the gateway has stopped",
            "Nothing was run, and the network stays shut. The next run starts a new gateway.",
            log=b"\n".join(gateway.log(stderr=True)).decode(errors="replace"),
        ) from error
