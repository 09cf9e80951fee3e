import pytest

import fireside
from tests.support.tiny import write_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def llm(small_model):
    with fireside.load(small_model, device="cpu", context=512) as model:
        yield model
