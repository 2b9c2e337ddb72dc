import pytest

from tests.app.work.plain import Bench


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
