"""Pick the runtime."""

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core.errors import Unsupported
from aibox.core.ui import Ui
from aibox.runtimes.protocol import Runtime


def choose(folders: Folders, settings: Settings, context: str | None, ui: Ui) -> Runtime:
    if settings.runtime == "bwrap":
        raise Unsupported("this aibox has no bwrap runtime", "Use `--runtime docker`.")
    from aibox.runtimes.docker.runtime import DockerRuntime

    return DockerRuntime(folders, settings, context, ui)
