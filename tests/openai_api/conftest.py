import warnings
from contextlib import ExitStack

import pytest

from tests.openai_api.models import VOCABULARY, write_tool_model
from tests.openai_api.wire import Caller, wordy
from tests.support.server import Server, wait_for
from tests.support.tiny import write_tiny_model

CONTEXT = 2**17  # so that a reply, or the reading of a prompt, can outlast any test


@pytest.fixture(autouse=True)
def _quiet_about_completions():
    """The client warns at each use of the older route."""
    warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)


@pytest.fixture(scope="package")
def servers(tmp_path_factory, small_model):
    """Started together, since most of a start is spent importing."""
    folder = tmp_path_factory.mktemp("openai")
    long = ("--threads", "1", "--context", CONTEXT, "--cache-tokens", CONTEXT)
    plain = write_tiny_model(folder / "plain", vocabulary=VOCABULARY, context=CONTEXT)
    tagged = write_tool_model(folder / "tagged", context=CONTEXT)
    servers = {
        "gevent": Server(folder / "a", plain, *long, "--bits", "16"),
        "eventlet": Server(folder / "b", tagged, *long, "--async-mode", "eventlet"),
        "talker": Server(folder / "c", small_model, "--context", "512", "--threads", "1"),
    }
    with ExitStack() as running:
        for server in servers.values():
            running.push(server.launch())
        wait_for(lambda: all(server.health() == 200 for server in servers.values()), seconds=240)
        yield servers
        for server in servers.values():
            assert "Traceback" not in server.output()


@pytest.fixture
def tiny(servers):
    """A random model whose template knows no tools."""
    return wordy(servers["gevent"])


@pytest.fixture(params=["gevent", "eventlet"])
def either(request, servers):
    """That one, and under eventlet one whose template has tools and reasoning."""
    return wordy(servers[request.param])


@pytest.fixture
def talker(servers):
    return Caller(servers["talker"], temperature=0, max_tokens=40)


@pytest.fixture
def tagged(servers):
    return Caller(servers["eventlet"], max_tokens=300)
