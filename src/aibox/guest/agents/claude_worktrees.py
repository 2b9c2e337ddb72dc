"""`claude -w` where the repository's main checkout is read-only or absent.

Claude puts its worktrees in the main checkout. These hooks put them in the project instead, where they can
be written, and where the user finds them.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from aibox.core import inside
from aibox.guest.agents.state import Json


def with_hooks(settings: Json, env: Mapping[str, str]) -> Json:
    """Add the hooks to Claude's default settings, unless those have their own."""
    own = settings.get("hooks", {})
    if inside.PART_OF_REPOSITORY not in env or not isinstance(own, dict) or "WorktreeCreate" in own:
        return settings
    command = f'{inside.GUEST} agents.claude_worktrees "$AIBOX_PROJECT"'
    hook = [{"hooks": [{"type": "command", "command": command}]}]
    return settings | {"hooks": {"WorktreeCreate": hook, "WorktreeRemove": hook} | own}


def main(args: list[str]) -> int:
    event = json.load(sys.stdin)

    def git(*words: str) -> int:
        return subprocess.run(["git", "-C", args[0], *words], stdout=sys.stderr).returncode

    if event["hook_event_name"] == "WorktreeRemove":
        place = Path(event["worktree_path"])
        # Neither step is forced, so uncommitted files and unmerged commits stay.
        if (code := git("worktree", "remove", str(place))) == 0:
            git("branch", "--delete", f"worktree-{place.name}")
        return code

    place = Path(args[0], ".claude/worktrees", event["name"].replace("/", "+"))
    branch = f"worktree-{place.name}"
    if not (place / ".git").exists():
        known = git("show-ref", "--verify", "--quiet", f"refs/heads/{branch}") == 0
        if code := git("worktree", "add", str(place), *([branch] if known else ["-b", branch])):
            return code
    print(place)
    return 0
