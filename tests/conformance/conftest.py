"""A test in this folder runs on every runtime, unless it names one.

A cluster has no real folder. There the tests below run, with a workspace in its place.
"""

import pytest

from tests.support.machine import RUNTIMES

FOR_WORKSPACES = {
    "test_background.py": ("test_a_script_drives", "test_a_terminal_joins", "test_a_copy_stays"),
    "test_channel.py": ("test_",),
    "test_copies.py": ("test_a_copy_is_dropped", "test_a_workspace_that_has"),
    "test_internet.py": ("test_",),
    "test_keeping.py": ("test_a_home_outlives", "test_five_first_runs"),
    "test_keys.py": ("test_capture",),
    "test_logins.py": ("test_claude_and_codex_sign_in",),
    "test_ports.py": ("test_",),
    "test_results.py": ("test_an_agent_that_changes_nothing",),
    "test_running.py": (
        "test_path_owner",
        "test_what_a",
        "test_a_pass",
        "test_only_the_chosen",
        "test_a_terminal",
        "test_ending_aibox",
    ),
    "test_stopping.py": ("test_the_terminal",),
}


@pytest.fixture(params=[*RUNTIMES, pytest.param("kubernetes", marks=pytest.mark.slow)])
def runtime(request):
    return request.param


@pytest.fixture(autouse=True)
def _in_a_workspace(request, runtime):
    if runtime == "kubernetes":
        request.getfixturevalue("machine").give_toolbox().use_workspace("main")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        if item.path.parent.name != "conformance" or "cluster" not in item.keywords:
            return True
        return item.name.startswith(FOR_WORKSPACES.get(item.path.name, ()))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
