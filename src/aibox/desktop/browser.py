"""Open a link in this machine's browser. usage: URL

It takes a process of its own: `webbrowser` may wait for the browser to end, and lends it the terminal.
"""

import os
import signal
import subprocess
import sys
import webbrowser
from contextlib import suppress
from threading import Thread

from aibox.core.errors import AiboxError
from aibox.desktop.keys import on_wsl
from aibox.desktop.programs import powershell
from aibox.host.self_command import PYTHON

_FAILS_WITHIN_S = 5


def show(url: str, env: dict[str, str]) -> None:
    env = {name: value for name, value in env.items() if name != "TERM"}  # or it might choose lynx
    argv = [*PYTHON, __name__, url]
    if on_wsl() and "BROWSER" not in env:
        argv, env = powershell("Start-Process $env:AIBOX_LINK", env, AIBOX_LINK=url)
    missing = AiboxError(
        "the host has no browser that starts", "Open the link yourself, or set BROWSER there."
    )
    try:
        with open(os.devnull, "r+b") as null:
            opener = subprocess.Popen(
                argv, stdin=null, stdout=null, stderr=null, cwd="/", env=env, start_new_session=True
            )
    except OSError as error:
        raise missing from error
    with suppress(subprocess.TimeoutExpired):
        if opener.wait(_FAILS_WITHIN_S):
            raise missing
    Thread(target=opener.wait, daemon=True).start()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # the channel's threads have some blocked
    sys.exit(not webbrowser.open(sys.argv[1]))
