import json
import sys

import pytest

from aibox.backup.inside.tar import Truncated
from aibox.core.errors import AiboxError, NotFound


@pytest.mark.parametrize(
    "sent", [AiboxError("what", "next", log="said"), NotFound("what"), Truncated(" (here)")]
)
def test_an_error_arrives_in_another_process_as_it_was_raised(sent):
    arrived = AiboxError.unpack(*json.loads(json.dumps(sent.pack())))
    assert (type(arrived), vars(arrived), str(arrived)) == (type(sent), vars(sent), str(sent))


@pytest.mark.parametrize("name", ["builtins.SystemExit", "antigravity.Error", ""])
def test_the_sender_of_an_error_can_name_no_other_class(name):
    assert type(AiboxError.unpack(name, "what", "", "")) is AiboxError
    assert "antigravity" not in sys.modules
