import pytest

from tests.workspaces.plain import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
