"""Which of the certificates in `ca_certs` the user has agreed to.

A sandbox may be able to write such a file, and every sandbox, the gateway and the agents' installation trust
what is in it. So naming a file is consent to what it holds at its first use, and no more.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from aibox.config.folders import Folders
from aibox.core.files import write_whole
from aibox.host import certificates


def agreed(folders: Folders, files: Iterable[str]) -> tuple[str, ...]:
    """The certificates that these files hold now, less those that were added without approval."""
    found: list[str] = []
    for file in certificates.paths(files):
        held, record = certificates.read([file]), _record(folders, file)
        if not record.exists():
            agree(folders, [file], held)
        known = held if folders.guards(Path(file)) else json.loads(record.read_bytes())
        found += [certificate for certificate in held if certificate in known]
    return tuple(dict.fromkeys(found))


def agree(folders: Folders, files: Iterable[str], asked: Collection[str]) -> None:
    """Approve only the certificates in `asked`: a file can change while the user reads the question."""
    for file in certificates.paths(files):
        held = [certificate for certificate in certificates.read([file]) if certificate in asked]
        write_whole(_record(folders, file), json.dumps(held).encode())


def _record(folders: Folders, file: str) -> Path:
    """Shared by all namespaces. Otherwise a new namespace would trust a file that has changed."""
    return folders.state.parent / ".authorities" / hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
