"""Take a conversation up again in a terminal."""

import copy
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aibox.context import Context
from aibox.conversations.catalog import catalog_of
from aibox.conversations.inside import model
from aibox.conversations.inside.model import Conversation
from aibox.core.errors import AiboxError, UsageError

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


def find(context: Context, name: str, all_contexts: bool) -> tuple[Context, Conversation]:
    """Look in each runtime's store. The context that is returned names the one that has it."""
    with context.ui.step("Reading conversations") as step:
        if all_contexts:
            return context, catalog_of(context, [], True, step).listing().find(name)
        refusals = []
        for runtime in context.runtimes:
            options = copy.copy(context.options)
            options.runtime = runtime.name
            there = Context(options, context.ui)
            listing = catalog_of(there, [], False, step).listing()
            try:
                return there, listing.find(name)
            except AiboxError as refusal:
                refusals.append(refusal)
        raise refusals[0]


def arguments(
    context: Context, conversation: Conversation, more: Sequence[str] = (), *, detach: bool = False
) -> list[str]:
    """Those of the aibox command that resumes it. `more` are for the agent."""
    if not (words := model.arguments(conversation)):
        raise AiboxError(
            f"that conversation is from {conversation.origin}, and no sandbox can take it up",
            f"To read it: aibox sessions export {shlex.quote(conversation.id)}",
        )
    if conversation.program and (more or detach):
        raise UsageError(
            f"its agent is running already, so it cannot be given {more[0] if more else '--detach'}",
            f"Leave that out to join it, or use: aibox send {conversation.program} TEXT",
        )
    require_folder(str(conversation.project))
    words = [*chosen_engine(context), *(["--detach"] if detach else []), *words, *more]
    options = copy.copy(context.options)
    options.directory = conversation.project
    if Context(options, context.ui).project.path != conversation.project:
        raise AiboxError(
            f"that conversation is in the sandbox that {conversation.project} had before `whole_repository`",
            f"To take it up there: AIBOX_WHOLE_REPOSITORY=false aibox {shlex.join(words)}",
        )
    return words


def chosen_engine(context: Context) -> list[str]:
    given = {"--runtime": context.options.runtime, "--context": context.options.context}
    return [word for name, value in given.items() if value for word in (name, value)]


def require_folder(project: str) -> None:
    if not os.path.isdir(project):
        raise AiboxError(
            f"the project's folder, {project}, is gone",
            f"If it has moved, run: aibox migrate --map {shlex.quote(project)}=NEW",
        )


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
