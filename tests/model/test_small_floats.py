"""FP8 and NVFP4 checkpoints, against their definitions worked out slowly."""

import pytest
import torch

from tests.model.checkpoint_files import edit_config, edit_tensors, read_tensors, stored_matrices
from tests.model.oracle import COMPILED, EXACT, ROUNDED, error, load, logits, refusal, run
from tests.support.tiny import write_tiny_model

UP = "model.layers.0.mlp.up_proj"
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def fp8(scale_name, block, shape=None, dtype=torch.float32):
    def quantize(values):
        rows, columns = (torch.arange(size) // (each or size) for size, each in zip(values.shape, block, strict=True))
        scales = ((1 + torch.rand(rows[-1] + 1, columns[-1] + 1)) * values.abs().max() / 448).to(dtype)
        spread = scales.float()[rows][:, columns]
        codes = (values / spread).to(torch.float8_e4m3fn)
        tensors = {"weight": codes, scale_name: scales if shape is None else scales.view(shape)}
        return tensors | {"input_scale": torch.ones(1)}, codes.float() * spread

    return quantize


def nvfp4(codes_name, scale_name, inverse):
    def quantize(values):
        groups = values.unflatten(1, (-1, 16))
        scales = (groups.abs().amax(2) / 6 * 1024).to(torch.float8_e4m3fn)
        steps = scales.float()[..., None] / 1024
        codes = ((groups / steps)[..., None] - FP4).abs().argmin(-1)
        packed = (codes[..., ::2] | codes[..., 1::2] << 4).flatten(1).byte()
        whole = torch.tensor([1024.0]) if inverse else torch.tensor(1 / 1024)
        return {codes_name: packed, "weight_scale": scales, scale_name: whole}, (FP4[codes] * steps).flatten(1)

    return quantize


def compressed(layout, **weights):
    scheme = {"weights": {"type": "float"} | weights, "input_activations": {"type": "float", "dynamic": True}}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": scheme}}


FORMATS = {
    "fp8 by tensor": ({"quant_method": "fp8"}, fp8("weight_scale", (0, 0), ())),
    "fp8 by tensor, Mistral's": (
        {"quant_method": "fp8", "weight_block_size": None},
        fp8("weight_scale_inv", (0, 0), 1),
    ),
    "fp8 by channel": (compressed("float-quantized"), fp8("weight_scale", (1, 0), dtype=torch.bfloat16)),
    "fp8 by block": ({"quant_method": "fp8"}, fp8("weight_scale_inv", (128, 128))),
    "fp8 by stated block": (compressed("float-quantized", block_structure=[96, 80]), fp8("weight_scale", (96, 80))),
    "nvfp4 of ModelOpt": ({"quant_method": "modelopt"}, nvfp4("weight", "weight_scale_2", False)),
    "nvfp4 of llmcompressor": (compressed("nvfp4-pack-quantized"), nvfp4("weight_packed", "weight_global_scale", True)),
}


def write(folder, name):
    """Also returns what each matrix should be."""
    torch.manual_seed(0)
    settings, quantize = FORMATS[name]
    changes, expected = {}, {}
    for tensor, values in read_tensors(write_tiny_model(folder, inner_size=320)).items():
        if tensor.endswith("_proj.weight"):
            module = tensor.removesuffix(".weight")
            parts, expected[module] = quantize(values.float())
            changes |= {tensor: None} | {f"{module}.{part}": each for part, each in parts.items()}
    edit_tensors(folder, changes)
    edit_config(folder, quantization_config=settings)
    return expected


@pytest.mark.parametrize("device", COMPILED)
@pytest.mark.parametrize("name", FORMATS)
def test_weights_are_exact_and_run(tmp_path, name, device):
    expected, stored = write(tmp_path, name), stored_matrices(tmp_path)
    for module, values in expected.items():
        weight = stored[module].read()
        assert weight.expand().equal(values)
        assert weight.nbytes == stored[module].nbytes
    decoder, info = load(tmp_path, device=device, bits="auto")
    assert (info.format, info.bits) == (("fp8", 8) if "fp8" in name else ("nvfp4", 4))
    assert error(run(decoder), logits(tmp_path)) < (EXACT if (info.format, device) == ("fp8", "cpu") else ROUNDED)


@pytest.mark.parametrize(
    ("name", "part", "tensor"),
    [
        ("fp8 by block", "weight_scale_inv", None),
        ("fp8 by block", "weight_scale_inv", torch.ones(7, 1)),
        ("fp8 by block", "weight_scale_inv", torch.ones(3, 16)),
        ("fp8 by block", "weight_scale_inv", torch.ones(0)),
        ("fp8 by block", "weight_scale_inv", torch.full((3, 1), torch.inf)),
        ("fp8 by block", "weight", torch.zeros(320, 128).to(torch.float8_e5m2)),
        ("nvfp4 of ModelOpt", "weight_scale_2", torch.ones(2)),
        ("nvfp4 of ModelOpt", "weight", torch.zeros(320, 128).byte()),
        ("nvfp4 of llmcompressor", "weight_global_scale", torch.zeros(1)),
    ],
)
def test_faulty_tensors_never_reach_a_kernel(tmp_path, name, part, tensor):
    write(tmp_path, name)
    edit_tensors(tmp_path, {f"{UP}.{part}": tensor})
    assert UP in refusal(tmp_path)
