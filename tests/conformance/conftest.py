"""A test in this folder runs on every runtime, unless it names one."""

import pytest

from tests.support.machine import RUNTIMES


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param
