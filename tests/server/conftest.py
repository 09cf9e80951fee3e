from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.people import House
from tests.support.server import ASYNC_MODE, Server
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


@pytest.fixture(scope="session")
def houses(tmp_path_factory, tiny):
    """A shared server for each event loop, started when it is first asked for."""
    with ExitStack() as stack:

        @cache
        def house(mode):
            arguments = "--threads", "1", "--async-mode", mode, "--cors-origin", "http://app.test:3000"
            started = stack.enter_context(House(tmp_path_factory.mktemp("data"), tiny, *arguments))
            stack.callback(lambda: "Traceback" not in started.output() or pytest.fail(started.output()))
            return started

        yield house


@pytest.fixture
def house(houses):
    """What a test has offered is withdrawn after it, since it would be in every later test's lists."""
    yield (house := houses(ASYNC_MODE))
    for offer in house.owner.api.get("/offers"):
        house.owner.api.delete(f"/offers/{offer['kind']}/{offer['id']}")


@pytest.fixture(params=["gevent", "eventlet"])
def either_house(houses, request):
    return houses(request.param)
