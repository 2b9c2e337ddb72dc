"""A system call filter that only keeps a program from typing into the user's terminal.

bubblewrap's own remedy, a new session, would break resizing and job control.
"""

import platform
import struct

from aibox.core.errors import Unsupported

_TYPING = (0x5412, 0x541C)  # the requests TIOCSTI, and TIOCLINUX, which pastes on a virtual console
# For each machine: every convention that its kernel may take calls in, and the numbers of `ioctl` there.
_IOCTL: dict[str, dict[int, tuple[int, ...]]] = {
    "x86_64": {0xC000003E: (16, 0x40000010, 0x40000202), 0x40000003: (54,)},
    "aarch64": {0xC00000B7: (29,), 0x40000028: (54,)},
    "armv7l": {0x40000028: (54,)},
    "riscv64": {0xC00000F3: (29,), 0x400000F3: (29,)},
}
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
# Offsets in `struct seccomp_data`. The kernel reads only the low half of a request, and so does the filter.
_NUMBER, _CONVENTION, _REQUEST = 0, 4, 24
_ALLOW, _DENY, _KILL = 0x7FFF0000, 0x00050001, 0x80000000


def seccomp_filter() -> bytes:
    if (machine := platform.machine()) not in _IOCTL:
        raise Unsupported(f"the bwrap runtime does not support {machine}", "Use `--runtime docker`.")
    steps = [_step(_LOAD, _CONVENTION)]
    for convention, numbers in _IOCTL[machine].items():
        block = _check(numbers)
        steps += [_step(_IF_EQUAL, convention, otherwise=len(block)), *block]
    return b"".join([*steps, _step(_RETURN, _KILL)])


def _check(numbers: tuple[int, ...]) -> list[bytes]:
    return [
        _step(_LOAD, _NUMBER),
        *_allow_unless(numbers),
        _step(_LOAD, _REQUEST),
        *_allow_unless(_TYPING),
        _step(_RETURN, _DENY),
    ]


def _allow_unless(values: tuple[int, ...]) -> list[bytes]:
    tests = [_step(_IF_EQUAL, value, then=len(values) - index) for index, value in enumerate(values)]
    return [*tests, _step(_RETURN, _ALLOW)]


def _step(code: int, value: int, *, then: int = 0, otherwise: int = 0) -> bytes:
    """One BPF instruction. `then` and `otherwise` are how many to skip."""
    return struct.pack("HBBI", code, then, otherwise, value)
