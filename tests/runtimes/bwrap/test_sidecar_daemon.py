"""A sidecar gets time to finish its work, such as the refresh of a login."""

import os
import sys

from aibox.core.processes import Process
from aibox.runtimes.bwrap import daemon, sidecar_daemon
from tests.support.waiting import until

# It forks twice, as bubblewrap does.
PROGRAM = """
import os, signal, sys, time
os.chdir(sys.argv[1])
if os.fork() or os.fork():
    sys.exit(os.wait()[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
open("started", "w").close()
signal.sigtimedwait([signal.SIGTERM], 90)
open("ending", "w").close()
time.sleep(0.5)
open("finished", "w").close()
"""


def test_a_stop_does_not_cut_short_one_that_is_ending_by_itself(tmp_path):
    (users := tmp_path / sidecar_daemon.USERS).mkdir()
    (user := users / str(os.getpid())).write_text(str(Process(os.getpid()).birth))
    settings = {"argv": [sys.executable, "-c", PROGRAM, str(tmp_path)], "env": {}, "lock": f"{tmp_path}/lock"}
    daemon.start(tmp_path, sidecar_daemon.__name__, settings, 1, what="it", fix="")
    until((tmp_path / "started").exists)
    user.unlink()
    until((tmp_path / "ending").exists)
    daemon.stop(tmp_path)
    assert (tmp_path / "finished").exists()
