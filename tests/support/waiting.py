import time


def until(condition, what="the condition", seconds=90):
    """Wait for a condition, and return its value. `what` may be a function, to describe the failure."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.05)
    return value
