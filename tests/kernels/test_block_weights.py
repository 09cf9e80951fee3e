"""The descriptions of ggml's types against the gguf package, and what is done to a weight before it is packed."""

from dataclasses import replace

import gguf
import pytest
import torch

from fireside.kernels.weights import BlockWeight, split_rows, take_rows
from fireside.quantization.blocks import from_mxfp4, has_finite_scales
from fireside.quantization.fusing import fuse
from fireside.quantization.ggml_types import BLOCK_TYPES, BY_NAME
from fireside.quantization.grouping import take_inputs
from tests.kernels.cases import block_weight

NEWER_THAN_THE_PACKAGE = ("Q1_0", "Q2_0", "F8_E4M3")
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize("name", [name for name in BY_NAME if name not in NEWER_THAN_THE_PACKAGE])
def test_blocks_hold_exactly_what_the_gguf_package_decodes(name):
    weight, number = replace(block_weight(40, 1024, name), scales=None), gguf.GGMLQuantizationType[name]
    assert BLOCK_TYPES[number] is weight.kind
    assert weight.expand().equal(torch.from_numpy(gguf.dequantize(weight.blocks.numpy(), number)))


@pytest.mark.parametrize(
    ("name", "block", "values"),
    [
        ("Q1_0", [0, 0x40, 0b0110, *[0] * 15], [-2, 2, 2, -2]),
        ("Q2_0", [0, 0x40, 0b11_10_01_00, *[0] * 15], [-2, 0, 2, 4]),
        ("F8_E4M3", [0x01, 0x38, 0xC4, 0x7E], [2**-9, 1, -3, 448]),
    ],
)
def test_the_newest_types(name, block, values):
    kind = BY_NAME[name]
    weight = BlockWeight(kind, len(block) // kind.nbytes * kind.values, (torch.tensor([block]).byte(),))
    assert weight.expand()[0, :4].tolist() == values


def test_mxfp4_from_safetensors():
    codes, scales = torch.randint(16, (2, 5, 3, 32)), torch.randint(120, 130, (2, 5, 3))
    weight = from_mxfp4((codes[..., ::2] | codes[..., 1::2] << 4).byte(), scales.byte())
    assert weight.expand().equal((FP4[codes] * 2.0 ** (scales[..., None] - 127)).view(10, 96))


@pytest.mark.parametrize("name", ["Q4_1", "Q6_K", "IQ1_M"])
def test_a_scale_that_is_not_finite_is_found(name):
    weight = block_weight(8, 512, name)
    assert has_finite_scales(weight)
    weight.blocks[5, -weight.kind.nbytes :] = 255
    assert not has_finite_scales(weight)


@pytest.mark.parametrize("name", ["Q4_K", "NVFP4", "F8_E4M3"])
@pytest.mark.parametrize("inputs", [torch.arange(256, 512), torch.arange(384, 768), torch.arange(700, 3, -7)])
def test_rows_and_inputs_move_unchanged(name, inputs):
    weight = block_weight(12, 768, name)
    if name == "F8_E4M3":
        weight = replace(weight, scales=torch.rand(12, 6), scale_columns=128)
    (fused,) = fuse([take_rows(weight, slice(5, None)), take_rows(weight, torch.arange(5))])
    taken = take_inputs(fused, inputs)
    assert taken.expand().equal(weight.expand().roll(-5, 0)[:, inputs])
    assert take_inputs(taken, torch.arange(9, 50)).expand().equal(taken.expand()[:, 9:50])
    assert inputs[0] != 256 or taken.order is None


def test_experts_fuse_only_if_alike():
    gates, ups = block_weight(12, 256, "Q4_K", bias=True), block_weight(12, 256, "Q4_K", bias=True)
    (fused,) = fuse([part for pair in zip(split_rows(gates, 3), split_rows(ups, 3), strict=True) for part in pair])
    second = split_rows(fused, 3)[1]
    assert second.expand().equal(torch.cat((gates.expand()[4:8], ups.expand()[4:8])))
    assert second.bias.equal(torch.cat((gates.bias[4:8], ups.bias[4:8])))
    assert len(fuse([gates, block_weight(12, 256, "Q5_K")])) == 2
