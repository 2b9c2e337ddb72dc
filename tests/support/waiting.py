import time


def until(condition, what="the condition", seconds=90):
    """Wait for a condition, and return its value. `what` may be a function, to describe the failure."""
    asked = time.monotonic()
    deadline = asked + seconds
    while not (value := condition()):
        now = time.monotonic()
        assert now < deadline, f"gave up waiting for {what() if callable(what) else what}"
        # A costly question would otherwise take the processor from the very thing that it waits for.
        time.sleep(min(max(now - asked, 0.05), 2))
        asked = time.monotonic()
    return value
