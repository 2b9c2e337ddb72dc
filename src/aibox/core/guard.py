"""The host paths that no sandbox may be given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from aibox.core import inside
from aibox.core.agent import Agent

# Relative to the user's home.
_SECRETS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store", ".pki", ".oci"),
    *(".terraform.d", ".netrc", ".git-credentials", ".npmrc", ".pypirc"),
    *(".config/gcloud", ".config/gh", ".config/op", ".config/google-chrome", ".config/chromium", ".mozilla"),
    *(".local/share/keyrings", "Library/Keychains", "Library/Cookies", "Library/Group Containers"),
    *("Library/Application Support/Google/Chrome", "Library/Application Support/Firefox"),
    # The engines of a Mac. These hold their sockets or their volumes.
    *("Library/Containers/com.docker.docker", ".colima", ".config/colima", ".lima", ".orbstack", "OrbStack"),
)
_KERNEL = ("/proc", "/sys", "/dev", "/.aibox", inside.RUN)
# Mounted at its own path, one of these would cover the sandbox's system.
_SYSTEM = (
    *("/bin", "/sbin", "/lib", "/lib64", "/etc", "/private/etc"),
    *("/usr/bin", "/usr/lib", "/usr/local/bin"),
)


def secret_paths(agents: Mapping[str, Agent]) -> tuple[str, ...]:
    """What holds credentials in the user's home, relative to it."""
    return (*_SECRETS, *(path for agent in agents.values() for path in agent.secrets))


@dataclass(frozen=True)
class Guard:
    """Each list holds its paths both as written and as resolved."""

    homes: tuple[str, ...]
    secrets: tuple[str, ...]
    own: tuple[str, ...]  # aibox's settings and state, and what controls the runtime
    ignore_case: bool = False

    def objection(self, *spellings: str) -> str | None:
        """Why a path, given in each of its spellings, must stay outside."""
        for path in spellings:
            if path == "/":
                return "it is the whole machine"
            if home := self._held(path, self.homes):
                return "it is your home folder" if self._inside(path, home) else "it holds your home folder"
            if secret := self._touched(path, self.secrets):
                return f"it would expose the secrets in {secret}"
            if own := self._touched(path, self.own):
                return f"it would expose {own}, which controls the sandboxes"
            if system := self._touched(path, _KERNEL) or self._held(path, (*_SYSTEM, inside.HOME)):
                return f"it would cover the sandbox's own {system}"
        return None

    def _held(self, path: str, others: Iterable[str]) -> str | None:
        return next((other for other in others if self._inside(other, path)), None)

    def _touched(self, path: str, others: Iterable[str]) -> str | None:
        return next(
            (other for other in others if self._inside(other, path) or self._inside(path, other)), None
        )

    def _inside(self, path: str, folder: str) -> bool:
        if self.ignore_case:
            path, folder = path.casefold(), folder.casefold()
        return _parts(path)[: len(top := _parts(folder))] == top


@lru_cache(maxsize=1024)
def _parts(path: str) -> tuple[str, ...]:
    """A plan compares the same few paths thousands of times."""
    return PurePosixPath(path).parts
