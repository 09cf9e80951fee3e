import pytest
import torch
from huggingface_hub import constants

from tests.support.hub import Hub
from tests.support.tiny import write_tiny_model


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Tiny tensors gain nothing from more, and on a busy machine the threads wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def tiny(tmp_path):
    """A model that the test may damage."""
    return write_tiny_model(tmp_path / "tiny")


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    with Hub({"owner/tiny": tiny}) as hub:
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield hub
