import json
import subprocess
import sys

import pytest

from aibox.conversations.resume import open_window
from aibox.core.errors import AiboxError
from tests.support.waiting import until

ODD = 'it\'s "odd" $(touch made) `id` \\ ;\n end'
ECHO = "import json, os, sys; open(sys.argv[1], 'w').write(json.dumps([sys.argv[2], os.environ['AIBOX_X']]))"


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name in ("TERMINAL", "TERM_PROGRAM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("AIBOX_X", "carried")

    def install(name, line):
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("platform", "name", "line"),
    [
        ("linux", "gnome-terminal", '[ "$1" = -- ] && shift && exec "$@"'),
        ("linux", "ghostty", '[ "$1" = -e ] && shift && exec "$@"'),
        ("darwin", "open", '[ "$1" = -a ] && /usr/bin/env -i "$3" && [ ! -e "$3" ]'),
    ],
)
def test_a_window_gets_the_arguments_unchanged(install, tmp_path, platform, name, line):
    install(name, line)
    got = tmp_path / "got"
    open_window([sys.executable, "-Sc", ECHO, str(got), ODD], platform)
    assert json.loads(until(lambda: got.exists() and got.read_text())) == [ODD, "carried"]


def test_no_terminal_or_no_display_is_said(install, monkeypatch):
    with pytest.raises(AiboxError, match="no terminal program"):
        open_window(["true"], "linux")
    install("xterm", "echo cannot open display >&2; exit 1")
    monkeypatch.setattr(subprocess.Popen, "wait", lambda self, _, wait=subprocess.Popen.wait: wait(self))
    with pytest.raises(AiboxError, match="xterm opened no window: cannot open display"):
        open_window(["true"], "linux")
