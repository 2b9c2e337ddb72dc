"""Let a launch go on in the background, once its program has started.

The fork comes first, since on macOS a process that has used threads cannot fork safely. Until it is
released, the child has the terminal, for its progress, its questions and its errors.
"""

import os
import sys

_to_parent = -1


def split() -> None:
    """Returns in the child. The parent prints the line given to `release`, or exits as the child does."""
    global _to_parent
    from_child, _to_parent = os.pipe()
    if not (child := os.fork()):
        os.closerange(3, _to_parent)  # or a caller that waits for EOF on an inherited pipe would hang
        os.closerange(_to_parent + 1, 256)
        return
    os.close(_to_parent)
    while True:
        try:
            if line := os.read(from_child, 4096):
                os.write(1, line)
                if os.isatty(1) and os.isatty(2):
                    os.write(2, b"`aibox attach` joins it, and `aibox peek` shows its screen.\n")
                os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            os._exit(code if code >= 0 else 128 - code)
        except KeyboardInterrupt:
            if os.getsid(child) == child:  # the child has left the terminal, and got no SIGINT
                os._exit(130)


def leave_terminal() -> None:
    """From here on, neither Ctrl-C nor a closed terminal reaches this process or its children."""
    if os.getsid(0) != os.getpid():
        os.setsid()


def release(line: str) -> None:
    """Close the standard streams, and let the parent print this line and exit."""
    sys.stderr.flush()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    try:
        os.write(_to_parent, f"{line}\n".encode())
    except BrokenPipeError:
        return  # the parent was killed, and `aibox ps` shows the program
