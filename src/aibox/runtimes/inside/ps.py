"""List a container's other processes, as `ps -eo pid,ppid,sess,etimes,stat,args` would if it had one."""

import os
from contextlib import suppress

from aibox.core import processes


def main(_: list[str]) -> int:
    now = processes.Process(os.getpid()).started
    for process in processes.table():
        if process.pid == os.getpid() or process.is_zombie:
            continue
        with suppress(OSError):  # it has just ended
            age = max(now - process.started, 0) // os.sysconf("SC_CLK_TCK")
            print(process.pid, process.parent, process.session, age, "R", *process.command_line().split())
    return 0
