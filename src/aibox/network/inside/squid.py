"""Run Squid, and read its log."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import cast
from urllib.parse import quote, unquote, urlsplit

from aibox.core.host_rules import WEB_PORTS, Rule, off_limits
from aibox.network.inside.messages import CONTROL, LogEntry, Policy, Reason

_SETTINGS = Path(__file__).with_name("squid.conf")
_RULES = Path(CONTROL).with_name("rules.conf")
_MARK = b"mark "


class Squid:
    """It starts with the first policy, so until the host has spoken, nothing passes."""

    def __init__(self, record: Callable[[LogEntry], None]) -> None:
        self.policy = Policy()
        self._record = record
        self._process: subprocess.Popen[bytes] | None = None
        self._listening = threading.Event()
        self._marks: dict[bytes, threading.Event] = {}
        _RULES.with_name("refused.txt").symlink_to(_SETTINGS.with_name("refused.txt"))  # the image links here
        log, self._log = os.pipe()
        threading.Thread(target=self._read_log, args=(log,), daemon=True).start()

    def apply(self, policy: Policy) -> None:
        """Return once the policy is in force."""
        if self._process and policy == self.policy:
            return
        _RULES.write_text(squid_rules(policy))
        old, self.policy = self.policy, policy
        # A reload leaves open tunnels alone, and one of them may be what is now forbidden.
        if old.inside != policy.inside or {*old.allow} - {*policy.allow} or {*policy.deny} - {*old.deny}:
            self.stop()
        self._listening.clear()
        if self._process:
            self._process.send_signal(signal.SIGHUP)
        else:
            argv = ["squid", "-N", "-d1", "-f", str(_SETTINGS)]
            self._process = subprocess.Popen(argv, stdout=self._log, stderr=subprocess.PIPE)
            threading.Thread(target=self._watch, args=(self._process,), daemon=True).start()
        self._listening.wait()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.terminate()  # it logs the tunnels that it cuts
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()
            process.wait()
            self.catch_up()

    def catch_up(self) -> None:
        """Return once all that Squid has logged so far is recorded."""
        mark = _MARK + os.urandom(8).hex().encode() + b"\n"
        self._marks[mark] = reached = threading.Event()
        os.write(self._log, mark)
        reached.wait(5)

    def _watch(self, process: "subprocess.Popen[bytes]") -> None:
        said: deque[bytes] = deque(maxlen=10)
        for line in process.stderr or ():
            said.append(line)
            if b"Accepting HTTP Socket connections" in line:
                self._listening.set()
        if process is self._process:  # the container ends with it, which is how the host finds out
            sys.stderr.buffer.write(b"".join(said))
            sys.stderr.flush()
            os._exit(1)

    def _read_log(self, log: int) -> None:
        with open(log, "rb") as lines:
            for line in lines:
                if reached := self._marks.pop(line, None):
                    reached.set()
                    continue
                with suppress(ValueError):  # not a request: a connection that sent none, say
                    self._record(self._parse(line.decode(errors="replace")))

    def _parse(self, line: str) -> LogEntry:
        time, method, host, port, sent, received, why, code = line.split()
        refused = None if why == "-" else cast("Reason", why)
        address = self._private_address(host, int(port)) if refused == "private" else None
        error = None if refused or code in ("-", "ERR_NONE") else code
        return LogEntry(
            float(time), method, host, int(port), refused, int(sent), int(received), address, error
        )

    def _private_address(self, name: str, port: int) -> str | None:
        """Squid does not log which address it objected to, and the user needs it to allow it."""
        forbidden = off_limits(map(Rule.parse, self.policy.allow), port)
        with suppress(OSError):
            for *_, (address, *_) in socket.getaddrinfo(name, port):
                if any(ip_address(address) in network for network in forbidden):
                    return str(address)
        return None


def squid_rules(policy: Policy) -> str:
    access = _allowlist(policy) if policy.inside else ["http_access allow relay"]
    return "".join(f"{line}\n" for line in (*access, *_parents(policy.proxies)))


def _allowlist(policy: Policy) -> Iterator[str]:
    """No name is looked up until it is known to be allowed, since a DNS query is itself a way out."""
    allow, deny = ([Rule.parse(entry) for entry in entries] for entries in (policy.allow, policy.deny))
    yield f"acl sandbox src {policy.inside}"
    yield "http_access deny !sandbox !relay"
    yield from _any_of("denied", deny)
    yield "http_access deny denied as_denied"
    yield from _any_of("address", [rule for rule in allow if not _named(rule)], WEB_PORTS)
    yield "http_access allow address"
    yield from _any_of("name", [rule for rule in allow if _named(rule)], WEB_PORTS)
    yield "http_access deny !name as_unlisted"

    yield from _any_of("leads_to_denied", [rule for rule in deny if not _named(rule)], look_up=True)
    yield "http_access deny leads_to_denied as_denied"
    # `dst` matches if any of a name's addresses does, so the allowed ones are cut out of the ranges.
    for port in [*sorted({rule.port for rule in allow if rule.port and not _named(rule)}), None]:
        yield f"acl port_{port} port {port or '1-65535'}"
        if networks := off_limits(allow, port):
            yield from (f"acl private_{port} dst {network}" for network in networks)
            yield f"http_access deny port_{port} private_{port} as_private"
        yield f"http_access allow port_{port}"


def _any_of(
    name: str, rules: list[Rule], ports: tuple[int, ...] = (), look_up: bool = False
) -> Iterator[str]:
    """Define an ACL that matches any of the rules. `ports` are for those that name none."""
    yield f"acl {name} any-of !all"
    for number, rule in enumerate(rules):
        part = f"{name}_{number}"
        if isinstance(rule.host, str):
            pattern = rule.host.replace(".", r"\.")
            yield f"acl {part}_host dstdom_regex -n -i {pattern[1:] if '*' in pattern else '^' + pattern}$"
        else:
            yield f"acl {part}_host dst {'' if look_up else '-n '}{rule.host}"
        yield f"acl {part}_port port {rule.port or ' '.join(map(str, ports)) or '1-65535'}"
        yield f"acl {part} all-of {part}_port {part}_host"
        yield f"acl {name} any-of {part}"


def _named(rule: Rule) -> bool:
    return isinstance(rule.host, str)


def _parents(proxies: dict[str, str]) -> Iterator[str]:
    """Go out through the company's proxy, but for the hosts of `no_proxy`."""
    exempt = re.split(r"[,\s]+", proxies.get("no_proxy", ""))
    if "*" in exempt:
        return
    direct: list[Rule] = []
    for entry in exempt:
        with suppress(ValueError):  # each program has its own dialect, and skips what it cannot read
            direct.append(rule := Rule.parse(entry.lstrip("*.")))
            direct += [Rule(f"*.{rule.host}", rule.port)] if _named(rule) else []
    yield from _any_of("direct", direct)
    yield "always_direct allow direct"
    for scheme, requests in (("https", "secure"), ("http", "!secure")):
        if url := proxies.get(f"{scheme}_proxy") or proxies.get("all_proxy"):
            yield f"cache_peer {_peer(url)} name={scheme}_parent no-query no-digest no-netdb-exchange default"
            yield f"cache_peer_access {scheme}_parent allow {requests}"
            yield f"never_direct allow {requests}"


def _peer(url: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        host = Rule.of(parts.hostname or "", WEB_PORTS[0])
    except (ValueError, KeyError):
        parts = None
    if not parts or parts.scheme not in ("http", "https"):
        # The message leaves the URL out, which may hold a password.
        raise ValueError("a proxy variable of the host is not like http://HOST:PORT or https://HOST:PORT")
    login = ":".join(quote(unquote(part or ""), safe="") for part in (parts.username, parts.password))
    options = [f"login={login}"] * bool(parts.username) + ["tls"] * (parts.scheme == "https")
    return " ".join([f"{host} parent {port} 0", *options])
