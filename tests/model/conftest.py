import pytest
import torch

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
