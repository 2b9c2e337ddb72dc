"""A project with checkpoints and no sandbox: the companion is real, and a run is a block of the test."""

import io
import os
import stat
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from tempfile import TemporaryFile
from unittest.mock import patch

from aibox.checkpoints import planning
from aibox.checkpoints.timeline import Timeline
from aibox.cli import main
from aibox.console.terminal import Terminal
from aibox.context import Context
from aibox.core import arguments, calls
from aibox.core.errors import AiboxError
from aibox.runtimes.entry import Run
from tests.workspaces.plain import sh

# Work of every kind that exists nowhere else.
WORK = """
git init -qb main; mkdir src; seq 1 30 >src/a; echo b >src/b; echo '*.env' >.gitignore
git add -A; git commit -qm first; git update-ref refs/remotes/origin/main HEAD
echo unpushed >src/c; git add -A; git commit -qm second; git branch topic
echo stashed >>src/b; git stash -q
echo staged >src/d; git add src/d
echo uncommitted >>src/a; echo untracked >notes; echo ignored >local.env; chmod 600 local.env
ln -s src/a link; mkdir empty; printf '#!/bin/sh\\n' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push
"""


def contents(top):
    """Every path below a folder, with its mode and its bytes."""
    found = {}
    for folder, subfolders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in (*subfolders, *files)):
            mode = os.lstat(path).st_mode
            found[os.path.relpath(path, top)] = oct(mode), os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, top)] = oct(mode), file.read()
    return found


class Folder:
    def __init__(self, path):
        self.path, self.said = path, ""
        path.mkdir(parents=True, exist_ok=True)

    @property
    def context(self):
        return Context(arguments.parse(["-C", str(self.path)]).options, Terminal())

    @property
    def timeline(self):
        return Timeline(planning.folder_of(self.context))

    @property
    def ids(self):
        return [one.id for one in self.timeline.read() if one.id]

    def sh(self, line):
        return sh(self.path, line)

    @contextmanager
    def running(self, program="claude"):
        """Gives a function that asks for a checkpoint, as a sandbox does."""
        context = self.context
        run = Run(str(self.path), (), arguments.Options(), [program], {})
        [companion] = planning.companions(context, context.sandbox)
        with redirect_stderr(io.StringIO()) as said, calls.make(companion, run):

            def ask(kind="turn", number=0, worked_ms=10**9):
                call, _ = run.handlers["wait" if kind == "wait" else "checkpoint"]
                fields = ("claude", number, worked_ms) if kind == "wait" else (kind, "claude", number)
                return calls.function_of(call)(run, *call[2], *fields)

            yield ask
        self.said = said.getvalue()

    def run(self, line, program="claude"):
        """Returns what aibox said."""
        with self.running(program):
            self.sh(line)
        return self.said

    def aibox(self, *args):
        """Returns all that it printed, or its error."""
        argv = ["-C", str(self.path), *map(str, args)]
        with TemporaryFile("w+") as output, patch.object(sys, "argv", ["aibox", *argv]):
            with redirect_stdout(output), redirect_stderr(output), suppress(SystemExit):
                try:
                    main.run(arguments.parse(argv))
                except AiboxError as error:
                    print(f"error: {error.message}\n{error.hint}")
            output.seek(0)
            return output.read()

    def undo(self, *args):
        return self.aibox("undo", "--yes", *args)
