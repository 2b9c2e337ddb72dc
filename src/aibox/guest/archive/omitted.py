"""What a backup leaves out: programs and downloads that come back by themselves."""

import re
from collections.abc import Callable

from aibox.guest.archive import manifest
from aibox.guest.store import layout, swap

# Named one by one, because `~/.cache` as a whole also holds tokens and results that nothing brings back.
IN_EACH_HOME = (
    ".bun/install/cache",
    ".cache/Cypress",
    ".cache/composer",
    ".cache/deno",
    ".cache/electron",
    ".cache/go-build",
    ".cache/ms-playwright",
    ".cache/node-gyp",
    ".cache/node/corepack",
    ".cache/pip",
    ".cache/pnpm",
    ".cache/puppeteer",
    ".cache/uv",
    ".cache/yarn",
    ".cargo/registry",
    ".gradle/caches",
    ".local/share/claude/versions",
    ".npm/_cacache",
    ".npm/_npx",
    "go/pkg/mod",
)
IN_THE_STORE = (layout.AGENTS, layout.CACHE, "shared/claude-app")

_HOME = r"projects/[^/]+/(?:workspaces/[^/]+/)?home/"


def omitted(version: int | None) -> Callable[[str], bool]:
    """A test for the paths of a store with this layout."""
    # The root of an old store is a home, where `cache` can be the user's own.
    current = version == layout.VERSION
    whole = {manifest.MANIFEST, manifest.CHECKSUMS, *IN_THE_STORE} - (set() if current else {layout.CACHE})
    in_a_home = re.compile(f"(?:{_HOME})?(?:{'|'.join(map(re.escape, IN_EACH_HOME))})").fullmatch

    def test(path: str) -> bool:
        if path.endswith(IN_EACH_HOME):
            return bool(in_a_home(path))
        return path in whole or ("/" not in path and swap.is_scaffolding(path))

    return test
