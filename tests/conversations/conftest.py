import io
import json

import pytest

from aibox.conversations.inside import corpus, model
from aibox.conversations.inside.model import Message
from aibox.store.inside.job import Job
from tests.transcripts import home_in


class PlainStore:
    """A store in a folder, asked through the same jobs as a real one."""

    def __init__(self, root):
        root.mkdir()
        self.root = root
        self.job = Job(root, io.BytesIO(), io.BytesIO())

    def home(self, project="/code/shop", workspace=None):
        return home_in(self.root, project, workspace)

    def list(self, query=None):
        listing = corpus.listing(self.job, query)
        self.warnings = listing.warnings
        return listing.conversations

    def titles(self, query=None):
        return sorted(each.title for each in self.list(query))

    def messages(self, name):
        return [(message.role, message.text) for message in self.read(name)]

    def read(self, name):
        corpus.messages(Job(self.root, io.BytesIO(), output := io.BytesIO()), name)
        return [Message(**json.loads(line)) for line in output.getvalue().splitlines()]

    def usage(self):
        return model.by_day(corpus.usage(self.job).conversations)


@pytest.fixture
def plain(tmp_path):
    return PlainStore(tmp_path / "store")


@pytest.fixture
def sandbox_home(plain):
    return plain.home()
