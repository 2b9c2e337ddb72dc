"""What every use case starts from. Each part is worked out when it is first needed."""

import os
import sys
import time
from functools import cached_property
from pathlib import Path

from aibox.config import load
from aibox.config.folders import Folders
from aibox.config.load import Config
from aibox.config.model import Settings
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError, UsageError
from aibox.core.guard import SECRETS, Guard
from aibox.core.names import Project, Sandbox, valid_label
from aibox.core.ui import Ui
from aibox.host import folder_names
from aibox.runtimes.choose import choose, others
from aibox.runtimes.protocol import Runtime


class Context:
    def __init__(self, options: Options, ui: Ui) -> None:
        self.options = options
        self.ui = ui
        self.began = time.time_ns()  # nothing was read before this

    @cached_property
    def folders(self) -> Folders:
        return Folders.find()

    @cached_property
    def folder(self) -> str:
        """The project's folder as the user wrote it, links and all. It need not exist."""
        given = os.path.expanduser(self.options.directory or ".")
        logical = os.environ.get("PWD", "")
        try:
            here = "/" if os.path.isabs(given) else os.getcwd()
        except FileNotFoundError as error:
            if os.path.isabs(logical) and not os.path.lexists(logical):  # its sandbox may still run
                return str(Path(logical, given))
            raise AiboxError(
                "the current folder has been deleted", 'If it was made again, run: cd "$PWD"'
            ) from error
        same = os.path.isabs(logical) and os.path.realpath(logical) == here and ".." not in Path(given).parts
        return str(Path(logical if same else here, given))

    @cached_property
    def project(self) -> Project:
        return Project(folder_names.resolved(self.folder))

    @cached_property
    def sandbox(self) -> Sandbox:
        name = self.options.workspace
        if self.options.copy:
            if name:
                raise UsageError(
                    "--copy does not go with --workspace", "A workspace is a copy that has a name."
                )
            name = f"copy-{os.urandom(3).hex()}"
        return Sandbox(self.project, valid_label(name, "a workspace's name") if name else None)

    @cached_property
    def config(self) -> Config:
        try:
            project = self.project.path
        except AiboxError:  # the current folder is gone, and many commands need none
            project = "/"
        return load.load(self.folders, project, self.options)

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @cached_property
    def runtime(self) -> Runtime:
        return choose(self.folders, self.settings, self.options.context, self.ui)

    @cached_property
    def runtimes(self) -> list[Runtime]:
        """Every runtime that is in use on this machine, unless an option names one."""
        named = self.options.runtime or self.options.context
        return [self.runtime, *([] if named else others(self.runtime, self.folders, self.settings, self.ui))]

    @cached_property
    def guard(self) -> Guard:
        homes = _spellings([Path.home(), *_account_home()])
        return Guard(
            homes,
            secrets=_spellings([Path(home, name) for home in homes for name in SECRETS]),
            own=_spellings([*self.folders.own, *map(Path, self.runtime.guarded())]),
            ignore_case=sys.platform == "darwin",
        )

    def require_project(self) -> None:
        """Check that this folder may be given to a sandbox."""
        if not os.path.isdir(self.project.path):
            problem = "is not a folder" if os.path.exists(self.project.path) else "does not exist"
            raise UsageError(f"{self.folder} {problem}", "Give -C the folder of a project.")
        if objection := self.guard.objection(os.path.normpath(self.folder), self.project.path):
            raise AiboxError(
                f"{self.folder} cannot be a project: {objection}",
                "Nothing was run. Go to a project's own folder, or name one with -C.",
            )


def _spellings(paths: list[Path]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(form for path in paths for form in folder_names.spellings(path)))


def _account_home() -> list[Path]:
    """The home in the user's account, which HOME may have been pointed away from."""
    import pwd

    try:
        home = Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return []
    return [home] if home.parent != home else []
