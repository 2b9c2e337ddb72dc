"""`share`: hand in one of the user's credentials."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from aibox.config.model import Share
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.plan import Mount

_GITHUB_HELPER = "credential.https://github.com.helper"


@dataclass
class Shared:
    mounts: list[Mount] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    fetched: tuple[str, ...] = ()


def plan_shares(names: Sequence[Share]) -> Shared:
    shared = Shared()
    if "gh" in names:
        shared.fetched = ("GH_TOKEN",)
        # The empty value turns off other helpers, which git would give the token to save.
        for number, helper in enumerate(("", f"{inside.BIN}/aibox-gh-credential")):
            shared.env |= {f"GIT_CONFIG_KEY_{number}": _GITHUB_HELPER, f"GIT_CONFIG_VALUE_{number}": helper}
        shared.env["GIT_CONFIG_COUNT"] = "2"
    if "ssh" in names:
        shared.mounts.append(Mount(_agent(), inside.SSH_AGENT, "ro"))
        shared.env["SSH_AUTH_SOCK"] = inside.SSH_AGENT
    return shared


def _agent() -> str:
    hint = 'Nothing was run. Start one, and add a key: eval "$(ssh-agent)" && ssh-add'
    if not (path := os.environ.get("SSH_AUTH_SOCK")):
        raise AiboxError("share: there is no SSH agent, since SSH_AUTH_SOCK is not set", hint)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(path)
    except OSError as error:
        raise AiboxError(f"share: no SSH agent answers at {path}", hint) from error
    return os.path.realpath(path)
