"""A sidecar's daemon. It restarts the program, passes questions to it, and ends with the last sandbox."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from aibox.core import processes
from aibox.host.locks import Lock
from aibox.runtimes.bwrap import daemon
from aibox.runtimes.bwrap.sidecar_client import ANSWER_TIMEOUT_S
from aibox.runtimes.bwrap.spawn import is_alive

USERS = "users"  # a folder. For the init of each sandbox that it serves, a file named PID has its birth
_CHECK_EVERY_S = 1
# If it ends this often in a row within a second of its start, the next launch has to set it up anew.
_MOST_FAILURES = 5


class _Program:
    def __init__(self, argv: list[str], env: dict[str, str]) -> None:
        self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        self._answers: dict[bytes, bytes | None] = {}  # by the tags of the open questions
        self._heard, self._asking, self._ended = threading.Condition(), threading.Lock(), False
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, question: bytes) -> bytes:
        """Raises OSError if there is no answer."""
        assert self.process.stdin
        self._answers[tag := os.urandom(8).hex().encode()] = None
        try:
            with self._asking:
                self.process.stdin.write(b"%b %b\n" % (tag, question))
                self.process.stdin.flush()
            with self._heard:
                self._heard.wait_for(lambda: self._ended or self._answers[tag] is not None, ANSWER_TIMEOUT_S)
        finally:
            answer = self._answers.pop(tag)
        if answer is None:
            raise ConnectionResetError
        return answer

    def stop(self) -> None:
        """It gets time to finish its work. The first two of its family are bubblewrap's."""
        for process in processes.family(self.process.pid)[2:]:
            process.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(daemon.STOP_TIMEOUT_S - 1)

    def _listen(self) -> None:
        for line in self.process.stdout or ():
            tag, _, answer = line.rstrip(b"\n").partition(b" ")
            with self._heard:
                if tag in self._answers:
                    self._answers[tag] = answer
                    self._heard.notify_all()
        with self._heard:
            self._ended = True
            self._heard.notify_all()


def is_used(folder: Path) -> bool:
    for user in (folder / USERS).glob("[0-9]*"):
        with suppress(FileNotFoundError):
            if is_alive(int(user.name), user.read_text()):
                return True
            user.unlink()
    return False


def main(folder: Path, settings: daemon.Settings) -> None:
    """A launch holds `lock` from noting its sandbox until it has found this daemon."""
    program, failures = _Program(settings["argv"], settings["env"]), 0

    def answer(question: bytes) -> bytes:
        try:
            return program.ask(question)
        except OSError:
            time.sleep(daemon.TICK_S)  # it has just died, and the next one will know the same
            return program.ask(question)

    daemon.serve(folder, answer)
    try:
        while failures < _MOST_FAILURES and folder.exists():
            try:
                program.process.wait(_CHECK_EVERY_S)
                failures += 1
                program = _Program(settings["argv"], settings["env"])
            except subprocess.TimeoutExpired:
                failures = 0
            if folder.exists() and not is_used(folder):
                with Lock(settings["lock"]):
                    if not is_used(folder):
                        (folder / "socket").unlink(missing_ok=True)
                        return
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the program dies with this process
        program.stop()


if __name__ == "__main__":
    daemon.run(main)
