"""The files that aibox puts into every sandbox."""

from pathlib import Path

import aibox.guest
from aibox.guest.agents import AGENTS

GUEST = Path(aibox.guest.__file__).parent
# In the package when it comes from a wheel, and at the top of a checkout.
IMAGES = next(path for path in (GUEST.parent / "images", GUEST.parents[2] / "images") if path.is_dir())


def files() -> dict[str, Path]:
    """Each file's source, by its place: `etc/` goes over /etc, and `bin/` and `lib/` go in /.aibox."""
    found = {f"bin/{name}": IMAGES / "bin/aibox-agent" for name in AGENTS}
    for place, folder in {
        **{name: IMAGES / name for name in ("bin", "etc", "lib")},
        "lib/aibox/guest": GUEST,
    }.items():
        for path in folder.rglob("*"):
            if not {"__pycache__", ".DS_Store"}.intersection(path.parts) and path.is_file():
                found[f"{place}/{path.relative_to(folder)}"] = path
    return dict(sorted(found.items()))


def editable() -> list[str]:
    """The files that can change without aibox being installed again: in a checkout, all of them."""
    installed = IMAGES.parent == GUEST.parent
    return [] if installed else [str(path) for path in (IMAGES / "Dockerfile", *files().values())]
