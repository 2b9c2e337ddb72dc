"""The helper container that jobs share. usage: `helper wait LOCK SECONDS`, and `helper job LOCK ROOT`

Each job holds LOCK shared. The container's main process takes it exclusively, marks it as closed, and exits.
So the container never ends under a job, and a job that comes too late does not begin.
"""

import fcntl
import os
import signal

BEGUN = b"\0"  # a job's first output


def main(args: list[str]) -> int:
    action, path, argument = args
    lock = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    return _wait(lock, float(argument)) if action == "wait" else _run_job(lock, argument)


def _wait(lock: int, seconds: float) -> int:
    """Return when no job runs, and either none has begun for that long or SIGTERM has come."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    while True:
        last_job = os.fstat(lock).st_mtime_ns
        stopped = signal.sigtimedwait({signal.SIGTERM}, seconds)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stopped or os.fstat(lock).st_mtime_ns == last_job:
            os.write(lock, b"closed")  # the kernel frees the lock before it kills the container's processes
            return 0
        fcntl.flock(lock, fcntl.LOCK_UN)


def _run_job(lock: int, root: str) -> int:
    fcntl.flock(lock, fcntl.LOCK_SH)
    if os.fstat(lock).st_size:
        return 1
    os.utime(lock)
    os.write(1, BEGUN)
    from aibox.store.inside import job  # only here, which keeps the waiting process small

    return job.main([root])
