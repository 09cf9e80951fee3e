"""Downloading and listing models, with the real client and a stand-in for Hugging Face."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from fireside.checkpoints import hub as hub_module
from fireside.checkpoints.source import locate
from fireside.errors import ModelError
from fireside.loader.catalog import estimate, list_models
from fireside.options import ModelOptions
from tests.model.gguf_writer import write_gguf
from tests.model.oracle import edit_config, load, logits, refusal
from tests.support.hub import Hub
from tests.support.tiny import write_tiny_model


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


def weight_ranges(hub):
    return [wanted for method, path, wanted in hub.requests if method == "GET" and path.endswith(".safetensors")]


def test_only_the_needed_files_are_fetched_and_only_once(hub, tmp_path):
    folder = hub.repos["owner/sharded"] = write_tiny_model(tmp_path / "sharded", shards=3)
    needed = sorted(path.name for path in folder.iterdir())
    (folder / "original").mkdir()
    for name in ("README.md", "pytorch_model.bin", "consolidated.safetensors", "original/model.safetensors"):
        (folder / name).write_text("not needed")

    reports = []
    assert sorted(path.name for path in locate("owner/sharded", reports.append).iterdir()) == needed
    total = sum(path.stat().st_size for path in folder.glob("model-*"))
    assert {(report.stage, report.total) for report in reports} == {("downloading", total)}
    done = [report.done for report in reports]
    assert (done[0], done[-1], done) == (0, total, sorted(done))

    hub.requests.clear()
    assert load("owner/sharded")[1].name == "owner/sharded"
    assert logits("owner/sharded").equal(logits(folder))
    assert hub.requests == []


def test_a_stopped_download_resumes(hub, tiny, monkeypatch):
    def stop(progress):
        if progress.done == 300_000:
            raise KeyboardInterrupt

    monkeypatch.setattr(hub_module, "_REPORTS", 10**12)
    hub.hold_at = 300_000
    with pytest.raises(KeyboardInterrupt):
        locate("owner/tiny", stop)
    hub.release()
    assert logits("owner/tiny").equal(logits(tiny))
    assert weight_ranges(hub) == ["bytes=0-", "bytes=300000-"]


def test_a_dropped_link_is_picked_up(hub, tiny):
    hub.drop_at = 300_000
    assert logits("owner/tiny").equal(logits(tiny))
    assert weight_ranges(hub) == ["bytes=0-", "bytes=300000-"]


def test_a_damaged_download_is_not_kept(hub, tiny):
    hub.damage = True
    assert "damaged on its way" in refusal("owner/tiny")
    hub.damage = False
    assert logits("owner/tiny").equal(logits(tiny))


def test_a_variant_picks_one_gguf(hub, tiny, tmp_path):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    (folder / "BF16").mkdir(parents=True)
    write_gguf(tiny, folder / "tiny-F16.gguf")
    write_gguf(tiny, folder / "BF16" / "tiny-BF16.gguf", kind="BF16", split_tensors=12)
    for name in ("tiny.Q4_K.gguf", "tiny.Q4_K_M.gguf", "mmproj-F16.gguf"):
        (folder / name).write_text(name)

    assert "Write owner/gguf:NAME" in refusal("owner/gguf")
    assert "no file for 'Q9'" in refusal("owner/gguf:Q9")
    assert locate("owner/gguf:Q4_K").name == "tiny.Q4_K.gguf"
    assert locate("owner/gguf:q4_k_m").name == "tiny.Q4_K_M.gguf"
    assert [load(f"owner/gguf:{kind}")[1].name for kind in ("BF16", "F16")] == ["tiny-BF16", "tiny-F16"]


def test_what_cannot_be_fetched_is_explained(hub, tiny, monkeypatch):
    assert "neither a folder here nor a public model" in refusal("owner/unknown")
    hub.gated.add("owner/tiny")
    assert "is gated" in refusal("owner/tiny")
    hub.gated.clear()
    with monkeypatch.context() as patch:
        patch.setattr(hub_module.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
        assert "GB of disk" in refusal("owner/tiny")
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "HF_HUB_OFFLINE" in refusal("owner/tiny")
    hub.__exit__()
    assert "cannot be reached" in refusal("owner/tiny")


def test_a_model_that_cannot_run_is_refused_before_its_weights_are_fetched(hub, tiny):
    edit_config(tiny, model_type="gpt2")
    assert "architecture 'gpt2'" in refusal("owner/tiny")
    assert weight_ranges(hub) == []
    (tiny / "model.safetensors").rename(tiny / "pytorch_model.bin")
    assert "only pickled weights" in refusal("owner/tiny")


def test_the_catalog_lists_the_cache_and_folders_without_the_network(hub, tiny, tmp_path):
    locate("owner/tiny")
    shelf = tmp_path / "shelf"
    write_tiny_model(shelf / "maker" / "odd", config={"model_type": "gpt2"})
    single = write_gguf(tiny, shelf / "single.gguf")
    hub.requests.clear()

    cached, gguf, odd = list_models([shelf, tmp_path / "absent"])
    assert (cached.model, cached.problem) == ("owner/tiny", None)
    assert cached.disk_bytes == (tiny / "model.safetensors").stat().st_size
    assert (gguf.model, gguf.name, gguf.problem) == (str(single), "single", None)
    assert (odd.name, "'gpt2'" in odd.problem) == ("odd", True)
    with pytest.raises(ModelError, match="not been downloaded"):
        estimate("owner/other", ModelOptions(), {"cpu": 2**40})
    assert hub.requests == []


@pytest.mark.parametrize(
    ("shape", "bits"), [({}, 4), ({"tied": True}, 8), ({}, 16), ({"gptq_bits": 4}, "auto"), ({}, "Q5_0")]
)
def test_the_estimate_is_near_what_loading_takes(tmp_path, shape, bits):
    folder = write_tiny_model(tmp_path, **shape)
    if bits == "Q5_0":
        folder, bits = write_gguf(folder, tmp_path / "widened.gguf", kind=bits), "auto"
    sizes = {"bits": bits, "device": "cpu", "prefill_chunk": 1, "cache_tokens": 512}
    (share,) = load(folder, **sizes)[1].plan.placements
    rough = estimate(str(folder), ModelOptions(**sizes), {"cpu": 2**40})
    assert rough.needs_bytes == pytest.approx(share.total_bytes, rel=0.05)


def test_the_estimate_says_where_a_model_would_go(tiny):
    def verdict(free_bytes, **options):
        found = estimate(str(tiny), ModelOptions(**options), free_bytes)
        return found.fits, found.spills

    assert verdict({"cpu": 2**40}) == verdict({"cpu": 0, "cuda:0": 0, "cuda:1": 2**40}) == (True, False)
    assert verdict({"cpu": 2**40, "cuda:0": 0}) == (True, True)
    assert verdict({"cpu": 0}) == verdict({"cpu": 0, "cuda:0": 2**40}, device="cpu") == (False, False)


def test_finding_and_listing_models_needs_no_torch():
    script = "import sys, fireside.loader.catalog, fireside.checkpoints.download; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
