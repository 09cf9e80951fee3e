"""Files that llama.cpp's own converter wrote, so that GGUF's names and permutations are not merely our guess."""

import json
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from fireside.engine.engine import Engine, LoadedModel
from fireside.loader.loading import load_model
from fireside.options import ModelOptions
from fireside.text.tokenizer import load_tokenizer
from tests.engine.harness import ask, random_prompt
from tests.model.checkpoint_files import edit_config, edit_tensors, read_tensors
from tests.model.oracle import EXACT, error, logits, transformers_logits
from tests.model.test_experts import as_mxfp4
from tests.support.families import FAMILIES, write_family
from tests.support.mtp import Assistant, add_qwen_mtp, assert_as_defined, collect_drafts

# What GGUF cannot record is left out of these, and the converter knows some only as multimodal.
CHANGES = {
    "mistral": {"sliding_window": None},
    "mixtral": {"sliding_window": None},
    "qwen2": {"use_sliding_window": False},
    "qwen3_moe": {"mlp_only_layers": [], "use_sliding_window": False, "norm_topk_prob": True},
}
ARCHITECTURES = {"gemma4_12b": "Gemma4UnifiedForConditionalGeneration"}
CASES = {name: (name, []) for name in FAMILIES} | {
    "fused qkv": ("llama", ["--fuse-qkv"]),
    "fused gated qkv": ("qwen3_5", ["--fuse-qkv"]),
    "fused experts": ("qwen3_5_moe", ["--fuse-gate-up-exps"]),
    "mxfp4": ("gpt_oss", []),
}


def convert(llama_cpp, jobs):
    command = [sys.executable, Path(__file__).with_name("llama_cpp_convert.py"), llama_cpp, json.dumps(jobs)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]


def in_float32(folder):
    """The converter does its arithmetic, such as 1 + w, in the type that it is given."""
    edit_tensors(folder, {name: values.float() for name, values in read_tensors(folder).items()})
    return folder


@pytest.fixture(scope="module")
def converted(llama_cpp, tmp_path_factory):
    root, jobs, expected = tmp_path_factory.mktemp("converted"), [], {}
    for case, (family, flags) in CASES.items():
        folder = in_float32(write_family(root / case, family, **CHANGES.get(family, {})))
        expected[case] = as_mxfp4(folder) if case == "mxfp4" else transformers_logits(folder)
        if family in ARCHITECTURES:
            edit_config(folder, architectures=[ARCHITECTURES[family]])
        if family.startswith("qwen3_5"):
            add_qwen_mtp(folder)  # which the converter insists on
        jobs.append([str(folder), "--outtype", "f32", "--outfile", str(root / f"{case}.gguf"), *flags])
    convert(llama_cpp, jobs)
    return root, expected


@pytest.mark.parametrize("case", CASES)
def test_a_converted_file_matches_transformers(converted, case):
    root, expected = converted
    assert error(logits(root / f"{case}.gguf"), expected[case]) < EXACT
    assert error(logits(root / case), expected[case]) < EXACT


def test_multi_token_prediction_in_the_file_and_beside_it(llama_cpp, tmp_path, monkeypatch):
    qwen, gemma = (in_float32(write_family(tmp_path / name, name)) for name in ("qwen3_5_moe", "gemma4_e"))
    model, mtp = add_qwen_mtp(qwen)
    oracles = {qwen: partial(mtp.drafts, model), gemma: Assistant(tmp_path / "assistant", gemma).drafts}
    (beside := tmp_path / "beside").mkdir()
    models = {tmp_path / "whole.gguf": [qwen], beside / "q.gguf": [qwen, "--no-mtp"], beside / "g.gguf": [gemma]}
    companions = {beside / "mtp-1.gguf": [qwen, "--mtp"], beside / "mtp-2.gguf": [tmp_path / "assistant"]}
    for files in (models, companions):  # the converter remembers --no-mtp
        jobs = [[*given, "--outtype", "f32", "--outfile", path] for path, given in files.items()]
        convert(llama_cpp, [list(map(str, job)) for job in jobs])
    options, drafts = ModelOptions(device="cpu", bits=16), collect_drafts(monkeypatch)
    for path, (folder, *_) in models.items():
        with closing(Engine(LoadedModel(*load_model(str(path), options), load_tokenizer(folder)), options)) as engine:
            ask(engine, random_prompt(30), max_tokens=12)
        assert_as_defined(drafts, oracles[folder], "cpu")
        drafts.clear()
