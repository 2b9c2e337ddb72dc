"""Run Squid, and read its log."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import cast

from aibox.core.host_rules import Rule, off_limits
from aibox.guest.gateway import CONTROL, squid_config
from aibox.guest.gateway.messages import Crossing, Policy, Reason

_RULES = Path(CONTROL).with_name("rules.conf")
_MARK = b"mark "


class Squid:
    """It starts with the first policy, so until the host has spoken, nothing passes."""

    def __init__(self, record: Callable[[Crossing], None]) -> None:
        self.policy = Policy()
        self._record = record
        self._process: subprocess.Popen[bytes] | None = None
        self._listening = threading.Event()
        self._marks: dict[bytes, threading.Event] = {}
        log, self._log = os.pipe()
        threading.Thread(target=self._read_log, args=(log,), daemon=True).start()

    def apply(self, policy: Policy) -> None:
        """Return once the policy is in force."""
        if self._process and policy == self.policy:
            return
        _RULES.write_text(squid_config.text(policy))
        old, self.policy = self.policy, policy
        # A reload leaves open tunnels alone, and one of them may be what is now forbidden.
        if old.inside != policy.inside or {*old.allow} - {*policy.allow} or {*policy.deny} - {*old.deny}:
            self.stop()
        self._listening.clear()
        if self._process:
            self._process.send_signal(signal.SIGHUP)
        else:
            argv = ["squid", "-N", "-d1", "-f", "/etc/aibox/squid.conf"]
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
                    self._record(self._crossing(line.decode(errors="replace")))

    def _crossing(self, line: str) -> Crossing:
        time, method, host, port, sent, received, why, code = line.split()
        refused = None if why == "-" else cast("Reason", why)
        address = self._private_address(host, int(port)) if refused == "private" else None
        error = None if refused or code in ("-", "ERR_NONE") else code
        return Crossing(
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
