"""`AIBOX_DEBUG=1`"""

import os
import re

DEBUG = {"AIBOX_DEBUG": "1"}


def test_the_log_times_each_step_holds_no_secret_and_leaves_the_launch_cache_alone(machine, shop):
    machine.configure('env = { FROM_CONFIG = "secret-1" }')
    machine.env |= {"ANTHROPIC_API_KEY": "secret-2", "HTTPS_PROXY": "http://me:secret-3@proxy.invalid:3128"}
    words = ["run", "-e", "GIVEN=secret-4", "echo", "secret-5"]
    cold, quiet, warm = (shop.aibox(*words, env=env) for env in (DEBUG, {}, DEBUG))
    assert cold.stdout == quiet.stdout == warm.stdout == "secret-5\n" and not quiet.stderr
    assert "secret-" not in cold.stderr + warm.stderr

    call = {"docker": r"engine: POST /containers/\w+/exec: 201", "bwrap": "bwrap: start a program: done"}
    for done, steps in (
        (cold, ["Starting the sandbox: done", r"job projects\.prepare\w*: done"]),
        (warm, []),
    ):
        for step in (call[machine.runtime], *steps):
            assert re.search(rf"^debug +\d+\.\d{{3}}  {step} \(\d+ ms\)$", done.stderr, re.MULTILINE)
    assert "cold launch" in cold.stderr and "warm launch" in warm.stderr

    # Nor does a run with the log keep the next one, which has none, from the warm path.
    assert "aibox.cli" not in shop.aibox(*words, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr


def test_a_stderr_that_nobody_reads_changes_no_run(machine, shop):
    shop.run("--net", "none", "true")  # so that each later run has a line to say
    machine.configure('env = { CHANGED = "1" }')
    for env in ({}, DEBUG):  # a cold launch, and a warm one
        reader, writer = os.pipe()
        os.close(reader)
        with shop.start("shell", "echo ran; exit 3", env=env, stderr=writer) as run:
            os.close(writer)
            assert (run.communicate()[0], run.returncode) == ("ran\n", 3)
