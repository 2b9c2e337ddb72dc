import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.network.outside import serving


@pytest.fixture
def here(model):
    """A private address of this machine, which containers reach."""
    return urlsplit(model).hostname


@pytest.fixture
def start():
    """Call it with a mock, to have that serve until the test ends."""
    with ExitStack() as servers:
        yield lambda server: servers.enter_context(serving(server))


@pytest.fixture
def files(tmp_path):
    """What a site serves: a git repository."""
    folder = tmp_path / "files"
    subprocess.run(["git", "init", "-q", "--bare", folder / "repo.git"], check=True)
    subprocess.run(["git", "-C", folder / "repo.git", "update-server-info"], check=True)
    return folder
