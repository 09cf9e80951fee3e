"""Models that LM Studio, llama.cpp and Ollama hold, in a home folder of the test's own."""

import json
import os
import shutil
import sys
from types import SimpleNamespace

import msgspec
import pytest
from huggingface_hub import constants

from fireside.checkpoints import other_programs
from fireside.checkpoints.source import find_weights
from fireside.errors import ModelError
from fireside.loader.catalog import list_models, program_of
from fireside.loader.embedding_model import EmbeddingModel, fetch_embedding_model
from fireside.model.families import read_family
from fireside.model.vision.finding import find_vision
from fireside.progress import ignore_progress
from fireside.text.builtin_formats import guess_format
from tests.model.gguf_writer import write_gguf, write_projector
from tests.model.oracle import load, logits, refusal
from tests.support.ollama import add_to_ollama

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    for name in (other_programs.SWITCH, "OLLAMA_MODELS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LLAMA_CACHE", str(home / "llama.cpp"))
    monkeypatch.setattr(other_programs, "_OLLAMA_SERVICE", tmp_path / "service")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return home


@pytest.fixture
def gguf(tiny, tmp_path):
    return write_gguf(tiny, tmp_path / "tiny.gguf", kind="Q8_0")


def put(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)


def listed():
    return {found.name: program_of(found.model) for found in list_models()}


def test_each_programs_models_are_listed_unless_that_is_turned_off(home, gguf, tmp_path, monkeypatch):
    assert listed() == {}
    put(gguf, home / ".lmstudio/models/maker/fox-GGUF/fox-Q8_0.gguf")
    put(gguf, home / "llama.cpp/maker_owl-GGUF_owl-Q8_0.gguf")
    add_to_ollama(home / ".ollama/models", f"{LIBRARY}/hare/8b", model=gguf, template=b"{{ .Prompt }}")
    add_to_ollama(tmp_path / "service", "hf.co/maker/mole-GGUF/Q8_0", model=gguf)
    assert listed() == {
        "fox-Q8_0": "LM Studio",
        "maker_owl-GGUF_owl-Q8_0": "llama.cpp",
        "hare:8b": "Ollama",
        "hf.co/maker/mole-GGUF:Q8_0": "Ollama",
    }
    monkeypatch.setenv(other_programs.SWITCH, "off")
    assert listed() == {}
    assert "Ollama has no model 'hare:8b'" in refusal("ollama:hare:8b")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_folders_that_were_moved_are_followed(home, gguf, tmp_path, monkeypatch, encoding):
    put(gguf, tmp_path / "Modèles/maker/fox/fox.gguf")
    for folder in (home, moved := tmp_path / "studio é"):
        folder.mkdir()
    (home / ".lmstudio-home-pointer").write_text(f"{moved}\r\n", encoding)
    (moved / "settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "Modèles")}), encoding)
    add_to_ollama(tmp_path / "store", "registry.ollama.ai/ann/hare/latest", model=gguf)
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    assert listed() == {"fox": "LM Studio", "ann/hare:latest": "Ollama"}


def test_an_ollama_model_loads_in_place_with_its_own_projector(home, gguf, tmp_path):
    store, projector = home / ".ollama/models", write_projector(tmp_path / "mmproj.gguf", 128)
    blob = add_to_ollama(store, f"{LIBRARY}/hare/latest", model=gguf)["model"]
    before = sorted(store.rglob("*"))
    info = load("ollama:Hare")[1]
    assert (info.name, info.path, info.format) == ("hare:latest", str(blob), "gguf")
    assert logits(blob).equal(logits(gguf))
    assert sorted(store.rglob("*")) == before

    config = read_family(blob).config()
    assert find_vision(blob, config) is None
    blobs = add_to_ollama(store, f"{LIBRARY}/hare/latest", model=gguf, projector=projector)
    assert find_vision(find_weights("ollama:hare:latest"), config).weights == blobs["projector"]


@pytest.mark.parametrize(
    ("name", "expected"), [("mistral/7b", "mistral"), ("llama2/latest", "llama2"), ("mistral/7b-text", "plain")]
)
def test_an_ollama_model_with_no_template_gets_the_format_of_its_name(home, name, expected):
    blob = add_to_ollama(home / ".ollama/models", f"{LIBRARY}/{name}", model=b"GGUF")["model"]
    assert guess_format(blob, SimpleNamespace(vocabulary=SimpleNamespace(added={}))) == expected


def test_what_ollama_holds_besides_chat_models_is_left_out_or_explained(home, gguf):
    store, content = home / ".ollama/models", gguf.read_bytes()
    add_to_ollama(store, f"{LIBRARY}/embed/latest", model=content.replace(b"llama", b"xbert", 1))
    add_to_ollama(store, f"{LIBRARY}/giant/cloud")
    add_to_ollama(store, f"{LIBRARY}/tuned/latest", model=gguf, adapter=b"GGUF")
    add_to_ollama(store, f"{LIBRARY}/gone/latest", model=b"gone")["model"].unlink()
    for tag, text in enumerate(["", "{", '{"layers": [{"mediaType": "x.model", "digest": "../../x"}]}']):
        (store / "manifests" / LIBRARY / "gone" / str(tag)).write_text(text)
    problems = {found.model: found.problem for found in list_models()}
    assert problems.keys() == {"ollama:gone:latest", "ollama:tuned:latest"}
    assert ("is missing" in problems["ollama:gone:latest"], "adapter" in problems["ollama:tuned:latest"]) == (
        True,
        True,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8_does_not_spoil_the_list(home, gguf):
    for name in (b"caf\xe9.gguf", b"fox.gguf"):
        put(gguf, home / "llama.cpp" / os.fsdecode(name))
    fox, cafe = json.loads(msgspec.json.encode(list_models()))
    assert (fox["name"], fox["problem"]) == ("fox", None)
    assert (cafe["name"][-9:], "not valid UTF-8" in cafe["problem"]) == ("caf?.gguf", True)


def test_a_gguf_embedding_model_is_refused_for_its_format(home, gguf):
    add_to_ollama(home / ".ollama/models", f"{LIBRARY}/embed/latest", model=gguf)
    for model in ("ollama:embed", str(gguf)):
        with pytest.raises(ModelError, match="model in safetensors"):
            EmbeddingModel(fetch_embedding_model(model, ignore_progress))
