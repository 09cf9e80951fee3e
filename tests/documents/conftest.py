import pytest

from tests.support.people import House
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """About a token for each character."""
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny", context=4096)


@pytest.fixture(scope="session")
def house(tmp_path_factory, tiny, embedding_model):
    with House(tmp_path_factory.mktemp("data"), tiny, "--threads", 1, "--embedding-model", embedding_model) as house:
        yield house
        assert "Traceback" not in house.output()
