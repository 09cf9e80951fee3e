"""Downloading and listing models, with the real client and a stand-in for Hugging Face."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from fireside.checkpoints import hub as hub_cache
from fireside.checkpoints import hub_blobs, hub_client
from fireside.checkpoints.hub_id import HubId
from fireside.errors import ModelError
from fireside.loader.catalog import list_models
from fireside.loader.estimating import estimate
from fireside.loader.fetching import fetch_weights
from fireside.loader.previewing import preview
from fireside.model.families import read_family
from fireside.model.vision.finding import find_vision
from fireside.options import ModelOptions
from tests.model.checkpoint_files import edit_config, edit_tensors
from tests.model.gguf_writer import write_gguf, write_projector
from tests.model.oracle import load, logits, refusal
from tests.support.tiny import write_tiny_model


def weight_ranges(hub):
    """Besides a look at the header."""
    spans = [span for method, path, span in hub.requests if method == "GET" and path.endswith(".safetensors")]
    return [span for span in spans if span != "bytes=0-65535"]


def previews(repo):
    return preview(HubId(repo), ModelOptions(), {"cpu": 2**40}, {"cpu": None})[0]


def test_only_the_needed_files_are_fetched_and_only_once(hub, tmp_path):
    folder = hub.repos["owner/sharded"] = write_tiny_model(tmp_path / "sharded", shards=3)
    needed = sorted(path.name for path in folder.iterdir())
    (folder / "original").mkdir()
    for name in ("README.md", "pytorch_model.bin", "consolidated.safetensors", "original/model.safetensors"):
        (folder / name).write_text("not needed")

    reports = []
    assert sorted(path.name for path in fetch_weights("owner/sharded", reports.append).parent.iterdir()) == needed
    total = sum(path.stat().st_size for path in folder.glob("model-*"))
    assert {(report.stage, report.total) for report in reports} == {("downloading", total)}
    done = [report.done for report in reports]
    assert (done[0], done[-1], done) == (0, total, sorted(done))

    hub.requests.clear()
    assert load("owner/sharded")[1].name == "owner/sharded"
    assert logits("owner/sharded").equal(logits(folder))
    assert hub.requests == []


def test_a_busy_server_is_waited_for(hub, tiny, monkeypatch):
    monkeypatch.setattr(hub_client.time, "sleep", lambda _: None)
    hub.busy = (429, 503)
    assert fetch_weights("owner/tiny").read_bytes() == (tiny / "model.safetensors").read_bytes()
    assert ("GET", False, True, 503) in hub.refused


def test_progress_is_heard_from_xet_too():
    heard = []
    bar = hub_blobs.progress_bar(heard.append)
    with XetDownloadProgressReporter(reconstruction_desc="", total=9, log_level=0, tqdm_class=bar) as reporter:
        for done in (4, 9):
            rates = {"total_bytes_completion_rate": 1.0, "total_transfer_bytes_completion_rate": 1.0}
            counts = {"total_bytes_completed": done, "total_transfer_bytes_completed": done, "total_bytes": 9}
            reporter.update_progress(SimpleNamespace(**rates, **counts))
    assert heard == [4, 9]


def test_a_model_stays_at_its_commit_and_in_the_list_when_its_repository_moves_on(hub, tiny, tmp_path):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    folder.mkdir()
    for kind in ("F16", "Q8_0"):
        write_gguf(tiny, folder / f"tiny-{kind}.gguf", kind=kind)
    first = fetch_weights("owner/gguf:F16")
    assert all(f"/{hub.commits['main']}/" in path for _, path, _ in hub.requests if "/resolve/" in path)
    hub.commits |= {"main": "1" * 40, "v2": "2" * 40}
    assert fetch_weights("owner/gguf:Q8_0").parent.name == "1" * 40
    assert fetch_weights("owner/gguf@v2:F16").parent.name == "2" * 40
    assert fetch_weights(f"owner/gguf@{'1' * 40}:F16").parent.name == "1" * 40
    assert "no branch, tag or commit 'v3'" in refusal("owner/gguf@v3")
    hub.commits["main"] = "3" * 40
    fetch_weights("owner/tiny")
    assert {"owner/gguf:tiny-Q8_0.gguf", "owner/gguf@v2:tiny-F16.gguf", "owner/gguf:tiny-F16.gguf"} < {
        each.model for each in list_models() if not each.problem
    }
    assert first.exists()


def test_a_dropped_link_is_picked_up(hub, tiny, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
    hub.drop_at = 300_000
    assert logits("owner/tiny").equal(logits(tiny))
    assert weight_ranges(hub) == [None, "bytes=300000-"]


def interrupt(model, at):
    def stop(progress):
        if progress.done > at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch_weights(model, stop)


@pytest.mark.parametrize("symlinks", [True, False])
def test_a_stopped_download_goes_on_where_it_was_and_needs_room_only_for_the_rest(hub, tiny, monkeypatch, symlinks):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100_000)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", not symlinks)
    content = (tiny / "model.safetensors").read_bytes()
    interrupt("owner/tiny", 300_000)
    assert list_models() == []

    monkeypatch.setattr(hub_cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=len(content) - 300_000))
    reports = []
    path = fetch_weights("owner/tiny", reports.append)
    assert (path.read_bytes(), path.is_symlink()) == (content, symlinks)
    assert (weight_ranges(hub), reports[0].done) == ([None, "bytes=300000-"], 300_000)
    kept = [file for file in path.parents[2].rglob("*") if file.is_file() and not file.is_symlink()]
    assert [file.stat().st_size for file in kept if file.stat().st_size >= 300_000] == [len(content)]


def test_a_part_that_is_damaged_or_long_abandoned_is_deleted(hub, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100_000)
    interrupt("owner/tiny", 300_000)
    (partial,) = tmp_path.rglob("*.partial")
    partial.write_bytes(bytes(300_000))
    assert "damaged on its way" in refusal("owner/tiny")
    interrupt("owner/tiny", 300_000)
    hub_cache.delete_partial_files()
    assert partial.exists()
    os.utime(partial, (0, partial.stat().st_mtime - hub_cache.PARTIAL_SECONDS))
    hub_cache.delete_partial_files()
    assert not partial.exists()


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
    for name in (
        "tiny.Q4_K.gguf",
        "tiny.Q4_K_M.gguf",
        "tiny-UD-Q4_K_M.gguf",
        "mtp-tiny-Q4_K_M.gguf",
        "mmproj-F16.gguf",
    ):
        (folder / name).write_text(name)

    assert fetch_weights("owner/gguf").name == "tiny.Q4_K_M.gguf"
    assert fetch_weights("owner/gguf:UD-Q4_K_M").name == "tiny-UD-Q4_K_M.gguf"
    assert "no file for 'Q9'" in refusal("owner/gguf:Q9")
    assert fetch_weights("owner/gguf:Q4_K").name == "tiny.Q4_K.gguf"
    assert fetch_weights("owner/gguf:q4_k_m").name == "tiny.Q4_K_M.gguf"
    assert [load(f"owner/gguf:{kind}")[1].name for kind in ("BF16", "F16")] == ["tiny-BF16", "tiny-F16"]
    assert fetch_weights("owner/gguf:F16").with_name("mmproj-F16.gguf").exists()


@pytest.mark.parametrize("commit", ["c0ffee", "1"])
def test_a_plain_id_takes_what_is_on_disk_and_then_keeps_to_it(hub, tiny, tmp_path, commit):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    folder.mkdir()
    for kind in ("Q8_0", "Q4_K_M"):
        write_gguf(tiny, folder / f"tiny-{kind}.gguf")
    first = fetch_weights("owner/gguf:Q8_0")
    hub.requests.clear()
    assert (fetch_weights("owner/gguf"), hub.requests) == (first, [])
    hub.commits["main"] = commit.ljust(40, "0")
    fetch_weights("owner/gguf:Q4_K_M")
    assert fetch_weights("owner/gguf") == first
    first.unlink()
    assert fetch_weights("owner/gguf").name == first.name


@pytest.mark.parametrize("shards", [1, 3])
def test_safetensors_can_be_had_beside_a_gguf_that_the_plain_id_means(hub, tiny, tmp_path, shards):
    folder = hub.repos["owner/both"] = write_tiny_model(tmp_path / "both", shards=shards)
    write_gguf(tiny, folder / "tiny-F16.gguf")
    gguf = fetch_weights("owner/both:F16")
    assert fetch_weights("owner/both") == gguf
    (other,) = (each for each in previews("owner/both") if not each.downloaded)
    assert fetch_weights(other.model).name.startswith("model.safetensors")
    assert fetch_weights("owner/both") == gguf
    assert {each.model for each in list_models() if not each.problem} == {other.model, "owner/both:tiny-F16.gguf"}


@pytest.mark.parametrize(("own", "projectors"), [("F16", ""), ("a/b", ""), ("a/b", "a"), ("F16", "F16")])
def test_a_model_in_a_subfolder_finds_the_projector_that_came_with_it(hub, tiny, tmp_path, own, projectors):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    (folder / own).mkdir(parents=True)
    (folder / "other").mkdir()
    write_gguf(tiny, folder / own / "tiny-F16.gguf")
    shutil.copy(write_projector(folder / projectors / "mmproj-F32.gguf", 128), folder / "other" / "mmproj-F16.gguf")
    weights = fetch_weights("owner/gguf")
    _, path = find_vision(weights, read_family(weights).config())
    assert path.parts[path.parts.index("snapshots") + 2 :] == (*filter(None, [projectors]), "mmproj-F32.gguf")


@pytest.mark.parametrize(
    "address",
    [
        "hf.co/owner/gguf:BF16",
        "https://huggingface.co/owner/gguf/tree/main/split",
        "https://huggingface.co/owner/gguf/blob/main/split/{last}",
        "https://huggingface.co/owner/gguf/resolve/main/split/{last}?download=true",
        "https://huggingface.co/owner/gguf?show_file_info=split%2F{last}",
    ],
)
def test_a_pasted_address_names_every_part_of_a_split_file(hub, tiny, tmp_path, address):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    (folder / "split").mkdir(parents=True)
    (folder / "tiny-Q4_K_M.gguf").write_text("another")
    write_gguf(tiny, folder / "split" / "tiny-BF16.gguf", kind="BF16", split_tensors=12)
    parts = sorted(path.name for path in (folder / "split").iterdir())
    first = fetch_weights(address.format(last=parts[-1]))
    assert (first.name, sorted(path.name for path in first.parent.iterdir())) == (parts[0], parts)


def test_an_address_of_a_repository_or_of_something_else(hub):
    for page in ("", "/", "/tree/main", "/blob/main/config.json", "?library=transformers"):
        assert fetch_weights(f"https://huggingface.co/owner/tiny{page}").name == "model.safetensors"
    assert "not a model's page" in refusal("https://huggingface.co/datasets/owner/tiny")


def test_a_gguf_of_an_unknown_family_is_refused_by_its_first_bytes(hub, tiny, tmp_path):
    folder = hub.repos["owner/gguf"] = tmp_path / "gguf"
    folder.mkdir()
    path = write_gguf(tiny, folder / "tiny.gguf")
    path.write_bytes(path.read_bytes().replace(b"llama", b"bloom", 1))
    assert "architecture 'bloom'" in refusal("owner/gguf")
    assert [span for method, path, span in hub.requests if path.endswith(".gguf")] == ["bytes=0-65535"]


def test_what_cannot_be_fetched_is_explained(hub, tiny, monkeypatch):
    assert "neither a folder here nor a public model" in refusal("owner/unknown")
    hub.gated.add("owner/tiny")
    assert "is gated" in refusal("owner/tiny")
    hub.gated.clear()
    with monkeypatch.context() as patch:
        patch.setattr(hub_cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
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


@pytest.mark.parametrize(
    ("method", "suffix", "name"),
    [("bitsandbytes", "absmax", "bitsandbytes"), (None, "biases", "MLX"), (None, "q_weight", "exl2")],
)
def test_a_quantisation_that_is_not_read_is_known_without_the_weights(hub, tiny, method, suffix, name):
    edit_config(tiny, quantization_config={"quant_method": method})
    edit_tensors(tiny, {f"model.layers.0.mlp.up_proj.{suffix}": torch.zeros(2)})
    assert f"owner/tiny is quantised as {name}" in refusal("owner/tiny")
    assert [(each.plan, name in each.problem) for each in previews("owner/tiny")] == [(None, True)]
    assert weight_ranges(hub) == []
    assert [name in each.problem for each in list_models([tiny])] == [True]


def test_a_repository_with_no_tokenizer_is_refused_before_its_weights_are_fetched(hub, tiny):
    (tiny / "tokenizer.json").unlink()
    assert "no tokenizer" in refusal("owner/tiny")
    assert [(each.plan, "no tokenizer" in each.problem) for each in previews("owner/tiny")] == [(None, True)]
    assert weight_ranges(hub) == []


def test_safetensors_with_no_config_beside_them_are_refused_before_they_are_fetched(hub, tiny):
    (tiny / "original").mkdir()
    (tiny / "original" / "model.safetensors").write_text("in its maker's own layout")
    assert "need a config.json" in refusal("owner/tiny:original")
    (tiny / "config.json").unlink()
    assert "need a config.json" in refusal("owner/tiny")
    assert weight_ranges(hub) == []


def test_the_catalog_lists_the_cache_and_folders_without_the_network(hub, tiny, tmp_path):
    fetch_weights("owner/tiny")
    shelf = tmp_path / "shelf"
    write_tiny_model(shelf / "maker" / "odd", config={"model_type": "gpt2"})
    write_tiny_model(shelf / "maker" / "listener", config={"model_type": "whisper"})  # for dictation, so not listed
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
    script = "import sys, fireside.loader.catalog, fireside.loader.previewing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
