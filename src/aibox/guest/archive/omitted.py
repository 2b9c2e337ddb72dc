"""What a backup leaves out: programs and downloads that come back by themselves."""

import re
from collections.abc import Callable

from aibox.guest.archive import manifest
from aibox.store import layout
from aibox.store.inside import swap

IN_THE_STORE = (layout.AGENTS, layout.CACHE, "shared/claude-app")

_HOME = r"projects/[^/]+/(?:workspaces/[^/]+/)?home/"


def omitted(version: int | None) -> Callable[[str], bool]:
    """A test for the paths of a store with this layout."""
    # The root of an old store is a home, where `cache` can be the user's own.
    current = version == layout.VERSION
    whole = {manifest.MANIFEST, manifest.CHECKSUMS, *IN_THE_STORE} - (set() if current else {layout.CACHE})
    in_a_home = re.compile(f"(?:{_HOME})?(?:{'|'.join(map(re.escape, layout.HOME_CACHES))})").fullmatch

    def test(path: str) -> bool:
        if path.endswith(layout.HOME_CACHES):
            return bool(in_a_home(path))
        return path in whole or ("/" not in path and swap.is_scaffolding(path))

    return test
