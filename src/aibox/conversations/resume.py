"""Resume a conversation in a terminal: this one, or a new window."""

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
from aibox.conversations.catalog import open_catalog
from aibox.conversations.inside import corpus, model
from aibox.conversations.inside.model import Conversation, Place
from aibox.conversations.inside.sources import HOST
from aibox.core.errors import AiboxError, UsageError
from aibox.core.names import Project

# Each terminal, with the options that go before the command.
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
# A new window on macOS inherits no variables, and these decide which aibox, engine and store it uses.
_INHERITED_PREFIXES = ("PATH", "_AIBOX_", "AIBOX_", "DOCKER_", "XDG_")
_FALLBACK_HINT = "Copy the command, and run it in a terminal of your own."


def find(context: Context, name: str, all_contexts: bool) -> tuple[Context, Conversation]:
    """Look in each runtime's store. The returned context is set to the runtime that has it."""
    with context.ui.step("Reading conversations") as step:
        if all_contexts:
            return context, open_catalog(context, [], True, step).listing().find(name)
        errors = []
        for runtime in context.runtimes:
            there = context.with_options(runtime=runtime.name)
            listing = open_catalog(there, step=step).listing()
            try:
                return there, listing.find(name)
            except AiboxError as error:
                errors.append(error)
        raise errors[0]


def arguments(
    context: Context, conversation: Conversation, more: Sequence[str] = (), *, detach: bool = False
) -> list[str]:
    """The arguments of the aibox command that resumes it. `more` are for the agent."""
    if not (argv := model.resume_arguments(conversation)):
        if conversation.origin == HOST and conversation.project:
            require_folder(conversation.project)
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
    argv = [*context.runtime_options, *(["--detach"] if detach else []), *argv, *more]
    if context.with_options(directory=conversation.project).project.path != conversation.project:
        raise AiboxError(
            f"that conversation is in the sandbox that {conversation.project} had before `whole_repository`",
            f"To take it up there: AIBOX_WHOLE_REPOSITORY=false aibox {shlex.join(argv)}",
        )
    return argv


def places(context: Context) -> list[Place]:
    """The sandboxes that the store has, if their project's folder is still there."""
    sandboxes = context.runtime.store.listing(corpus.sandboxes)
    return [Place(project, workspace) for project, workspace in sandboxes if os.path.isdir(project)]


def context_for(context: Context, project: str, workspace: str | None) -> Context:
    require_folder(project)
    # The runtime whose store has the conversation, whatever that project's config says.
    there = context.with_options(directory=project, workspace=workspace, runtime=context.runtime.name)
    there.project = Project(project)  # even if `whole_repository` was set since
    return there


def require_folder(project: str) -> None:
    if not os.path.isdir(project):
        raise AiboxError(
            f"the project's folder, {project}, is gone",
            f"If it has moved, run: aibox migrate --map {shlex.quote(project)}=NEW",
        )


def open_window(argv: Sequence[str], platform: str = sys.platform) -> None:
    wrapped = ["/bin/sh", str(Path(__file__).with_name("window.sh")), *argv]
    command = _on_macos(wrapped) if platform == "darwin" else _on_linux(wrapped)
    nothing = subprocess.DEVNULL
    # Most terminals keep running until their window closes.
    with tempfile.TemporaryFile() as log, suppress(subprocess.TimeoutExpired):
        if subprocess.Popen(command, stdin=nothing, stdout=log, stderr=log, start_new_session=True).wait(1):
            output = os.pread(log.fileno(), 300, 0).decode(errors="replace").strip()
            raise AiboxError(
                f"{command[0]} opened no window: {output or 'it gave no reason'}", _FALLBACK_HINT
            )


def _on_linux(argv: list[str]) -> list[str]:
    names = [os.environ.get("TERMINAL", ""), *_TERMINALS]
    if (current := os.environ.get("TERM_PROGRAM", "").lower()) in _TERMINALS:
        names.insert(1, current)
    for name in names:
        if name and shutil.which(name):
            return [name, *_TERMINALS.get(os.path.basename(name), ["-e"]), *argv]
    raise AiboxError("no terminal program was found", f"Set TERMINAL to yours. Or: {_FALLBACK_HINT}")


def _on_macos(argv: list[str]) -> list[str]:
    """Ghostty and Terminal both run a script that they are asked to open."""
    inherited = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith(_INHERITED_PREFIXES)
    ]
    descriptor, path = tempfile.mkstemp(prefix="aibox-", suffix=".command")
    lines = [
        "#!/bin/sh",
        shlex.join(["/bin/rm", path]),
        shlex.join(["exec", "/usr/bin/env", *inherited, *argv]),
    ]
    with os.fdopen(descriptor, "wb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))
    os.chmod(path, 0o700)
    installed = any((folder / "Applications/Ghostty.app").exists() for folder in (Path("/"), Path.home()))
    ghostty = installed and os.environ.get("TERM_PROGRAM") != "Apple_Terminal"
    return ["open", "-a", "Ghostty" if ghostty else "Terminal", path]
