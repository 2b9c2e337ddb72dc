import pytest


@pytest.fixture(params=["bwrap"])
def runtime(request):
    return request.param
