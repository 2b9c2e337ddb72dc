"""Let the user edit a text in their editor."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from aibox.core.errors import AiboxError


def edit(name: str, data: bytes, save: Callable[[Path], None]) -> bool:
    """Hand the edited file to `save`, and return whether it changed. If that fails, the edit is kept."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    if not os.isatty(0) and os.path.basename(editor.split(" ")[0]) in ("vi", "vim", "nvim", "nano"):
        raise AiboxError(
            f"the editor `{editor}` needs a terminal",
            "Nothing was changed. From a script, use `aibox config set` or `aibox profile import`.",
        )
    draft = Path(tempfile.mkdtemp(prefix="aibox-edit-"), name)
    draft.write_bytes(data)
    code = subprocess.run(f"{editor} {shlex.quote(str(draft))}", shell=True).returncode
    changed = draft.exists() and draft.read_bytes() != data
    try:
        if code:
            raise AiboxError(
                f"the editor `{editor}` ended with code {code}", "Set EDITOR to the one that you use."
            )
        if changed:
            save(draft)
    except AiboxError as error:
        if changed:
            error.hint = f"Nothing was changed. Your edit is kept in {draft}"
        raise
    shutil.rmtree(draft.parent)
    return changed
