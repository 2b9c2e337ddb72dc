"""Run the program that the host asks for on stdin. ../enter.py is the other side.

Every run starts here, so it is a script that imports nothing of aibox, and not even `os`.
"""

import posix
import signal
import sys
import time

_READY = b"/run/aibox/ready"
_ENTER = b"/.aibox/bin/aibox-enter"
_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)  # they are for the program, whose end we report
_DRAIN_S = 0.1


def _read(count: int) -> bytes:
    data = b""
    while len(data) < count:
        data += posix.read(0, count - len(data)) or sys.exit(1)
    return data


def _request() -> list[bytes]:
    posix.write(1, b"\0")
    return _read(int.from_bytes(_read(4))).split(b"\0")


def _request_on_terminal() -> list[bytes]:
    import termios

    usual = termios.tcgetattr(0)
    termios.tcsetattr(0, termios.TCSANOW, [0, *usual[1:3], 0, *usual[4:]])
    fields = _request()
    termios.tcsetattr(0, termios.TCSANOW, usual)
    rows, columns = map(int, fields[2].split())
    termios.tcsetwinsize(0, (rows, columns))
    return fields


def _become(argv: list[bytes], env: dict[bytes, bytes], on_terminal: bool) -> None:
    """It leads a session, as it would had the cluster started it."""
    posix.setsid()
    if on_terminal:
        _control_terminal("TIOCSCTTY")
    for ignored in (*_IGNORED, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    posix.write(1, b"\0")
    posix.execve(argv[0], argv, env)


def _control_terminal(request: str) -> None:
    import fcntl
    import termios

    fcntl.ioctl(0, getattr(termios, request), 0)


def _has_heirs(program: int) -> bool:
    """Whether a process that it left behind may have our output open."""
    outputs = {posix.readlink(f"/proc/self/fd/{stream}") for stream in (1, 2)}
    for pid in posix.listdir("/proc"):
        if pid.isdigit() and int(pid) > program:
            try:
                if outputs & {
                    posix.readlink(f"/proc/{pid}/fd/{it}") for it in posix.listdir(f"/proc/{pid}/fd")
                }:
                    return True
            except OSError:  # it is root's, or it has just closed a file
                return True
    return False


def main() -> int:
    on_terminal = posix.isatty(0)
    user, folder, _, farewell, *rest = _request_on_terminal() if on_terminal else _request()
    settings, argv = rest[: rest.index(b"")], rest[rest.index(b"") + 1 :]
    with open("/proc/self/environ", "rb") as file:  # as it was before Python chose a locale
        of_image = [one for one in file.read().split(b"\0") if one and not one.startswith(b"KUBERNETES_")]
    env = {name: value for name, _, value in (one.partition(b"=") for one in (*of_image, *settings))}

    while argv[0] == _ENTER and not posix.access(_READY, posix.F_OK):
        time.sleep(0.04)
    uid, gid = map(int, user.split(b":"))
    for stream in (0, 1, 2):
        posix.fchown(stream, uid, -1)  # or the program could not open /dev/stdout
    posix.setgroups([gid])
    posix.setgid(gid)
    posix.setuid(uid)
    posix.chdir(folder)
    for ignored in _IGNORED:
        signal.signal(ignored, signal.SIG_IGN)
    if on_terminal:
        _control_terminal("TIOCNOTTY")
    if not (program := posix.fork()):
        _become(argv, env, on_terminal)
    posix.close(0)
    code = posix.waitstatus_to_exitcode(posix.waitpid(program, 0)[1])
    code = code if code >= 0 else 128 - code
    # The cluster tells of an exit only once the output is closed, which a server left behind never does.
    if _has_heirs(program):
        time.sleep(_DRAIN_S)
        for stream in (1,) if on_terminal else (1, 2):
            posix.write(stream, b"%b%03d" % (farewell, code))
    return code


if __name__ == "__main__":
    posix._exit(main())
