"""Wait for what another process of the sandbox does."""

import time
from collections.abc import Callable

PATIENCE = 30  # seconds


def wait(condition: Callable[[], object], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
