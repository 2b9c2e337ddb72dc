"""Projects and sandboxes, and what they are called."""

import hashlib
import os.path
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from aibox.core.errors import UsageError

DEFAULT_NAMESPACE = "aibox"
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?")


@dataclass(frozen=True)
class Project:
    """A host folder, by its resolved path."""

    path: str

    @property
    def hash6(self) -> str:
        return hash6(self.path)

    @property
    def slug(self) -> str:
        """In the names of containers, which take only ASCII."""
        return re.sub(r"[^a-z0-9-]", "-", os.path.basename(self.path).lower())

    @property
    def name(self) -> str:
        """For people: the slug, but in the folder's own script. macOS may store its accents apart."""
        folder = unicodedata.normalize("NFC", os.path.basename(self.path).lower())
        return re.sub(r"(?=[ -~])[^a-z0-9]", "-", "".join(it if it.isprintable() else "-" for it in folder))


@dataclass(frozen=True)
class Sandbox:
    """Where a project's programs run: on the real folder, or in a workspace."""

    project: Project
    workspace: str | None = None

    @property
    def id(self) -> str:
        """Short and unique, for file names."""
        return self.project.hash6 + self._suffix

    @property
    def name(self) -> str:
        """For people. Two projects may share one: see `distinct_names`."""
        return self.project.name + self._suffix

    @property
    def aliases(self) -> tuple[str, ...]:
        """Other names that it answers to: with its hash, and in ASCII."""
        slug = self.project.slug
        return f"{self.project.name}-{self.id}", f"{slug}-{self.id}", slug + self._suffix

    def container(self, namespace: str) -> str:
        return f"{namespace}-{self.project.slug}-{self.id}"

    @property
    def _suffix(self) -> str:
        return f"-{self.workspace}" if self.workspace else ""


def distinct_names(sandboxes: Iterable[Sandbox]) -> dict[Sandbox, str]:
    """Names to show side by side. A project that shares one gets its hash in all of them: shop-3fa91c-fix."""
    names = {sandbox: sandbox.name for sandbox in sandboxes}
    for _ in range(2):  # a folder may be called what another has just become
        counts = Counter(names.values())
        shared = {sandbox.project for sandbox, name in names.items() if counts[name] > 1}
        names |= {one: f"{one.project.name}-{one.id}" for one in names if one.project in shared}
    return names


def hash6(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:6]


def valid_label(name: str, what: str) -> str:
    """Check a name that becomes part of host names, container names and paths."""
    if not _LABEL.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be {what}",
            "Use up to 32 lower-case letters, digits and inner dashes, as in fix-login.",
        )
    return name
