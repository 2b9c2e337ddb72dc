"""The log that `AIBOX_DEBUG=1` prints on stderr.

People paste it into bug reports. So log what aibox does, and never a variable's value, a request's body or
query, or a program's arguments.
"""

import os
import time

VARIABLE = "AIBOX_DEBUG"
ENABLED = os.environ.get(VARIABLE, "").lower() not in ("", "0", "false", "no", "off")
_STARTED = time.monotonic()


def log(text: str) -> None:
    if not ENABLED:
        return
    printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    end = "\r\n" if os.isatty(2) else "\n"  # the terminal may be in raw mode
    try:
        os.write(2, f"debug {time.monotonic() - _STARTED:6.3f}  {printable}{end}".encode())
    except OSError:
        return  # a closed stderr must not fail the command


class Timed:
    """Logs how long a block took, with the `result` that the block may set. `announce` logs its start too."""

    def __init__(self, what: str, *, announce: bool = False) -> None:
        self._what, self._began = what, time.monotonic()
        self.result: int | str = "done"
        if announce:
            log(f"{what}...")

    def __enter__(self) -> "Timed":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if ENABLED:
            result = failure.__name__ if failure else self.result
            log(f"{self._what}: {result} ({(time.monotonic() - self._began) * 1000:.0f} ms)")
