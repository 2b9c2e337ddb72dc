"""Every test in this folder runs on every runtime."""

import pytest

from tests.support.machine import RUNTIMES


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param
