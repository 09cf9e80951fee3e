import psutil
import pytest

from tests.engine.conftest import start, tiny  # noqa: F401
from tests.model.conftest import one_torch_thread  # noqa: F401


@pytest.fixture(autouse=True)
def no_rank_is_left():
    yield
    assert workers() == []


def workers(parent=None):
    children = (parent or psutil.Process()).children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "fireside.worker.tensor_parallel" in child.cmdline()]
