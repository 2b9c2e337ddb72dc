"""A program in a sandbox would outlive aibox, and only another process can notice `kill -9`."""

import os

TYPE_CHECKING = False  # on the warm path, where `typing` is too slow to import
if TYPE_CHECKING:
    from collections.abc import Callable


class Watchdog:
    """A forked process that calls `hang_up` when the block or this process ends, unless it was stood down."""

    def __init__(self, hang_up: "Callable[[], None]", *, keep_stdout: bool = False) -> None:
        watched, self._held = os.pipe()
        if os.fork():
            os.close(watched)
            return
        try:
            os.setsid()
            # Whoever reads our output, or waits for our locks, must not wait for this process.
            os.dup2(watched, 0)
            os.closerange(2 if keep_stdout else 1, 256)
            if not os.read(0, 1):
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                hang_up()
        finally:
            os._exit(0)

    def stand_down(self) -> None:
        try:
            os.write(self._held, b".")
        except BrokenPipeError:
            return

    def __enter__(self) -> "Watchdog":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._held)
