"""Run the desktop's own programs, from where packages put them.

The user's PATH may have a project's `.venv/bin`, in which a sandbox could plant an `xclip`. Reading the
settings to find such folders would be too slow for a key press.
"""

import os
import shutil
import subprocess

TIMEOUT_S = 10  # the owner of a clipboard may hang

_FOLDERS = (
    *("/usr/local/bin", "/usr/bin", "/bin", "/home/linuxbrew/.linuxbrew/bin"),
    *("/run/current-system/sw/bin", "/etc/profiles/per-user/$USER/bin", "$HOME/.nix-profile/bin"),
)
_PATH = os.path.expandvars(os.pathsep.join(_FOLDERS))


def has(name: str) -> bool:
    return bool(shutil.which(name, path=_PATH))


def output(*argv: str) -> bytes:
    """What a program prints, or nothing if it fails."""
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_S,
            env=os.environ | {"PATH": _PATH},
            cwd="/",  # Windows looks for libraries in the current folder
        )
    except (OSError, subprocess.TimeoutExpired):
        return b""
    return b"" if done.returncode else done.stdout


def powershell(script: str, env: dict[str, str], **texts: str) -> tuple[list[str], dict[str, str]]:
    """On WSL: a command and its environment. The texts travel as variables, so none is read as code."""
    argv = ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", script]
    return argv, {**env, **texts, "WSLENV": ":".join(texts)}
