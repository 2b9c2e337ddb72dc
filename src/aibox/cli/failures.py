"""The one place where an error becomes a message and an exit code."""

import os
import sys
from contextlib import suppress
from typing import TextIO

from aibox.core.errors import FAILED, LAUNCH_FAILED, USAGE, AiboxError, UsageError
from aibox.core.text import harmless


def report(error: BaseException, *, launching: bool) -> int:
    if isinstance(error, KeyboardInterrupt):
        return 130
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python tries again as it exits, and complains
    if isinstance(error, BrokenPipeError):
        return 141
    if not isinstance(error, AiboxError):
        error = AiboxError(str(error), "Check that path's permissions, and that its disk has room.")
    prefix = in_red("error:", sys.stderr)
    log = "".join(f"  | {line}\n" for line in error.log.strip().splitlines())
    with suppress(OSError):
        print(
            f"{harmless(log)}{prefix} {harmless(error.message)}\n{harmless(error.hint)}".rstrip(),
            file=sys.stderr,
        )
    return USAGE if isinstance(error, UsageError) else LAUNCH_FAILED if launching else FAILED


def in_red(text: str, stream: TextIO | None) -> str:
    """Without Rich, whose import would take longer than most commands that fail."""
    coloured = stream and stream.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[1;31m{text}\x1b[0m" if coloured else text
