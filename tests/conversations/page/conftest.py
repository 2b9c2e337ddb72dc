import pytest

from tests.pages import FolderBackend, chromium, served
from tests.transcripts import home_in


@pytest.fixture
def backend(tmp_path):
    return FolderBackend(tmp_path / "store")


@pytest.fixture
def shop_home(backend):
    return home_in(backend.store, "/code/shop")


@pytest.fixture
def address(backend):
    with served(backend) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
