"""What images and containers need on a company's network: its certificates, and the way to its proxy."""

import os
from collections.abc import Sequence

from aibox.core import variables
from aibox.runtimes import shipped

HOST = "host.docker.internal"
HOST_ENTRY = f"{HOST}:host-gateway"  # Docker Engine on Linux knows that name only if it is told


def trust_files(certificates: Sequence[str]) -> dict[str, bytes]:
    """The build context of a layer that trusts these authorities."""
    files = {f"certificates/{number}.crt": text.encode() for number, text in enumerate(certificates)}
    return files | {"Dockerfile": (shipped.IMAGES / "trust.dockerfile").read_bytes()}


def build_variables() -> dict[str, str]:
    """For the `docker` client, so that no password of a proxy stands on a command line."""
    return variables.passed_on(dict(os.environ), HOST)


def build_options() -> list[str]:
    """Docker keeps these arguments out of the image, its history and its cache."""
    env = build_variables()
    options = [f"--build-arg={name}" for name in env if name.lower().endswith("_proxy")]
    return options + [f"--add-host={HOST_ENTRY}"] * any(HOST in value for value in env.values())
