from contextlib import closing

import pytest

from fireside.chat.store.database import Database


@pytest.fixture
def listeners():
    """Each is told of every change that `database` commits."""
    return []


@pytest.fixture
def database(tmp_path, listeners):
    with closing(Database(tmp_path, on_change=lambda *change: [each(*change) for each in listeners])) as opened:
        yield opened
