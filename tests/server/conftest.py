import pytest

from tests.support.server import Server
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random model with a context of 512 and about a token for each character."""
    return write_tiny_model(tmp_path_factory.mktemp("models") / "tiny")


def serve_quietly(*arguments):
    with Server(*arguments) as server:
        yield server
        assert "Traceback" not in server.output()


@pytest.fixture(scope="session")
def server(tmp_path_factory, tiny):
    """For tests in which the words do not matter. They share it, so they leave it running the same model."""
    yield from serve_quietly(tmp_path_factory.mktemp("data"), tiny, "--threads", "1")


@pytest.fixture(scope="session")
def talker(tmp_path_factory, small_model):
    yield from serve_quietly(tmp_path_factory.mktemp("data"), small_model, "--context", "512")
