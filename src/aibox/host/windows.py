"""Open a terminal window that runs a command. Its words are never read as shell or AppleScript."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aibox.core.errors import AiboxError

# Each terminal, with what it wants before an argv.
_TERMINALS = {
    "xdg-terminal-exec": [],
    "ghostty": ["-e"],
    "kitty": [],
    "wezterm": ["start", "--"],
    "alacritty": ["-e"],
    "foot": [],
    "ptyxis": ["--"],
    "gnome-terminal": ["--"],
    "kgx": ["--"],
    "konsole": ["-e"],
    "xfce4-terminal": ["-x"],
    "mate-terminal": ["-x"],
    "x-terminal-emulator": ["-e"],
    "xterm": ["-e"],
}
# A new window on macOS starts afresh, and these decide which aibox, engine and store it would use.
_CARRIED = ("PATH", "AIBOX_", "DOCKER_", "XDG_")
_INSTEAD = "Copy the command, and run it in a terminal of your own."


def open_window(argv: Sequence[str], platform: str = sys.platform) -> None:
    held = ["/bin/sh", str(Path(__file__).with_name("window.sh")), *argv]
    command = _on_macos(held) if platform == "darwin" else _on_linux(held)
    nothing = subprocess.DEVNULL
    with (
        tempfile.TemporaryFile() as log,
        suppress(subprocess.TimeoutExpired),
    ):  # most run on with their window
        if subprocess.Popen(command, stdin=nothing, stdout=log, stderr=log, start_new_session=True).wait(1):
            said = os.pread(log.fileno(), 300, 0).decode(errors="replace").strip()
            raise AiboxError(f"{command[0]} opened no window: {said or 'it gave no reason'}", _INSTEAD)


def _on_linux(argv: list[str]) -> list[str]:
    names = [os.environ.get("TERMINAL", ""), *_TERMINALS]
    if (current := os.environ.get("TERM_PROGRAM", "").lower()) in _TERMINALS:
        names.insert(1, current)
    for name in names:
        if name and shutil.which(name):
            return [name, *_TERMINALS.get(os.path.basename(name), ["-e"]), *argv]
    raise AiboxError("no terminal program was found", f"Set TERMINAL to yours. Or: {_INSTEAD}")


def _on_macos(argv: list[str]) -> list[str]:
    """Both terminals run a file that they are asked to open."""
    carried = [f"{name}={value}" for name, value in os.environ.items() if name.startswith(_CARRIED)]
    descriptor, path = tempfile.mkstemp(prefix="aibox-", suffix=".command")
    lines = [
        "#!/bin/sh",
        shlex.join(["/bin/rm", path]),
        shlex.join(["exec", "/usr/bin/env", *carried, *argv]),
    ]
    with os.fdopen(descriptor, "wb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))
    os.chmod(path, 0o700)
    installed = any((folder / "Applications/Ghostty.app").exists() for folder in (Path("/"), Path.home()))
    ghostty = installed and os.environ.get("TERM_PROGRAM") != "Apple_Terminal"
    return ["open", "-a", "Ghostty" if ghostty else "Terminal", path]
