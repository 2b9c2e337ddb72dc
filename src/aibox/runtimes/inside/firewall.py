"""Hold sandboxes to their Firewall, in this process's network namespace.

usage: aibox-guest firewall OUTSIDE_ADDRESS [CLOSED_RANGE...]

As a command it is a router, and each sandbox is a network that it has joined. Nothing passes for one that has
no rules yet. Each question on stdin is a tag and a JSON object, with `sandbox` and one of:

    subnet            take the first address there, which is the sandbox's default route
    set, keep_lent    its Firewall
    allow, deny       entries to add to it
    seconds           what was refused in that time, as [host, port, Unix time]
"""

import json
import os
import re
import select
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from socket import socket
from typing import Any

from aibox.core.files import write_whole
from aibox.core.firewall import Firewall, Opening
from aibox.core.host_rules import Rule
from aibox.runtimes.inside import nftables

RESOLVE_EVERY_S = 60
RESOLVE_WAIT_S = 2  # a launch waits no longer for a resolver. A late answer still counts
MOST_REFUSALS = 200  # of each sandbox
HOST = "host.docker.internal"
SAVED = Path("/var/lib/aibox-router.json")  # in the router's container, for its next start


@dataclass
class Guarded:
    firewall: Firewall | None = None
    subnet: IPv4Network | None = None
    interface: int = 0
    refused: dict[tuple[str, int], float] = field(default_factory=dict)  # when each was last tried


class Keeper:
    """Keeps the rules current, and remembers refusals. A subclass puts the chains in a table."""

    def __init__(self, log: socket | None) -> None:
        """`log` is from `nftables.listen`. Call `hear` when it is readable."""
        self.log = log
        self.sandboxes: dict[str, Guarded] = {}
        self._addresses: dict[str, list[str]] = {}
        self._lock, self._stale, self._loaded = threading.RLock(), threading.Event(), ""
        threading.Thread(target=self._follow_names, daemon=True).start()

    def load(self, chains: dict[str, str]) -> str:
        """Put the rules of each sandbox in force. Returns the error, if there is one."""
        raise NotImplementedError

    def resolvers(self) -> list[str]:
        """More DNS servers that a sandbox needs."""
        return []

    def resolve(self, name: str) -> list[str]:
        return nftables.resolve(name)

    def answer(self, question: dict[str, Any]) -> object:
        """The refusals, or for a change its error, which is empty if there is none."""
        with self._lock:
            guarded = self.sandboxes.setdefault(question["sandbox"], Guarded())
        if "seconds" in question:
            self.hear()
            since, names = (
                time.time() - question["seconds"],
                dict.fromkeys(self._addresses.get(HOST, ()), HOST),
            )
            return [
                [names.get(to, to), port, at] for (to, port), at in guarded.refused.items() if at >= since
            ]
        old = guarded.firewall
        if "set" in question:
            new = Firewall(**{name: tuple(entries) for name, entries in question["set"].items()})
            kept = old.lent if old and question["keep_lent"] else ()
            guarded.firewall = replace(new, lent=tuple(dict.fromkeys((*kept, *new.lent))))
        elif old:
            deny = (*(entry for entry in old.deny if entry not in question["allow"]), *question["deny"])
            allow = (*(entry for entry in old.allow if entry not in deny), *question["allow"])
            guarded.firewall = replace(old, allow=allow, deny=deny)
        self._resolve(self._names() - {*self._addresses})
        return self._apply()

    def openings(self, firewall: Firewall) -> list[Opening]:
        """Its exceptions as they resolve now, and the resolvers."""
        dns = (str(Rule.of(address, 53)) for address in self.resolvers())
        return replace(firewall, allow=(*dns, *firewall.allow)).openings(
            lambda name: self._addresses.get(name, ())
        )

    def hear(self) -> None:
        with self._lock:
            for source, destination, port in nftables.refusals(self.log) if self.log else ():
                for guarded in self.sandboxes.values():
                    if guarded.firewall and (not guarded.subnet or ip_address(source) in guarded.subnet):
                        guarded.refused.pop(key := (destination, port), None)
                        guarded.refused = dict(
                            [*guarded.refused.items(), (key, time.time())][-MOST_REFUSALS:]
                        )
                self._stale.set()  # a name may have moved there, as when a VPN comes up

    def _apply(self) -> str:
        with self._lock:
            error = self._load_changed(log=bool(self.log))
            return error and self._load_changed(log=False)  # a kernel may lack the log

    def _load_changed(self, *, log: bool) -> str:
        chains = {
            name: nftables.rules(it.firewall, self.openings(it.firewall), log=log)
            for name, it in self.sandboxes.items()
            if it.firewall
        }
        state = repr([chains, [it.interface for it in self.sandboxes.values()]])
        error = "" if state == self._loaded else self.load(chains)
        self._loaded = self._loaded if error else state
        return error

    def _names(self) -> set[str]:
        with self._lock:
            firewalls = [it.firewall for it in self.sandboxes.values() if it.firewall]
        hosts = (Rule.parse(entry).host for it in firewalls for entry in (*it.allow, *it.lent))
        return {host for host in hosts if isinstance(host, str) and "*" not in host}

    def _resolve(self, names: Iterable[str]) -> None:
        deadline = time.monotonic() + RESOLVE_WAIT_S

        def look_up(name: str) -> None:
            self._addresses.setdefault(name, [])
            self._addresses[name] = self.resolve(name) or self._addresses[name]
            if time.monotonic() > deadline:
                self._apply()

        threads = [threading.Thread(target=look_up, args=(name,), daemon=True) for name in names]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _follow_names(self) -> None:
        while True:
            self._stale.wait(RESOLVE_EVERY_S)
            self._stale.clear()
            self._resolve(self._names())
            self._apply()
            time.sleep(1)


class Router(Keeper):
    def __init__(self, outside: str, *closed: str) -> None:
        super().__init__(nftables.listen())
        self._closed = closed
        [(self._outside, (_, self._outside_subnet))] = [
            item for item in _interfaces().items() if ip_address(outside) in item[1][1]
        ]
        self._addresses[HOST] = nftables.resolve(HOST)

    def answer(self, question: dict[str, Any]) -> object:
        if "set" in question:
            question["set"]["own"] += self._closed
        answer = self._route(question) if "subnet" in question else super().answer(question)
        if "seconds" not in question:
            self._save()
        return answer

    def restore(self) -> None:
        """Go on where the last run of this container was ended."""
        for sandbox, subnet, firewall in json.loads(SAVED.read_bytes()) if SAVED.exists() else ():
            with suppress(ValueError):  # that network is gone
                self._route({"sandbox": sandbox, "subnet": subnet})
                super().answer({"sandbox": sandbox, "set": firewall, "keep_lent": False})

    def _save(self) -> None:
        ruled = [
            (name, str(it.subnet), asdict(it.firewall)) for name, it in self.sandboxes.items() if it.firewall
        ]
        try:
            write_whole(SAVED, json.dumps(ruled).encode())
        except OSError:  # the disk is full, and older rules must not come back
            SAVED.unlink(missing_ok=True)

    def _route(self, question: dict[str, Any]) -> str:
        subnet, interfaces = IPv4Network(question["subnet"]), _interfaces()
        [(index, name)] = [(index, name) for index, (name, its) in interfaces.items() if its == subnet]
        _ip("address", "replace", f"{subnet[1]}/{subnet.prefixlen}", "dev", name)
        with self._lock:
            self.sandboxes = {key: it for key, it in self.sandboxes.items() if it.interface in interfaces}
            guarded = self.sandboxes.setdefault(question["sandbox"], Guarded())
            guarded.subnet, guarded.interface = subnet, index
        return ""

    def resolvers(self) -> list[str]:
        """The engine's own resolver asks these from a sandbox's network. It names them in a comment."""
        with open("/etc/resolv.conf") as file:
            listed = "".join(re.findall(r"^# ExtServers: (.*)", file.read(), re.MULTILINE))
        return re.findall(r"(?<![\d.])(?!127\.)\d+\.\d+\.\d+\.\d+", listed)

    def load(self, chains: dict[str, str]) -> str:
        by_interface = {self.sandboxes[name].interface: rules for name, rules in chains.items()}
        by_interface.pop(0, None)
        jumps = "\n".join(f"iif {index} goto from_{index}" for index in by_interface)
        own_chains = "\n".join(f"chain from_{index} {{\n{rules}}}" for index, rules in by_interface.items())
        script = f"""
            {own_chains}
            chain forward {{
                type filter hook forward priority filter; policy drop
                iif {self._outside} ct state established,related accept
                # No exception leads to another sandbox, or to the sidecars that all share.
                oif != {self._outside} reject with icmpx admin-prohibited
                ip daddr {self._outside_subnet} reject with icmpx admin-prohibited
                {jumps}
            }}
            chain input {{
                type filter hook input priority filter
                iif != lo ct state new reject
            }}
            chain nat {{
                type nat hook postrouting priority srcnat
                oif {self._outside} masquerade
            }}
        """
        return nftables.load(nftables.table(script))


def _interfaces() -> dict[int, tuple[str, IPv4Network]]:
    """The name and subnet of each, by its index, which unlike a name is never used again."""
    return {
        link["ifindex"]: (link["ifname"], IPv4Network((it["local"], it["prefixlen"]), strict=False))
        for link in json.loads(_ip("-json", "-4", "address"))
        for it in link["addr_info"][:1]
    }


def _ip(*args: str) -> bytes:
    return subprocess.run(["ip", *args], capture_output=True, check=True).stdout


def main(args: list[str]) -> int:
    router = Router(*args)
    if error := router.load({}):  # before it holds any sandbox's route
        print(error, file=sys.stderr)
        return 1
    router.restore()
    return serve(router)


def serve(keeper: Keeper) -> int:
    """Answer the questions on stdin, until that ends."""
    unread = b""
    while True:
        if 0 not in select.select([0, keeper.log.fileno()] if keeper.log else [0], [], [])[0]:
            keeper.hear()
            continue
        if not (data := os.read(0, 1 << 16)):
            return 0
        *lines, unread = (unread + data).split(b"\n")
        for tag, _, question in (line.decode().partition(" ") for line in lines):
            try:
                answer = keeper.answer(json.loads(question))
            except Exception as error:  # every sandbox's network would end with this process
                answer = repr(error)
            print(tag, json.dumps(answer), flush=True)
