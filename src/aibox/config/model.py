"""Every setting: its type, its default, and what it means. rules.py has what the types demand."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from aibox.core.arguments import AGENT_NAMES
from aibox.core.plan import Net
from aibox.host import launch_cache

if TYPE_CHECKING:
    from aibox.config import rules

INHERITED = "..."  # in `allow_hosts`: the list that would apply without this one
_REMEMBERED = 500  # good values

Share = Literal["gh", "ssh"]
Values = dict[str, Any]  # by setting


@dataclass(frozen=True)
class Settings:
    runtime: Annotated[Literal["auto", "docker", "bwrap", "kubernetes"], "What runs the sandboxes."] = "auto"
    oci_runtime: Annotated[
        rules.OciRuntime, 'Give each sandbox a kernel of its own, such as gVisor\'s with "runsc".'
    ] = ""
    image: Annotated[
        rules.Image, 'The Linux image to start from, such as "python:3.13". Empty: aibox\'s own.'
    ] = ""
    devcontainer: Annotated[
        rules.DevContainer, "Make the sandbox from the project's devcontainer.json: true, or the path of one."
    ] = False
    node_version: Annotated[rules.NodeVersion, "The image's version of Node."] = 24
    packages: Annotated[tuple[rules.Package, ...], "apt packages to add to the image."] = ()
    kits: Annotated[
        tuple[rules.Line, ...], "Kits to apply: names, such as python, or folders, such as ./tools/kit."
    ] = ()
    tools: Annotated[
        dict[rules.ToolName, rules.ToolVersion],
        'Versions, such as { go = "1.24" }, over those that the project pins. "system": none.',
    ] = field(default_factory=dict)
    env: Annotated[
        dict[rules.Variable, rules.Text],
        "Variables for every program. A project's table adds to the top-level one.",
    ] = field(default_factory=dict)
    memory: Annotated[
        rules.Memory | None,
        'The most memory that a sandbox may use, such as "8g". Unset: 75% of Docker\'s, or 8g in a pod.',
    ] = None
    cpus: Annotated[rules.Cpus | None, "The most CPUs that a sandbox may use."] = None
    pids: Annotated[rules.Pids | None, "The most processes and threads in a sandbox. Unset: 8192."] = None
    logins: Annotated[tuple[rules.AgentName, ...], "The agents whose shared login a sandbox gets."] = (
        AGENT_NAMES
    )
    connectors: Annotated[bool, "Let agents use an account's connectors, such as mail and drive."] = False
    follow_setup: Annotated[
        bool, "The profile follows your agents' set-ups on this machine. `aibox init` sets it."
    ] = False
    agents: Annotated[
        rules.Agents, "Agents of your own, and changes to the shipped ones: a table for each."
    ] = field(default_factory=dict)
    whole_repository: Annotated[
        bool, "From a subfolder, use the repository's sandbox, and start in that subfolder."
    ] = False
    mounts: Annotated[
        tuple[rules.ExtraMount, ...],
        'More folders, read-only. For one that is not: { path = "~/out", write = true }.',
    ] = ()
    hide: Annotated[
        tuple[rules.HidePattern, ...], "gitignore patterns of what a sandbox can neither read nor change."
    ] = ()
    read_only: Annotated[
        tuple[rules.ProjectPath, ...], "Paths of the project that a sandbox cannot change."
    ] = ()
    private: Annotated[
        tuple[rules.PrivatePath, ...],
        "Folders of the project of which a sandbox keeps its own, such as node_modules.",
    ] = ()
    dotfiles: Annotated[
        tuple[rules.HomePath, ...],
        "Files and folders of your home to copy into a sandbox's, such as ~/.zshrc.",
    ] = ()
    checkpoints: Annotated[bool, "Save the real folder before each run, for `aibox undo`."] = True
    notify: Annotated[bool, "Let sandboxes and detached agents show desktop notifications."] = True
    share: Annotated[tuple[Share, ...], "Credentials to hand in: gh, ssh."] = ()
    net: Annotated[Net, "What a sandbox reaches: open, internet, allowlist or none."] = "internet"
    allow_hosts: Annotated[
        tuple[rules.AllowedHost, ...],
        "What the allowlist lets through: names, addresses, or presets such as npm and go.",
    ] = ()
    deny_hosts: Annotated[
        tuple[rules.DeniedHost, ...], "What the allowlist refuses, whatever else allows it."
    ] = ()
    host_ports: Annotated[
        tuple[rules.HostPort, ...],
        "Ports of this machine's loopback that are a sandbox's own localhost:PORT too.",
    ] = ()
    inject_keys: Annotated[bool, "Keep API keys and logins out of sandboxes: a gateway adds them."] = True
    secrets: Annotated[
        dict[rules.Variable, rules.SecretHosts],
        "Your variables, each with the hosts that may receive it. Sandboxes get placeholders.",
    ] = field(default_factory=dict)
    ca_certs: Annotated[
        tuple[rules.FullPath, ...], "Files with the certificates of more authorities to trust."
    ] = ()
    proxy_port: Annotated[rules.Port | None, "The port of dev URLs. Unset: 80, or 8080 if that is taken."] = (
        None
    )
    storage_class: Annotated[
        rules.StorageClass | None,
        "On Kubernetes: the class of the store's claim. Unset: the cluster's default.",
    ] = None
    registry: Annotated[
        rules.Repository | None, "On Kubernetes: where the images that aibox builds are pushed, as HOST/NAME."
    ] = None
    backup_dir: Annotated[rules.Folder, "Where backups go."] = "~/aibox-backups"
    claude_dirs: Annotated[
        tuple[rules.Folder, ...], "More Claude folders for `sessions` and `usage` to read."
    ] = ()
    prices: Annotated[
        dict[str, rules.ModelPrice],
        'Dollars for a million tokens, for `usage`: "MODEL" = { input = 3, output = 15 }.',
    ] = field(default_factory=dict)


DEFAULTS: Mapping[str, Any] = vars(Settings())


class InvalidValue(Exception):
    def __init__(self, keys: list[str], problem: str) -> None:
        self.keys, self.problem = keys, problem


def checked(values: Mapping[str, object]) -> Values:
    """The values as `Settings` holds them. Raises InvalidValue.

    Loading the rules costs more than most commands, so a value that they left as it was is not checked again.
    """
    plain = {key: _with_tuples(value) for key, value in values.items()}
    known = launch_cache.recall("settings", __file__).get("good", [])
    if all(_digest(item) in known for item in plain.items()):
        return plain
    began = time.time_ns()
    from aibox.config import rules

    result = rules.check(values)
    unchanged = {*map(_digest, plain.items())} & {*map(_digest, result.items())}
    if new := unchanged.difference(known):
        good = [*known, *new][-_REMEMBERED:]
        launch_cache.remember("settings", __file__, {"good": good}, [__file__, *rules.SOURCES], began)
    return result


def _with_tuples(value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_tuples(inner) for key, inner in value.items()}
    return tuple(value) if isinstance(value, list) else value


def _digest(item: tuple[str, object]) -> bytes:
    """A value may be a secret. By its spelling, since 1, 1.0 and True are equal."""
    return hashlib.sha256(ascii(item).encode()).digest()


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", text.strip().lower())
    if not match:
        raise ValueError('should be a size such as "512m" or "8g"')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
