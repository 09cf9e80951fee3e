"""Recommending, searching and previewing, with a stand-in for Hugging Face."""

import shutil

import pytest
from huggingface_hub import constants
from msgspec.structs import replace

from fireside.checkpoints.hub_id import HubId, parse_hub_id
from fireside.errors import ModelError
from fireside.loader import previewing
from fireside.loader.estimating import estimate, file_needs, place
from fireside.loader.fetching import companions, fetch_weights
from fireside.loader.recommending import read_candidates, recommend
from fireside.options import ModelOptions
from fireside.placement.speed import reads_of, tokens_per_second
from tests.model.checkpoint_files import edit_config
from tests.model.gguf_writer import write_gguf, write_projector
from tests.support.families import write_family
from tests.support.tiny import write_tiny_model

GB = 10**9
ROOMY, RATES = {"cpu": 2**40}, {"cpu": 40 * GB, "cuda:0": 500 * GB}


def preview(repo, free_bytes=ROOMY):
    files, _ = previewing.preview(HubId(repo), ModelOptions(), free_bytes, RATES)
    return {each.name: each for each in files}


@pytest.fixture
def shelf(hub, tmp_path):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    folder.mkdir()
    return folder


@pytest.mark.parametrize(
    ("card", "ram", "chat", "stories"),
    [
        (0, 5, "Qwen3.5-4B-GGUF:Q4_K_M cpu", "Qwen3.5-4B-GGUF:Q4_K_M cpu"),
        (0, 12, "gemma-4-E4B-it-GGUF:Q4_0 cpu", "gemma-4-E4B-it-GGUF:Q4_0 cpu"),
        (0, 60, "Qwen3.6-35B-A3B-GGUF:Q4_K_M cpu", "gemma-4-26B-A4B-it-GGUF:Q4_0 cpu"),
        (4, 10, "gemma-4-E4B-it-GGUF:Q4_0 split", "gemma-4-E4B-it-GGUF:Q4_0 split"),
        (8, 5, "Qwen3.5-9B-GGUF:Q4_K_M gpu", "gemma-4-E4B-it-GGUF:Q4_0 gpu"),
        (8, 28, "Qwen3.6-35B-A3B-GGUF:Q4_K_M split", "gemma-4-26B-A4B-it-GGUF:Q4_0 split"),
        (16, 12, "Qwen3.8-27B-GGUF:UD-Q3_K_XL gpu", "gemma-4-26B-A4B-it-GGUF:Q4_0 split"),
        (24, 12, "Qwen3.8-27B-GGUF:UD-Q4_K_M gpu", "gemma-4-26B-A4B-it-GGUF:Q4_0 gpu"),
    ],
)
def test_each_computer_gets_the_best_that_fits_and_keeps_up_with_a_reader(hub, card, ram, chat, stories):
    found = recommend(ModelOptions(), {"cpu": ram * GB} | ({"cuda:0": card * GB} if card else {}), RATES)
    firsts = [found[use][0] for use in ("chat", "stories")]
    assert [f"{each.model.partition('/')[2]} {each.place}" for each in firsts] == [chat, stories]
    assert all(len({each.name for each in models}) == len(models) <= 3 for models in found.values())
    assert hub.requests == []


def test_recommendations_heed_the_options_and_invent_no_speed(hub):
    both = {"cpu": 5 * GB, "cuda:0": 24 * GB}
    assert recommend(ModelOptions(device="cpu"), both, RATES)["chat"][0].name == "Qwen3.5 4B"
    assert recommend(ModelOptions(), both, RATES | {"cuda:0": None})["chat"][0].tokens_per_second is None
    assert recommend(ModelOptions(), {"cpu": GB}, RATES) == {"chat": [], "stories": [], "pictures": []}
    assert all(str(parse_hub_id(each.model)) == each.model for each in read_candidates())


@pytest.mark.parametrize(("read_gb", "rate_gb", "measured"), [(1.01, 33, 26.9), (4.62, 3350, 516), (7.97, 3350, 348)])
def test_the_speed_is_near_the_published_ones_and_not_above(read_gb, rate_gb, measured):
    assert 0.7 * measured < tokens_per_second({"it": read_gb * GB}, {"it": rate_gb * GB}) <= measured


def test_a_token_reads_only_its_own_experts_on_the_device_that_has_them(tmp_path):
    weights = write_family(tmp_path, "mixtral") / "model.safetensors"
    needs = file_needs(weights, weights.stat().st_size, ModelOptions())
    experts = sum(nbytes for weight, nbytes in needs.matrix_bytes.items() if weight.role.startswith("expert_"))
    others, moe = sum(needs.matrix_bytes.values()) - experts, needs.config.layers[0].feed_forward
    chosen = experts * moe.top_k // moe.experts
    plan = place(needs, ModelOptions(), {"cpu": 2**40, "cuda:0": 2**40}).plan
    assert reads_of(needs, plan) == {"cuda:0": others + chosen}
    assert reads_of(needs, replace(plan, offloaded_from=0)) == {"cuda:0": others, "cpu": chosen}
    half = replace(plan, offloaded_from=0, hot_experts=moe.experts // 2)
    assert reads_of(needs, half) == {"cuda:0": others + chosen / 2, "cpu": chosen / 2}


def test_a_search_puts_first_what_can_run(hub, tiny, monkeypatch):
    cards = {
        "a/fox-mlx": {"downloads": 9, "tags": ["safetensors", "mlx"], "config": {"model_type": "llama"}},
        "a/fox-image": {"downloads": 8, "gguf": {"architecture": "flux", "total": 1}},
        "a/fox-GGUF": {"downloads": 7, "gguf": {"architecture": "qwen35"}},
        "b/Fox": {"downloads": 6, "tags": ["safetensors"], "config": {"model_type": "gemma3_text"}},
        "b/fox-pickled": {"config": {"model_type": "llama"}},
    }
    hub.repos |= dict.fromkeys(cards, tiny)
    hub.cards, hub.gated = cards, {"b/Fox"}
    assert [(each.model, each.format, each.gated, each.runs) for each in previewing.search("fox")] == [
        ("a/fox-GGUF", "gguf", False, True),
        ("b/Fox", "safetensors", True, True),
        ("a/fox-mlx", "safetensors", False, False),
        ("a/fox-image", "gguf", False, False),
        ("b/fox-pickled", None, False, False),
    ]
    assert previewing.search("fox&limit=0") == []
    hub.busy = (503,)
    with pytest.raises(ModelError, match="it answered 503"):
        previewing.search("fox")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        previewing.search("fox")
    assert hub.requests == []


def test_a_preview_reads_one_header_and_is_near_what_each_file_needs(hub, shelf, tmp_path):
    folder = write_tiny_model(tmp_path / "wide", hidden_size=256, inner_size=4096)
    usual = {"rope_divisors": [4.0] * 16, "extra": {"general.description": "x" * 70_000}}
    paths = {
        f"wide-{kind}.gguf": write_gguf(folder, shelf / f"wide-{kind}.gguf", kind=kind, **usual)
        for kind in ("Q4_0", "Q8_0", "F16")
    }
    projector = write_projector(shelf / "mmproj-F16.gguf", 256)
    found = preview("owner/gguf")
    assert list(found) == list(paths)
    for name, path in paths.items():
        each, local = found[name], estimate(str(path), ModelOptions(), ROOMY)
        assert (each.bytes, each.companions) == (path.stat().st_size + projector.stat().st_size, [projector.name])
        assert each.plan.placements[0].weight_bytes == pytest.approx(local.plan.placements[0].weight_bytes, rel=0.03)
        assert (each.plan.context, each.downloaded) == (local.plan.context, False)
    assert (
        found["wide-Q4_0.gguf"].needs_bytes == estimate(str(paths["wide-Q4_0.gguf"]), ModelOptions(), ROOMY).needs_bytes
    )
    assert found["wide-Q4_0.gguf"].tokens_per_second > found["wide-Q8_0.gguf"].tokens_per_second
    assert [(path.rpartition("/")[2], span) for _, path, span in hub.requests if "/resolve/" in path] == [
        ("wide-Q4_0.gguf", "bytes=0-65535"),
        ("wide-Q4_0.gguf", "bytes=65536-2097151"),
        ("mmproj-F16.gguf", "bytes=0-65535"),
    ]
    assert not (tmp_path / "hub").exists()

    assert fetch_weights(found["wide-Q8_0.gguf"].model).with_name(projector.name).exists()
    cramped = preview("owner/gguf", {"cpu": 0})
    assert [(each.downloaded, each.plan) for each in cramped.values()] == [(False, None), (True, None), (False, None)]


@pytest.mark.parametrize("family", ["gemma4_moe", "phi3", "qwen3_5"])
def test_a_preview_of_a_split_file_is_exact(shelf, tmp_path, family):
    path = write_gguf(write_family(tmp_path / family, family), shelf / "it-F16.gguf", split_tensors=20)
    found, local = preview("owner/gguf")["it-F16.gguf"], estimate(str(path), ModelOptions(), ROOMY)
    assert (found.problem, found.plan) == (None, local.plan)


def test_a_preview_of_safetensors_reads_only_the_configuration_and_one_header(hub, tmp_path):
    folder = hub.repos["owner/sharded"] = write_tiny_model(tmp_path / "sharded", shards=3)
    (found,) = preview("owner/sharded").values()
    assert (found.model, found.bytes) == ("owner/sharded", sum(path.stat().st_size for path in folder.glob("model-*")))
    assert found.plan == estimate(str(folder), ModelOptions(), ROOMY).plan
    assert [span for _, path, span in hub.requests if path.endswith(".safetensors")] == ["bytes=0-65535"]
    edit_config(folder, model_type="gpt2")
    assert preview("owner/sharded")["model.safetensors"].problem.startswith("owner/sharded/config.json has the arch")


def test_one_bad_file_does_not_spoil_the_preview_of_the_others(hub, shelf, tiny):
    content = write_gguf(tiny, shelf / "good.gguf").read_bytes()
    (shelf / "alien.gguf").write_bytes(content.replace(b"llama", b"bloom", 1))
    (shelf / "cut.gguf").write_bytes(content[:200])
    shutil.copy(shelf / "good.gguf", shelf / "half-00001-of-00002.gguf")
    problems = {name: each.problem for name, each in preview("owner/gguf").items()}
    assert problems.pop("good.gguf") is None
    causes = {"alien.gguf": "'bloom'", "cut.gguf": "cut short", "half.gguf": "lacks half-00002"}
    assert {name: causes[name] in problem for name, problem in problems.items()} == dict.fromkeys(causes, True)
    with pytest.raises(ModelError, match="Check the spelling"):
        preview("owner/absent")


def test_a_gated_repository_shows_its_sizes_and_opens_to_a_token(hub, monkeypatch):
    hub.gated, hub.token = {"owner/tiny"}, "hf_test"
    (found,), is_locked = previewing.preview(HubId("owner/tiny"), ModelOptions(), ROOMY, RATES)
    assert (is_locked, found.bytes > 0, found.needs_bytes) == (True, True, None)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert preview("owner/tiny")["model.safetensors"].plan
    assert fetch_weights("owner/tiny").stat().st_size == found.bytes


def test_a_model_comes_with_only_the_companions_that_its_family_uses():
    names = ["Fox-Q4_0.gguf", "mmproj-F16.gguf", "mtp-Fox-Q8_0.gguf", "mtp-Fox-Q4_0.gguf", "old/mtp-Fox-Q4_0.gguf"]
    found = [companions(names, names[0], architecture) for architecture in ("gemma4", "llama", "phi3")]
    assert found == [["mmproj-F16.gguf", "mtp-Fox-Q4_0.gguf"], ["mmproj-F16.gguf"], []]
