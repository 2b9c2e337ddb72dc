import pytest

from tests.pages import FolderDesk, served
from tests.transcripts import home_in


@pytest.fixture
def desk(tmp_path):
    return FolderDesk(tmp_path / "store")


@pytest.fixture
def shop_home(desk):
    return home_in(desk.store, "/code/shop")


@pytest.fixture
def address(desk):
    with served(desk) as address:
        yield address
