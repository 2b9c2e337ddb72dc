from unittest.mock import Mock

import pytest

from aibox.conversations.inside.site import Place
from aibox.conversations.page import HostBackend
from aibox.core.errors import AiboxError


def test_nothing_is_offered_or_opened_in_a_project_whose_folder_is_gone(tmp_path):
    here, gone, context = str(tmp_path), str(tmp_path / "gone"), Mock()
    context.runtime.store.call.return_value = [(gone, None), (gone, "fix"), (here, None)]
    desk = HostBackend(context, Mock())
    assert desk.places() == [Place(here)]
    with pytest.raises(AiboxError, match="gone, is gone"):
        desk.act("terminal", Mock(project=gone))
