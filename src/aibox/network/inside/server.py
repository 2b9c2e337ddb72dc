"""The gateway: one program for all sandboxes, each of which it knows by the socket that it comes through.

It listens on no port. Its state is in the store, so that it goes on where it was after a crash.
"""

import fcntl
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from traceback import format_tb

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from aibox.core.files import write_whole
from aibox.core.sockets import allow_most_files
from aibox.network.inside import control, courier, tls
from aibox.network.inside.messages import Grant, Json, Policy
from aibox.network.inside.relay import AUTHORITIES, SOCKET
from aibox.network.inside.session import Session
from aibox.network.inside.tenant import Tap, Tenant
from aibox.store import layout

MOST_CONNECTIONS = 1000  # of one sandbox. More wait, so that none can use up the gateway
END_TIMEOUT_S = 10
_NONCE_BYTES = 12


class Gateway:
    def __init__(self, store: Path, key: bytes) -> None:
        """`key` seals the grants, so the store alone gives no secret away."""
        self._store, self._seal = store, AESGCM(key)
        self._authority = tls.Authority(store / layout.GATEWAY_PRIVATE / "authority.pem")
        self._tenants: dict[str, Tenant] = {}
        self._listeners: dict[str, Listener] = {}
        self._changing = threading.Lock()
        for file in store.glob(f"{layout.gateway_records('*')}/{layout.GATEWAY_GRANT}"):
            sealed, sandbox = file.read_bytes(), file.parent.name
            with suppress(InvalidTag, ValueError, TypeError, KeyError):  # its next launch sends another
                text = self._seal.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], sandbox.encode())
                self._serve(sandbox, Grant.from_json(json.loads(text)))

    def answer(self, question: Json) -> Json:
        match question:
            case {"news": float(seconds), "sandbox": sandbox}:
                tenant = self._tenants.get(sandbox)
                return tenant.news(seconds) if tenant else {}
            case {"grant": table, "sandbox": sandbox, "alone": alone}:
                with self._changing:
                    self._drop_removed()
                    asked, known = Grant.from_json(table), self._tenants.get(sandbox)
                    self._save(sandbox, grant := asked.after(known.grant) if known and not alone else asked)
                return {"kept": grant != asked}
            case {"allow": allow, "deny": deny, "sandbox": sandbox}:
                with self._changing:
                    if known := self._tenants.get(sandbox):
                        self._save(
                            sandbox, replace(known.grant, policy=_amended(known.grant.policy, allow, deny))
                        )
                return {}
        return {"error": "the gateway does not know that request"}

    def answer_stdin(self) -> None:
        """A runtime may reach stdin sooner than the control socket. See `RunningSidecar.ask`."""
        for line in sys.stdin.buffer:
            tag, _, question = line.partition(b" ")
            with suppress(ValueError):  # two questions got mixed
                print(tag.decode(), self._answer_line(json.loads(question)), flush=True)

    def answer_caller(self, caller: socket.socket) -> None:
        """One question. A tap is answered with each request too, until the caller closes its side."""
        writing = threading.RLock()

        def tell(line: str, body: bytes = b"") -> None:
            with writing, suppress(OSError):
                caller.sendall(f"{line}\n".encode() + body)

        def take(path: str, body: bytes) -> None:
            tell(json.dumps({"path": path, "size": len(body)}), body)

        with caller, caller.makefile("rb") as lines, suppress(OSError, ValueError):
            question = json.loads(lines.readline())
            if "tap" not in question or not (tenant := self._tenants.get(question["sandbox"])):
                tell(self._answer_line(question))
                return
            with writing:  # so that no request is told before this
                tenant.taps[question["tap"]] = Tap(tuple(question["hosts"]), take)
                tell("{}")
            try:
                lines.read()
            finally:
                del tenant.taps[question["tap"]]

    def end(self) -> None:
        deadline = time.monotonic() + END_TIMEOUT_S
        while time.monotonic() < deadline and any(one.waited_for for one in list(self._tenants.values())):
            time.sleep(0.02)
        os._exit(0)

    def _drop_removed(self) -> None:
        for sandbox in list(self._tenants):
            if not (self._store / layout.gateway_records(sandbox) / layout.GATEWAY_GRANT).exists():
                self._tenants.pop(sandbox).cut()
                self._listeners.pop(sandbox).close()

    def _answer_line(self, question: Json) -> str:
        try:
            return json.dumps(self.answer(question))
        except OSError as error:
            return json.dumps({"error": f"the gateway cannot write to the store: {error.strerror}"})

    def _save(self, sandbox: str, grant: Grant) -> None:
        if not (known := self._tenants.get(sandbox)) or known.grant != grant:
            nonce, text = os.urandom(_NONCE_BYTES), json.dumps(asdict(grant)).encode()
            sealed = nonce + self._seal.encrypt(nonce, text, sandbox.encode())
            write_whole(self._store / layout.gateway_records(sandbox) / layout.GATEWAY_GRANT, sealed, 0o600)
        self._serve(sandbox, grant)

    def _serve(self, sandbox: str, grant: Grant) -> None:
        tenant = self._tenants.setdefault(sandbox, Tenant(self._store, sandbox, grant))
        old, tenant.grant = tenant.grant.policy, grant
        if _narrows(old, grant.policy):
            tenant.cut()
        folder = self._store / layout.gateway_slice(sandbox)
        trusted = self._authority.certificate + "".join(grant.certificates).encode()
        if not (folder / AUTHORITIES).exists() or (folder / AUTHORITIES).read_bytes() != trusted:
            write_whole(folder / AUTHORITIES, trusted)
        if sandbox not in self._listeners or not (folder / SOCKET).exists():
            self._listeners[sandbox] = Listener(
                folder / SOCKET, lambda client: Session(tenant, self._authority, client).serve(), 0o666
            )


class Listener:
    """Serves each connection to a Unix socket in a thread of its own."""

    def __init__(self, path: Path, serve: Callable[[socket.socket], None], mode: int) -> None:
        self._socket, self._serve = control.listen(path, mode), serve
        self._room = threading.Semaphore(MOST_CONNECTIONS)
        self._open = True
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._open = False
        self._socket.shutdown(socket.SHUT_RDWR)  # which ends the wait in `accept`

    def _accept(self) -> None:
        while self._room.acquire() and self._open:
            try:
                threading.Thread(target=self._run, args=(self._socket.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):  # out of files or threads, for now
                self._room.release()
                time.sleep(0.1)
        self._socket.close()

    def _run(self, client: socket.socket) -> None:
        try:
            self._serve(client)
        except Exception as error:
            # Without its message, which could quote a header.
            print(*format_tb(error.__traceback__), type(error).__name__, sep="", file=sys.stderr, flush=True)
        finally:
            self._room.release()


def _amended(policy: Policy, allow: list[str], deny: list[str]) -> Policy:
    def changed(old: tuple[str, ...], more: list[str], less: list[str]) -> tuple[str, ...]:
        return tuple(sorted({*old, *more} - {*less}))

    if policy.net == "allowlist":
        return replace(
            policy, allow=changed(policy.allow, allow, deny), deny=changed(policy.deny, deny, allow)
        )
    rules = policy.firewall
    rules = replace(rules, allow=changed(rules.allow, allow, deny), deny=changed(rules.deny, deny, allow))
    return replace(policy, firewall=rules)


def _narrows(old: Policy, new: Policy) -> bool:
    """Then an open connection may be one that is now forbidden."""
    allowed, still = ({*it.allow, *it.lent, *it.firewall.allow} for it in (old, new))
    denied, now = ({*it.deny, *it.firewall.deny} for it in (old, new))
    return old.net != new.net or not (allowed <= still and now <= denied)


def main(args: list[str]) -> int:
    store = Path(args[0])
    allow_most_files()
    (private := store / layout.GATEWAY_PRIVATE).mkdir(0o700, parents=True, exist_ok=True)
    fcntl.flock(os.open(private, os.O_RDONLY), fcntl.LOCK_EX)  # one that it replaces may still be ending
    courier.fork_gateway(store)
    gateway = Gateway(store, bytes.fromhex(os.environ[control.KEY_VARIABLE]))
    signal.signal(signal.SIGTERM, lambda *_: gateway.end())
    Listener(store / control.SOCKET, gateway.answer_caller, 0o600)
    gateway.answer_stdin()
    while True:
        signal.pause()
