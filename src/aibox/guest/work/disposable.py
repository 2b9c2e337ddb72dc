"""Dependency, build and cache folders: what tools can make again, and so is no work."""

from aibox.core.git import joined, split
from aibox.guest.work.checkouts import LIST_INDEX, Checkout

# Only tools write in these. docs/copies.md lists each set.
GENERATED = frozenset(
    """
    node_modules bower_components .pnpm-store .venv __pycache__ __pypackages__ .eggs .tox .nox
    .pytest_cache .mypy_cache .ruff_cache .hypothesis .gradle .next .nuxt .svelte-kit .astro .angular .turbo
    .vite .parcel-cache .nyc_output .dart_tool .stack-work .zig-cache
    """.split()  # noqa: SIM905
)
# People use these names too, so they count only where git ignores them.
DEPENDENCIES = frozenset(["vendor", "deps", "Pods", "venv", ".cache"])
OUTPUTS = frozenset(["build", "_build", ".build", "dist", "out", "target", "obj", "coverage", "htmlcov"])
AMBIGUOUS = DEPENDENCIES | OUTPUTS
_LISTED = GENERATED | AMBIGUOUS


def is_listed(name: str) -> bool:
    return name in _LISTED or name.endswith(".egg-info")


def in_listed(path: str) -> bool:
    """Whether a path has a listed name at any level."""
    return not _LISTED.isdisjoint(path.split("/")) or ".egg-info" in path


def is_generated(path: str) -> bool:
    return any(name in GENERATED or name.endswith(".egg-info") for name in path.split("/"))


class Rules:
    """What one checkout tracks and ignores. Paths are relative to the project."""

    def __init__(self, checkout: Checkout, excludes: str) -> None:
        self._checkout = checkout
        self._excludes = excludes
        self._git = checkout.stand_in()
        above = checkout.from_top(checkout.place)
        listing = split(self._git.run(*LIST_INDEX))
        self.tracked = {checkout.place + path[len(above) :] for path in listing if path.startswith(above)}

    def ignored(self, paths: list[str], *, folders: bool = False) -> set[str]:
        if not paths:
            return set()
        self._checkout.add_rules(self._git, paths, self._excludes)
        asked = {f"./{self._checkout.from_top(path)}": path for path in paths}
        for name in asked if folders else ():
            (self._git.folder / name).mkdir(parents=True, exist_ok=True)
        answer = self._git.run("check-ignore", "--no-index", "-z", "--stdin", feed=joined(asked), ok=(0, 1))
        return {asked[name] for name in split(answer)}
