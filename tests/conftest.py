import os
from pathlib import Path

import pytest

os.environ["FIRESIDE_OTHER_PROGRAMS"] = "off"  # whoever runs the tests may have models in Ollama or LM Studio

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def shared(request):
    """Checkpoints and samples written by other projects, which are kept outside the repository."""
    folder = Path(request.config.getoption("--shared") or request.config.rootpath.parent / "shared")
    if not (folder / "checkpoints").is_dir():
        pytest.skip(f"needs the third-party files in {folder}")
    return folder


@pytest.fixture(scope="session")
def llama_cpp(request):
    if not (folder := request.config.getoption("--llama-cpp")):
        pytest.skip("needs --llama-cpp, a folder of llama.cpp's source")
    return Path(folder)


def pytest_addoption(parser):
    parser.addoption("--llama-cpp", help="a folder of llama.cpp's source, to compare with")
    parser.addoption("--shared", help="the folder of third-party checkpoints and samples (default: ../shared)")


@pytest.fixture(scope="session")
def embedding_model():
    """The folder of the default one, fetched as the server does it."""
    from fireside.loader.embedding_model import fetch_embedding_model
    from fireside.worker.embedder import DEFAULT_EMBEDDING_MODEL

    return fetch_embedding_model(DEFAULT_EMBEDDING_MODEL, lambda _: None).parent


@pytest.fixture(scope="session")
def speech_model():
    """The folder of the default one."""
    from huggingface_hub import snapshot_download

    from fireside.worker.transcriber import DEFAULT_SPEECH_MODEL

    return Path(snapshot_download(DEFAULT_SPEECH_MODEL, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def small_model():
    """The folder of a small real model, fetched on first use."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))


@pytest.fixture(scope="session")
def smolvlm():
    """The folder of a small real model that sees."""
    from huggingface_hub import snapshot_download

    files = {"allow_patterns": ["*.json", "model.safetensors"], "ignore_patterns": "*/*"}
    return Path(snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", **files))
