"""Where this machine keeps what it remembers about a folder. No sandbox can reach these files."""

import hashlib
import os
from pathlib import Path

from aibox.config.folders import Folders


def record_file(folders: Folders, kind: str, key: str) -> Path:
    """Named by a long hash: with a project's short one, a stranger could share its record."""
    return folders.state / kind / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
