"""Keep the kits' services running. usage: services keep | services wake

`keep` is started by the entrypoint, so that services are part of the sandbox and not live programs. But the
entrypoint has no variables, since `docker inspect` would show them. So the first program after a start runs
`wake`, which hands over the plan's, and waits until the services can be used.
"""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from aibox.core import inside
from aibox.core.files import write_whole

VARIABLE = "AIBOX_SERVICES"  # names the variables that are the plan's, and not one run's
READY_TIMEOUT_S = 60  # for a service to become ready
MAX_LOG_BYTES = 5 * 10**6

_ENV = Path(inside.RUN, "services.env")
_UP = Path(inside.RUN, "services.up")  # has a line for each service that failed to start


class Service:
    def __init__(self, spec: Path, logs: Path, env: dict[str, str]) -> None:
        self._name, self._spec, self._env = spec.stem, json.loads(spec.read_bytes()), env
        self._log = logs / f"{spec.stem}.log"
        self._ended = threading.Event()

    def keep_running(self) -> None:
        pause = 0.5
        while True:
            began = time.monotonic()
            try:
                outcome = f"ended with code {self._run()}"
            except OSError as error:
                outcome = f"cannot start: {error}"
            pause = 0.5 if time.monotonic() - began > 30 else min(pause * 2, 30)
            self._write(f"aibox: {self._name} {outcome}, and starts again in {pause:g} s\n".encode())
            self._ended.set()
            time.sleep(pause)

    def wait_ready(self, timeout: float = READY_TIMEOUT_S) -> str:
        """Returns nothing once it is ready, or else a line that says why it is not."""
        deadline = time.monotonic() + timeout
        while not self._ended.wait(0.05):
            if self._is_ready(timeout):
                return ""
            if time.monotonic() > deadline:
                return f"the service {self._name} is not ready after {timeout:g} s: see {self._log}\n"
        return f"the service {self._name} ended as it started: see {self._log}\n"

    def _is_ready(self, timeout: float) -> bool:
        if not self._spec["ready"]:
            return True
        with suppress(OSError), self._start(self._spec["ready"], subprocess.DEVNULL) as check:
            with suppress(subprocess.TimeoutExpired):
                return check.wait(timeout) == 0
            check.kill()
        return False

    def _run(self) -> int:
        with self._start(self._spec["command"], subprocess.PIPE) as process:
            while process.stdout and (output := os.read(process.stdout.fileno(), 65536)):
                self._write(output)
        return process.returncode

    def _start(self, line: str, output: int) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["/bin/sh", "-c", line],
            cwd=self._spec["folder"],
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )

    def _write(self, output: bytes) -> None:
        with suppress(OSError), open(self._log, "ab") as log:  # a full disk must not stop the service
            log.write(output)
            if log.tell() > MAX_LOG_BYTES:
                self._log.replace(f"{self._log}.old")


def keep() -> int:
    _wait_for(_ENV, float("inf"))
    env = json.loads(_ENV.read_bytes())
    specs = sorted(Path(inside.SERVICES).glob("*.json"))
    services = [Service(spec, Path(inside.SERVICE_LOGS), env) for spec in specs]
    for service in services:
        threading.Thread(target=service.keep_running).start()  # these keep the process alive
    with ThreadPoolExecutor() as threads:
        write_whole(_UP, "".join(threads.map(Service.wait_ready, services)).encode())
    return 0


def wake() -> int:
    if not _ENV.exists():
        names = ("PATH", "LANG", *os.environ[VARIABLE].split())
        planned = {name: os.environ[name] for name in names if name in os.environ}
        write_whole(_ENV, json.dumps(planned).encode(), 0o600)
    if not _wait_for(_UP, 2 * READY_TIMEOUT_S + 10):
        write_whole(_UP, b"the services did not start: `aibox stop` lets the next run try again\n")
    for line in _UP.read_text().splitlines():
        print(f"warning: {line}", file=sys.stderr)
    return 0


def _wait_for(path: Path, seconds: float) -> bool:
    began = time.monotonic()
    while not path.exists() and (waited := time.monotonic() - began) < seconds:
        time.sleep(0.02 if waited < 10 else 0.5)
    return path.exists()


def main(args: list[str]) -> int:
    return {"keep": keep, "wake": wake}[args[0]]()
