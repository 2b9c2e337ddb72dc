"""What a user sees of a bug in aibox."""

import stat
import subprocess
import sys

import pytest

BUGGY = """
import sys
from aibox.__main__ import main
from aibox.cli import main as cli

cli.run = lambda invocation: {}["hunter" + "2"]
sys.exit(main())
"""


def crash(machine, *args):
    argv = [sys.executable, "-c", BUGGY, *args]
    return subprocess.run(argv, cwd=machine.home, env=machine.env, capture_output=True, text=True)


def test_a_bug_is_one_line_that_names_a_private_file_and_only_the_newest_files_stay(offline):
    done = crash(offline, "status")
    [saved] = offline.tracebacks
    assert done.returncode == 1
    assert (
        done.stderr == f"error: unexpected KeyError, which is a bug in aibox. Its traceback is in {saved}\n"
    )
    assert "Traceback" in saved.read_text() and "KeyError: 'hunter2'" in saved.read_text()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    with pytest.raises(AssertionError, match="hunter2"):
        offline.aibox("--version")  # the harness notices

    for day in range(30):
        saved.with_name(f"200001{day:02}-000000-1.txt").touch()
    assert crash(offline, "run", "true").returncode == 125
    kept = offline.tracebacks
    assert len(kept) == 20 and kept[0].name.startswith("20000112") and saved in kept


def test_a_traceback_that_cannot_be_saved_is_shown(offline):
    (offline.home / "file").touch()
    offline.env["XDG_STATE_HOME"] = str(offline.home / "file")
    assert "  | KeyError: 'hunter2'\nerror: unexpected KeyError" in crash(offline, "status").stderr
