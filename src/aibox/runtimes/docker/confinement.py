"""Keep a build from reaching this machine, when a sandbox may have written its Dockerfile.

The builder enforces all this, so it holds for an image's triggers and a feature's lines too.
"""

import hashlib
import json
import os
from pathlib import Path

from aibox.core import variables
from aibox.core.files import write_whole
from aibox.core.plan import Recipe
from aibox.runtimes.docker import endpoint

LABEL = "aibox.confined"  # on such an image, those on top of it, and their containers

# The engine itself downloads for an ADD, which reaches even this machine's loopback. The last rule wins.
_RULES = {
    **dict.fromkeys(("http://*", "https://*", "git://*"), "DENY"),
    "http://buildkit-session/*": "ALLOW",  # the context comes that way
}


def options(recipe: Recipe) -> list[str]:
    if not recipe.is_confined:
        return []
    found = [f"--label={LABEL}=1"]
    if own := recipe.confinement:
        # With no namespace, a cache mount would be shared with all the user's other builds.
        namespace = hashlib.sha256(os.fsencode(own.owner)).hexdigest()
        found.append(f"--build-arg=BUILDKIT_CACHE_MOUNT_NS=aibox-{namespace}")
    if (own and own.offline) or recipe.adapts:  # the adapter runs the image's shell, and downloads nothing
        found.append("--network=none")
    return found


def is_routed(recipe: Recipe) -> bool:
    """Whether its steps may have the internet, but no more than a sandbox."""
    offline = recipe.adapts or (recipe.confinement and recipe.confinement.offline)
    return (recipe.is_confined or recipe.kind == "kit") and not offline


def client_variables(folder: Path) -> dict[str, str]:
    """`folder` is one of aibox's own."""
    rules = [{"action": action, "selector": {"identifier": source}} for source, action in _RULES.items()]
    write_whole(policy := folder / "source-policy.json", json.dumps({"rules": rules}).encode())
    return {"DOCKER_BUILDKIT": "1", "EXPERIMENTAL_BUILDKIT_SOURCE_POLICY": str(policy)}


def proxies(given: dict[str, str]) -> dict[str, str]:
    """With no passwords. That takes replacing those that the client would add from its own config."""
    configured = {name: url for name, url in endpoint.configured_proxies() if "@" in url}
    both_cases = configured | {name.upper(): url for name, url in configured.items()}
    return variables.without_logins(both_cases | given)
