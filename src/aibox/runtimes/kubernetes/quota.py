"""Limits for aibox's own containers, where a namespace's quota takes none without.

Elsewhere they have none, since one helper and one gateway serve any number of sandboxes.
"""

from copy import deepcopy
from typing import Any

from aibox.runtimes.kubernetes.enter import CONTAINER

_RELAY = {"cpu": "250m", "memory": "256Mi"}
_USUAL = {"cpu": "1", "memory": "1Gi"}
# By the container's name. How many cores a sandbox gets is for the user to say.
_LIMITS = {"network": _RELAY, "bridge": _RELAY, CONTAINER: {}}


def with_limits(pod: dict[str, Any], refusal: str) -> dict[str, Any]:
    """The pod with those that the cluster's `refusal` asks for."""
    pod, asked = deepcopy(pod), refusal.partition("must specify")[2]
    for container in pod["spec"]["containers"]:
        for kind, limit in _LIMITS.get(container["name"], _USUAL).items():
            if f"limits.{kind}" in asked:
                container["resources"].setdefault("limits", {}).setdefault(kind, limit)
    return pod
