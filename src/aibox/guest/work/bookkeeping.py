"""Files outside the project that programs keep for themselves. Nobody comes back to a copy for them."""

import fnmatch
import re
from collections.abc import Iterable

from aibox.agents.inside.records import AGENTS
from aibox.store import layout

# A `*` also matches slashes. What is not named here keeps a copy, so a gap costs disk and loses nothing.
_IN_THE_HOME = """
    .aibox .cache .local/state .local/lib .local/share/pnpm .local/share/uv .local/share/virtualenvs
    .local/share/mise .local/share/pipx .local/share/pki .npm .yarn .nvm .bun .deno .pyenv .rustup .gem
    .bundle .cargo/git .cargo/.* .gradle .m2/repository .ivy2 .nuget .dotnet .pub-cache .hex .pki
    .config/go/telemetry .config/configstore .config/*-nodejs .vscode-server .cursor-server .ssh/known_hosts*
    .zcompdump* .*_history .lesshst .viminfo .wget-hsts .sudo_as_admin_successful .claude.json*
    .config/mimeapps.list .local/share/applications
"""
_IN_TMP = """
    node-compile-cache v8-compile-cache* tsx-* jest_* go-build* hsperfdata_* pytest-of-* pip-* uv-*.lock
    playwright* .org.chromium.* .X*-lock .s.PGSQL.*
"""
# The agents add records with every release. So in their folders it is the model's files that are named,
# less the folders where the agents keep files of that look.
_AGENTS_FOLDERS = (*(f"~/.{name}/*" for name in AGENTS), "/tmp/claude-[0-9]*")
_WRITTEN_IN = "plans memory memories scratchpad skills commands agents rules hooks prompts output-styles"
_WRITTEN_AS = "md txt html csv pdf patch diff py"
_LOOKALIKES = ".* plugins cache *-cache tasks tool-results tool-outputs session-memory bash-edit-diff history"


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


_OWN = _any_of(
    [
        *(f"~/{name}" for name in (*_IN_THE_HOME.split(), *layout.HOME_CACHES)),
        *(f"~/{name}" for agent in AGENTS.values() for name in agent.transient),
        *(f"/tmp/{name}" for name in _IN_TMP.split()),
    ]
)
_OF_AN_AGENT = _any_of(_AGENTS_FOLDERS)
_LOOKALIKE = _any_of(_LOOKALIKES.split())
_WRITTEN = _any_of(
    [*(f"*/{name}/*" for name in _WRITTEN_IN.split()), *(f"*.{ending}" for ending in _WRITTEN_AS.split())]
)


def is_bookkeeping(path: str, is_folder: bool) -> bool:
    """`path` starts with `~/` or `/`. If a folder is, so is all that it holds."""
    if _OWN.match(path):
        return True
    if not _OF_AN_AGENT.match(path):
        return False
    if is_folder:
        # Claude names a folder after the project's path, with a dash first, and that may end in anything.
        name = path.rpartition("/")[2]
        return bool(_LOOKALIKE.match(name)) and name[0] != "-" and "/scratchpad/" not in path
    return not _WRITTEN.match(path)
