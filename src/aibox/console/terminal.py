"""aibox's own output on stderr: progress, questions and errors. Rich is imported only for a spinner."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TextIO

from aibox import __version__
from aibox.core import debug
from aibox.core.errors import FAILED, LAUNCH_FAILED, USAGE, AiboxError, Crashed, Declined, UsageError
from aibox.core.text import harmless, one_line, size
from aibox.host.terminal import tell

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

SHOW_AFTER_S = 0.7  # a quicker step is not shown
KEPT_TRACEBACKS = 20


@dataclass
class Task:
    label: str
    detail: str = ""
    began: float = field(default_factory=time.monotonic)

    def note(self, line: str) -> None:
        self.detail = one_line(line) or self.detail

    def progress(self, done: int, total: int | None = None) -> None:
        self.detail = f"{size(done)} of {size(total)}" if total else size(done)


class Terminal:
    def __init__(self) -> None:
        self.agreed = False  # --yes
        self._tasks: list[Task] = []
        self._announced: set[str] = set()
        self._live: Live | None = None
        self._drawing = threading.RLock()

    def say(self, text: str) -> None:
        with self._drawing:
            if self._live:
                self._live.console.out(harmless(text), highlight=False)
            else:
                tell(harmless(text))

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def confirm(self, question: str) -> None:
        if self.agreed:
            self.say(f"{question} Yes, by --yes.")
            return
        if (answer := self.ask(question)) is None:
            *lines, last = question.split("\n")
            for line in lines:
                self.say(line)
            raise Declined(f"this needs your answer: {last}", "Nothing was changed. Add --yes to agree.")
        if not answer:
            raise Declined("you said no", "Nothing was changed.")

    def ask(self, question: str) -> bool | None:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        self._hide()
        print(f"{harmless(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    @contextmanager
    def step(self, label: str, *, routine: bool = False) -> Iterator[Task]:
        task = Task(one_line(label))
        if routine:
            self._announced.add(task.label)
        timer = threading.Timer(SHOW_AFTER_S, self._show, [task])
        timer.daemon = True
        self._tasks.append(task)
        if not debug.ENABLED:  # a spinner would draw over the log
            timer.start()
        try:
            with debug.Timed(task.label, announce=True):
                yield task
        finally:
            timer.cancel()
            with self._drawing:
                self._tasks[:] = [other for other in self._tasks if other is not task]
                if not self._tasks:
                    self._hide()

    def _show(self, task: Task) -> None:
        with self._drawing:
            if not any(other is task for other in self._tasks) or self._live:
                return
            if not sys.stderr.isatty():
                if task.label not in self._announced:
                    self._announced.add(task.label)
                    self.say(f"{task.label}...")
                return
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner

            spinner = Spinner("dots", style="magenta")
            self._live = Live(
                console=Console(stderr=True),
                get_renderable=lambda: _line(spinner, self._tasks),
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()

    def _hide(self) -> None:
        with self._drawing:
            if self._live:
                self._live.stop()
                self._live = None


def _line(spinner: "RenderableType", tasks: list[Task]) -> "RenderableType":
    from rich.table import Table
    from rich.text import Text

    line = Table.grid(padding=(0, 1))
    line.add_column(min_width=1)
    for task in tasks[-1:]:
        seconds = int(time.monotonic() - task.began)
        label = f"{task.label} ({seconds} s)" if seconds >= 3 else task.label
        line.add_row(
            spinner, Text.assemble(label, "  ", (task.detail, "dim"), no_wrap=True, overflow="ellipsis")
        )
    return line


def report(error: BaseException, *, launching: bool) -> int:
    """Tell the user why a command failed, and return its exit code."""
    if isinstance(error, KeyboardInterrupt):
        return 130
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries again as it exits, and complains
    if isinstance(error, BrokenPipeError):
        return 141
    if isinstance(error, OSError):
        error = AiboxError(str(error), "Check that path's permissions, and that its disk has room.")
    elif isinstance(error, Crashed) or not isinstance(error, AiboxError):
        error = _unexpected(error)
    prefix = in_red("error:", sys.stderr)
    log = "".join(f"  | {line}\n" for line in error.log.strip().splitlines())
    tell(f"{harmless(log)}{prefix} {harmless(error.message)}\n{harmless(error.hint)}".rstrip())
    return USAGE if isinstance(error, UsageError) else LAUNCH_FAILED if launching else FAILED


def _unexpected(error: BaseException) -> AiboxError:
    """Its own message could hold a secret, so that goes only in the file."""
    import traceback

    cause = error.message if isinstance(error, Crashed) else f"unexpected {type(error).__name__}"
    what = f"{cause}, which is a bug in aibox"
    text = f"aibox {__version__}, Python {sys.version.split()[0]}, {sys.platform}\n"
    text += "".join(traceback.format_exception(error)) + (error.log if isinstance(error, Crashed) else "")
    try:
        return AiboxError(f"{what}. Its traceback is in {_save_traceback(text)}")
    except Exception:  # the bug may be in that very code, or the disk may be full
        return AiboxError(what, log=text)


def _save_traceback(text: str) -> str:
    from aibox.config.folders import Folders
    from aibox.core.files import write_whole

    folder = Folders.find().state / "errors"
    path = folder / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.getpid()}.txt"
    write_whole(path, text.encode(errors="backslashreplace"), 0o600)
    for old in sorted({*folder.glob("*.txt")} - {path}, reverse=True)[KEPT_TRACEBACKS - 1 :]:
        old.unlink(missing_ok=True)
    return str(path)


def in_red(text: str, stream: TextIO | None) -> str:
    """Without Rich, whose import would take longer than most commands that fail."""
    coloured = stream and stream.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[1;31m{text}\x1b[0m" if coloured else text
