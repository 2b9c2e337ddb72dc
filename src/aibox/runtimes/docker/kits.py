"""A kit's part of the image: one Recipe on top of another."""

import json
import shlex
from dataclasses import asdict

from aibox.core import inside
from aibox.core.kit import MANIFEST, Kit
from aibox.guest import services

KITS = "/.aibox/kits"


def build_context(kit: Kit) -> dict[str, bytes]:
    """Slow steps first, so that Docker keeps them when a later one changes. Empty if it has no step."""
    folder = f"{KITS}/{kit.name}"
    # Without kit.toml, a change of its variables or hosts builds nothing.
    own = {f"kit/{name}": data for name, data in kit.files.items() if name != MANIFEST}
    wanted = {
        f"services/{name}.json": json.dumps(asdict(service) | {"folder": folder}).encode()
        for name, service in kit.services.items()
    }
    steps = [f"RUN {inside.APT} install {' '.join(kit.packages)}"] if kit.packages else []
    steps += [f"COPY kit {folder}"] if own else [f"RUN mkdir -p {folder}"] if wanted else []
    if kit.setup:
        shell = "" if kit.files[kit.setup].startswith(b"#!") else "sh -e "
        script = shlex.quote(f"./{kit.setup}")
        steps.append(f"RUN cd {folder} && DEBIAN_FRONTEND=noninteractive {shell}{script}")
    if not steps:
        return {}
    steps.append(f"RUN {inside.APT} baseline && install -d -m 1777 {services.LOGS}")
    steps += [f"COPY services {services.WANTED}"] if wanted else []
    return own | wanted | {"Dockerfile": "\n".join(steps).encode()}
