"""Whether a container is idle, by its processes' descent and age."""

import pytest

from aibox.runtimes.docker.activity import is_idle_tree

START = [(10, 1, 500), (12, 10, 499)]  # the entrypoint, and its subshell
RELAY = (13, 12, 499)
TREES = {
    "idle": [*START, RELAY],
    "an orphan or a service": [*START, RELAY, (20, 10, 499)],
    "a child of the relay": [*START, RELAY, (20, 13, 499)],
    "an orphan in place of the relay": [*START, (20, 10, 499)],
    "an exec in place of the relay": [*START, (20, 1, 499)],
    "a later relay": [*START, (20, 12, 60)],
    "no listing": [],
}


@pytest.mark.parametrize("name", TREES)
def test_only_what_the_entrypoint_started_is_idle(name):
    assert is_idle_tree(TREES[name]) == (name == "idle")
