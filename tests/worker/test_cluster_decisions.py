"""What a cluster decides, without Ray."""

import pytest

from fireside.engine_api.messages import GenerationRequest
from fireside.errors import DeviceError, OptionError
from fireside.kernels.paging import PAGE_TOKENS
from fireside.options import ModelOptions
from fireside.text.chat_format import load_chat_format
from fireside.text.tokenizer import load_tokenizer
from fireside.worker.cluster import routing
from fireside.worker.cluster.resources import Resources, choose_bundle
from fireside.worker.cluster.routing import Router
from fireside.worker.cluster.tokenizer_files import read_tokenizer_files, save_tokenizer_files
from tests.model.gguf_writer import smollm_vocabulary, write_gguf
from tests.support.tiny import write_json, write_tiny_model


def request(conversation="", prompt=(1,), scope=""):
    return GenerationRequest(id=0, prompt=list(prompt), owner=conversation, cache_salt=scope)


def pages(*marks):
    return [mark for mark in marks for _ in range(PAGE_TOKENS)]


def test_a_conversation_stays_however_busy_until_its_replica_dies():
    router = Router()
    assert router.choose(request("story"), {"a": 3, "b": 1, "c": 2}) == "b"
    assert router.choose(request("story"), {"a": 0, "b": 50, "c": 0}) == "b"
    assert router.choose(request("story"), {"a": 1, "c": 0}) == "c"
    assert router.choose(request("story"), {"a": 0, "new b": 0, "c": 9}) == "c"
    assert router.forget("story", ["a", "c"]) == ["c"]
    assert router.forget("story", ["a", "c"]) == []
    assert router.forget("api:ann", ["a", "c"]) == ["a", "c"]


def test_idle_replicas_take_turns():
    router = Router()
    assert [router.choose(request(name), {"a": 0, "b": 0}) for name in "wxyz"] == list("abab")


@pytest.mark.parametrize("conversation", ["", "api:ann"])
def test_a_prompt_goes_where_most_of_it_was_read_unless_that_is_crowded(conversation):
    router = Router()

    def choose(prompt, a, b, scope=""):
        return router.choose(request(conversation, prompt, scope), {"a": a, "b": b})

    assert choose(pages(1, 2), a=0, b=1) == "a"
    assert choose(pages(1, 2, 3), a=2, b=0) == "a"
    assert choose(pages(1, 4), a=3, b=0) == "b"  # a common beginning does not draw everyone to one replica
    assert choose(pages(1, 2, 3, 5), a=1, b=0) == "a"
    assert choose(pages(1, 4, 6), a=0, b=1) == "b"
    assert choose(pages(1, 2, 3), a=1, b=0, scope="another's") == "b"


def test_the_oldest_prompts_are_forgotten(monkeypatch):
    monkeypatch.setattr(routing, "REMEMBERED_PAGES", 2)
    router = Router()
    for mark in (1, 2, 3):
        router.choose(request(prompt=pages(mark)), {"a": 0, "b": 1})
    assert [router.choose(request(prompt=pages(mark)), {"a": 1, "b": 0}) for mark in (2, 1)] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "machines", "bundle"),
    [
        ({"replicas": 2}, [(0, 0), (16, 0)], (8, 0)),
        ({"replicas": 3}, [(16, 0), (6, 0)], (6, 0)),
        ({"replicas": 2, "threads": 3}, [(16, 0)], (3, 0)),
        ({"replicas": 3}, [(4, 0), (32, 4)], (1, 1)),
        ({"device": "cpu"}, [(32, 4)], (32, 0)),
        ({"replicas": 2, "tensor_parallel": 2}, [(8, 0), (8, 0)], (4, 0)),
        ({"tensor_parallel": 2, "gpu_split": (20, 20)}, [(8, 1), (8, 1)], (1, 1)),
        ({"replicas": 2, "gpu_split": (20, 20)}, [(8, 4)], (1, 2)),
    ],
)
def test_what_each_process_takes(options, machines, bundle):
    assert choose_bundle(ModelOptions(**options), [Resources(*machine) for machine in machines]) == bundle


def test_a_shortage_says_what_was_asked_for_and_what_there_is():
    machines = [Resources(4, 0), Resources(8, 1)]
    asked, there = "2 replicas, each of 1 CPU and 1 GPU", "2 machines, with 4 CPUs and 0 GPUs; 8 CPUs and 1 GPU"
    with pytest.raises(DeviceError, match=f"{asked}.*{there}"):
        choose_bundle(ModelOptions(replicas=2), machines)
    with pytest.raises(DeviceError, match="each of 9 CPUs"):  # though there are 12 in all
        choose_bundle(ModelOptions(device="cpu", threads=9), machines)
    with pytest.raises(DeviceError, match="1 replica, each of 2 ranks with 1 CPU and 1 GPU"):
        choose_bundle(ModelOptions(tensor_parallel=2), machines)
    with pytest.raises(OptionError, match="Ray chooses"):
        choose_bundle(ModelOptions(device="cuda:1"), machines)


def test_a_copy_of_the_tokenizer_files_reads_as_the_model_does(tmp_path, monkeypatch, small_model):
    monkeypatch.setenv("FIRESIDE_CACHE_DIR", str(tmp_path / "cache"))
    by_name = write_tiny_model(tmp_path / "vicuna-7b")
    write_json(by_name / "tokenizer_config.json", {})
    (by_name / "chat_template.jinja").unlink(missing_ok=True)
    gguf = write_gguf(by_name, tmp_path / "lone.gguf", vocabulary=smollm_vocabulary(small_model))
    for home, format_name in ((small_model, "model"), (by_name, "vicuna"), (gguf, "model")):
        files = read_tokenizer_files(home)
        copy = save_tokenizer_files(home, files)
        assert not any(name.endswith(".safetensors") for name in files)
        original, copied = load_tokenizer(home), load_tokenizer(copy)
        assert (copied.encode("Tea, 12 cups ☕"), copied.end_ids) == (
            original.encode("Tea, 12 cups ☕"),
            original.end_ids,
        )
        assert load_chat_format(copy, copied).name == load_chat_format(home, original).name == format_name
    assert copy.stat().st_size < gguf.stat().st_size - 500_000  # its tensors
