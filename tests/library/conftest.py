import os

import pytest

import fireside
from tests.openai_api.models import write_tool_model
from tests.support.hub import Hub
from tests.support.people import House
from tests.support.tiny import write_tiny_model
from tests.support.vision import write_seeing

CONTEXT = 2**15  # of the thinker, so that a reply can outlast any test


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def llm(small_model):
    with fireside.load(small_model, device="cpu", context=512) as model:
        yield model


@pytest.fixture(scope="session")
def hub(tiny):
    with Hub({"someone/tiny": tiny}) as started:
        yield started


@pytest.fixture(scope="session")
def household(tmp_path_factory, hub):
    """A shared server. Its current model sees pictures and has a context of 2,048, and `thinker` is on its disk."""
    folder = tmp_path_factory.mktemp("household")
    write_seeing(folder / "models" / "seer", "smolvlm")
    write_tool_model(folder / "models" / "thinker", context=CONTEXT)
    environment = os.environ | hub.environment(folder / "hub") | {"HF_HUB_OFFLINE": "0"}
    flags = "--threads", "1", "--device", "cpu", "--max-models", "2"
    with House(folder, folder / "models" / "seer", *flags, environment=environment) as house:
        house.key = house.owner.make_key()["secret"]
        yield house
        assert "Traceback" not in house.output()
