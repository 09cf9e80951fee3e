"""Files that llama.cpp's own converter wrote, so that GGUF's names and permutations are not merely our guess."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.model.oracle import EXACT, edit_config, edit_tensors, error, logits, read_tensors, transformers_logits
from tests.model.test_experts import as_mxfp4
from tests.support.families import FAMILIES, write_family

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


def add_prediction_layer(folder):
    """Qwen3.5's multi-token prediction layer, which the converter insists on and counts among the layers."""
    last = "model.layers.3."
    layer = {
        name.replace(last, "mtp.layers.0."): values for name, values in read_tensors(folder).items() if last in name
    }
    norms = {f"mtp.{name}.weight": torch.zeros(128) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    edit_tensors(folder, layer | norms | {"mtp.fc.weight": torch.zeros(128, 256)})


@pytest.fixture(scope="module")
def converted(llama_cpp, tmp_path_factory):
    root, jobs, expected = tmp_path_factory.mktemp("converted"), [], {}
    for case, (family, flags) in CASES.items():
        folder = write_family(root / case, family, **CHANGES.get(family, {}))
        # The converter does its arithmetic, such as 1 + w, in the type that it is given.
        edit_tensors(folder, {name: values.float() for name, values in read_tensors(folder).items()})
        expected[case] = as_mxfp4(folder) if case == "mxfp4" else transformers_logits(folder)
        if family in ARCHITECTURES:
            edit_config(folder, architectures=[ARCHITECTURES[family]])
        if family.startswith("qwen3_5"):
            add_prediction_layer(folder)
        jobs.append([str(folder), "--outtype", "f32", "--outfile", str(root / f"{case}.gguf"), *flags])
    command = [sys.executable, Path(__file__).with_name("llama_cpp_convert.py"), llama_cpp, json.dumps(jobs)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]
    return root, expected


@pytest.mark.parametrize("case", CASES)
def test_a_converted_file_matches_transformers(converted, case):
    root, expected = converted
    assert error(logits(root / f"{case}.gguf"), expected[case]) < EXACT
    assert error(logits(root / case), expected[case]) < EXACT
