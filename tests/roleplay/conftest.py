from contextlib import closing

import pytest

from fireside.chat.store.database import Database
from tests.openai_api.models import write_tool_model
from tests.support.people import House


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as opened:
        yield opened


@pytest.fixture(scope="session")
def house(tmp_path_factory):
    """Its model is random, can reason, and takes about a token for each character."""
    model = write_tool_model(tmp_path_factory.mktemp("models") / "thinker", context=4096)
    with House(tmp_path_factory.mktemp("data"), model, "--threads", "1") as running:
        yield running
        assert "Traceback" not in running.output()
