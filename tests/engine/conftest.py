import pytest

from tests.engine.harness import BACKENDS, open_engine
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def start(tiny):
    """Opens engines, and closes them after the test."""
    engines = []

    def start(backend="cpu", model=tiny, **options):
        engines.append(open_engine(model, backend, **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()
