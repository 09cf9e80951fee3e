"""GPTQ, AWQ and compressed-tensors, against their definitions worked out slowly."""

import json
import shutil

import numpy as np
import pytest
import torch

from tests.model.checkpoint_files import edit_config, edit_tensors, read_tensors, stored_matrices
from tests.model.oracle import COMPILED, HALF_SCALES, ROUNDED, error, load, logits, refusal, run
from tests.support.tiny import gptq_groups, gptq_tensors, pack_words, write_tiny_model

UP = "model.layers.0.mlp.up_proj"
PARTS = ("qweight", "qzeros", "scales", "g_idx")


def fields(words, bits):
    """The values in each row of int32 words."""
    stream = np.unpackbits(words.contiguous().numpy().view(np.uint8), axis=1, bitorder="little")
    stream = stream[:, : stream.shape[1] // bits * bits].reshape(len(words), -1, bits)
    return torch.from_numpy(stream @ (1 << np.arange(bits)))


def unpacked(tensors, module):
    """Codes [inputs, outputs], zeros and scales [groups, outputs], and each input's group, of a GPTQ v1 module."""
    words, zeros, scales, group_of = (tensors[f"{module}.{part}"] for part in PARTS)
    bits = 32 * len(words) // len(group_of)
    codes = fields(words.T, bits)[:, : len(group_of)].T
    return codes, fields(zeros, bits)[:, : scales.shape[1]] + 1, scales, group_of.long()


def convert(folder, change, settings=...):
    """Replace each GPTQ module's tensors by `change(codes, zeros, scales, group_of)`."""
    tensors, changes = read_tensors(folder), {}
    for module in (name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")):
        changes |= {f"{module}.{part}": None for part in PARTS}
        changes |= {f"{module}.{part}": tensor for part, tensor in change(*unpacked(tensors, module)).items()}
    edit_tensors(folder, changes)
    edit_config(folder, quantization_config=settings)
    return folder


def expected_logits(folder):
    def dense(codes, zeros, scales, group_of):
        return {"weight": (scales[group_of].float() * (codes - zeros[group_of])).T}

    return logits(convert(shutil.copytree(folder, folder.with_name("dense")), dense))


@pytest.fixture
def write(tmp_path):
    return lambda **shape: write_tiny_model(tmp_path / "model", **{"gptq_bits": 4} | shape)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize(
    ("bits", "group_size", "symmetric"),
    [
        (4, 128, True),
        (4, 32, False),
        (8, 64, False),
        (3, 32, False),
        (3, 48, True),
        (2, 16, True),
        (2, 64, False),
        (4, -1, True),
        (4, 48, False),
        (4, 8, True),
    ],
)
def test_gptq_is_read_from_its_tensors_alone(write, bits, group_size, symmetric, act_order):
    folder = write(gptq_bits=bits, group_size=group_size, symmetric=symmetric, act_order=act_order, inner_size=288)
    expected = expected_logits(folder)
    edit_config(folder, quantization_config=...)
    decoder, info = load(folder)
    assert error(run(decoder), expected) < HALF_SCALES
    assert (info.format, info.bits) == ("gptq", bits)
    if group_size in (32, 64):
        assert stored_matrices(folder)[UP].read().codes.nbytes == read_tensors(folder)[f"{UP}.qweight"].nbytes
    assert (info.group_size, info.act_order) == ((128, False) if group_size == -1 else (group_size, act_order))


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("group_size", [32, 48, 128])
def test_act_order_gives_the_same_logits_in_any_chunks(write, group_size, device):
    folder = write(act_order=True, symmetric=False, group_size=group_size, inner_size=288, biases=True)
    decoder, _ = load(folder, device=device)
    expected = expected_logits(folder)
    for chunk in (1, 7, 70):
        assert error(run(decoder, chunk=chunk), expected) < ROUNDED


def test_shared_inputs_are_fused_and_the_last_order_is_folded_away(write):
    layer = load(write(act_order=True))[0].layers[0]
    assert len(layer.packed["qkv"]) == 1
    assert layer.packed["gate_up"][0].gate == "silu"
    assert layer.packed["output"][0].weight.order is not None
    assert layer.packed["down"][0].weight.order is None
    assert layer.packed["down"][0].weight.offsets is None


@pytest.mark.parametrize("device", COMPILED)
def test_modules_may_differ_and_the_head_may_be_quantised(write, tmp_path, device):
    dense, folder = read_tensors(write_tiny_model(tmp_path / "source")), write(act_order=True)
    own = {UP: (8, 64, None), "model.layers.0.self_attn.k_proj": (4, 32, 99), "lm_head": (8, 32, None)}
    for module, (bits, group_size, seed) in own.items():
        parts = gptq_tensors(dense[f"{module}.weight"], bits, gptq_groups(128, group_size, seed), False)
        edit_tensors(
            folder, {f"{module}.{part}": tensor for part, tensor in parts.items()} | {f"{module}.weight": None}
        )
    plain = "model.layers.1.mlp.gate_proj"
    edit_tensors(folder, {f"{plain}.{part}": None for part in PARTS} | {f"{plain}.weight": dense[f"{plain}.weight"]})

    expected = expected_logits(folder)
    assert error(logits(folder), expected) < HALF_SCALES
    assert error(logits(folder, device=device), expected) < ROUNDED


@pytest.mark.parametrize("listed", ["absent", "all zero"])
def test_a_short_last_group_is_inferred_without_a_config_or_a_group_list(write, listed):
    folder = write(group_size=128, inner_size=320)
    expected = expected_logits(folder)
    lists = {name: tensor for name, tensor in read_tensors(folder).items() if name.endswith("g_idx")}
    edit_tensors(folder, {name: None if listed == "absent" else tensor * 0 for name, tensor in lists.items()})
    edit_config(folder, quantization_config=...)
    assert error(logits(folder), expected) < HALF_SCALES


def as_gptq(zero_shift):
    def change(codes, zeros, scales, group_of):
        return {"qweight": pack_words(codes.T, 4).T, "qzeros": pack_words(zeros - zero_shift, 4), "scales": scales}

    return change


def test_gptq_v2_from_a_config_beside_the_model(write):
    folder = write(symmetric=False)
    expected = expected_logits(folder)
    convert(folder, as_gptq(0))
    (folder / "quantize_config.json").write_text(json.dumps({"checkpoint_format": "gptq_v2", "sym": False}))
    assert error(logits(folder), expected) < HALF_SCALES


@pytest.mark.parametrize(("label", "zero_shift", "truth"), [("gptq", 0, "v2"), ("gptq_v2", 1, "v1")])
def test_symmetric_zeros_overrule_the_label(write, label, zero_shift, truth):
    folder = write()
    expected = expected_logits(folder)
    convert(folder, as_gptq(zero_shift), {"quant_method": "gptq", "checkpoint_format": label, "sym": True})
    decoder, info = load(folder, bits="auto")
    assert error(run(decoder), expected) < HALF_SCALES
    [note] = info.notes
    assert note.startswith(f"Read as GPTQ {truth}")


@pytest.mark.parametrize(("meta", "word"), [({"quantizer": ["gptqmodel:7.6.0"]}, 0x987653F2), ({}, 0x987654F2)])
def test_a_true_zero_point_of_zero(write, meta, word):
    folder = write(config={"quantization_config": {"quant_method": "gptq", "sym": False, "meta": meta}})
    edit_tensors(folder, {f"{UP}.qzeros": torch.full((4, 32), word - 2**32, dtype=torch.int32)})
    codes, _, scales, group_of = unpacked(read_tensors(folder), UP)
    expected = scales[group_of].float() * (codes - torch.tensor([3, 0, 5, 6, 7, 8, 9, 10]).repeat(32))
    found = stored_matrices(folder)[UP].read().expand()
    assert error(found, expected.T) < 5e-4


def to_awq(folder):
    def change(codes, zeros, scales, _):
        def interleaved(values):
            return pack_words(values.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4)

        return {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales}

    return convert(folder, change, {"zero_point": True, "q_group_size": 32, "w_bit": 4, "version": "GEMM"})


def test_awq(write):
    folder = write(symmetric=False)
    expected = expected_logits(folder)
    assert error(logits(to_awq(folder)), expected) < HALF_SCALES


def to_compressed_tensors(folder, bits, zero_points):
    def change(codes, zeros, scales, group_of):
        forms = {"none": None, "packed": pack_words(zeros, bits).T, "plain": (zeros.T - 2 ** (bits - 1)).char()}
        parts = {"weight_packed": pack_words(codes.T, bits), "weight_scale": scales.T, "weight_g_idx": group_of}
        return parts | {"weight_zero_point": forms[zero_points]}

    return convert(folder, change, {"quant_method": "compressed-tensors", "format": "pack-quantized"})


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", ["none", "packed", "plain"])
def test_compressed_tensors(write, bits, zero_points):
    folder = write(gptq_bits=bits, symmetric=zero_points == "none", act_order=True)
    expected = expected_logits(folder)
    assert error(logits(to_compressed_tensors(folder, bits, zero_points)), expected) < HALF_SCALES


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"quant_method": "exl2"}, "exl2"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "auto-round", "packing_format": "auto_round"}, "auto-round"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "is_marlin_format": True}, "marlin"),
        ({"quant_method": "gptq", "pack_dtype": "int16"}, "int16"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv"),
        ({"quant_method": "awq", "bits": 8}, "AWQ at 8 bits"),
        ({"quant_method": "compressed-tensors", "format": "int-quantized"}, "int-quantized"),
        ({"group_size": 64, "bits": 4}, "MLX"),
    ],
)
def test_other_quantisations_are_refused_by_name(tiny, settings, name):
    edit_config(tiny, quantization_config=settings)
    if name == "MLX":
        edit_tensors(tiny, {f"{UP}.biases": torch.zeros(2)})
    message = refusal(tiny)
    assert name in message
    assert "Choose an unquantised, GPTQ" in message


@pytest.mark.parametrize(
    ("part", "tensor"),
    [
        ("g_idx", torch.full((128,), 4, dtype=torch.int32)),
        ("g_idx", torch.full((128,), -7, dtype=torch.int32)),
        ("g_idx", torch.zeros(127, dtype=torch.int32)),
        ("qweight", torch.zeros(15, 256, dtype=torch.int32)),
        ("qweight", torch.zeros(16, 256)),
        ("qzeros", torch.zeros(3, 32, dtype=torch.int32)),
        ("qzeros", None),
        ("scales", torch.zeros(0, 256)),
        ("scales", torch.full((4, 256), torch.nan)),
        ("bias", torch.zeros(255)),
    ],
)
def test_faulty_tensors_never_reach_a_kernel(write, part, tensor):
    folder = write()
    edit_tensors(folder, {f"{UP}.{part}": tensor})
    assert UP in refusal(folder)
