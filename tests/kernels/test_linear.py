"""`pack` and `linear` of every backend against the reference."""

from functools import partial

import pytest
import torch

from fireside.kernels.weights import QuantizedWeight
from tests.kernels.cases import (
    REFERENCE,
    activations,
    assert_close,
    blank,
    dense_weight,
    moved,
    quantized_weight,
    random_norm,
    rounding,
)

WEIGHTS = {
    "float16": partial(dense_weight, 102, 90, bias=True),
    "bfloat16": partial(dense_weight, 192, 576, torch.bfloat16),
    "4-bit g32": partial(quantized_weight, 192, 576),
    "4-bit g128": partial(quantized_weight, 258, 1152, group_size=128),
    "4-bit g16 offsets": partial(quantized_weight, 102, 208, group_size=16, offsets=True, bias=True),
    "4-bit g128 offsets order": partial(quantized_weight, 102, 330, group_size=128, offsets=True, order=True),
    "2-bit g32": partial(quantized_weight, 70, 288, bits=2),
    "3-bit g128 offsets order": partial(quantized_weight, 102, 330, bits=3, group_size=128, offsets=True, order=True),
    "8-bit g32": partial(quantized_weight, 192, 576, bits=8),
    "8-bit g16 order": partial(quantized_weight, 102, 90, bits=8, group_size=16, order=True),
    "8-bit g64 offsets": partial(quantized_weight, 70, 320, bits=8, group_size=64, offsets=True, bias=True),
}


@pytest.fixture(params=WEIGHTS)
def weight(request):
    return WEIGHTS[request.param]()


def expected_of(x, weight, gate=None, norm=None):
    out = torch.empty(len(x), weight.outputs // 2 if gate else weight.outputs)
    REFERENCE.linear(x, REFERENCE.pack(weight, gate), out, norm=norm)
    return out


def exact_inputs(rows, width):
    """Of -1, 0 and 1, which no backend needs to round, so that the smallest mistake shows."""
    return torch.randint(-1, 2, (rows, width)).float()


def test_every_number_of_rows(kernels, weight):
    matrix = kernels.pack(weight)
    for rows in (*range(1, 10), 17, 70):
        x, same = activations(kernels, exact_inputs(rows, weight.inputs))
        out = blank(kernels, rows, weight.outputs)
        kernels.linear(x, matrix, out)
        assert_close(out, expected_of(same, weight), rounding(kernels))


def test_inputs_that_need_rounding(kernels, weight):
    """The CPU rounds inputs to 8 bits, or 16 for an 8-bit matrix, in blocks. The largest of a block of normal
    inputs is about 2.4 deviations, so over many rows the error is 2.4 / sqrt(12), or 0.7, over the top code."""
    x, same = activations(kernels, torch.randn(70, weight.inputs))
    out = blank(kernels, 70, weight.outputs)
    kernels.linear(x, kernels.pack(weight), out)
    rounds = kernels.name == "cpu" and isinstance(weight, QuantizedWeight)
    tolerance = 0.76 / (2 ** (2 * max(weight.bits, 4) - 1) - 1) if rounds else rounding(kernels)
    assert_close(out.flatten(), expected_of(same, weight).flatten(), tolerance)


@pytest.mark.parametrize("rows", [1, 70])
def test_norm(kernels, weight, rows):
    norm = random_norm(weight.inputs)
    x = 30 * exact_inputs(rows, weight.inputs) / norm.weight
    on_device, out = x.to(kernels.device, copy=True), blank(kernels, rows, weight.outputs)
    kernels.linear(on_device, kernels.pack(weight), out, norm=moved(norm, kernels))
    assert_close(out, expected_of(x, weight, norm=norm), rounding(kernels))
    assert torch.equal(on_device.cpu(), x)


@pytest.mark.parametrize("rows", [1, 70])
def test_add(kernels, weight, rows):
    x, same = activations(kernels, exact_inputs(rows, weight.inputs))
    before = torch.randn(rows, weight.outputs)
    out = before.to(kernels.device, copy=True)
    kernels.linear(x, kernels.pack(weight), out, add=True)
    assert_close(out, before + expected_of(same, weight), rounding(kernels))


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize(
    ("name", "gate"), [("4-bit g32", "silu"), ("float16", "gelu_tanh"), ("8-bit g64 offsets", "silu")]
)
def test_gated(kernels, name, gate, rows):
    weight = WEIGHTS[name]()
    norm = random_norm(weight.inputs)
    x = exact_inputs(rows, weight.inputs) / norm.weight
    out = blank(kernels, rows, weight.outputs // 2)
    kernels.linear(x.to(kernels.device), kernels.pack(weight, gate), out, norm=moved(norm, kernels))
    assert_close(out, expected_of(x, weight, gate, norm), 2 * rounding(kernels))  # a product of two results


@pytest.mark.parametrize("rows", [1, 70])
def test_slices_of_wider_tensors(kernels, rows):
    weight = WEIGHTS["4-bit g16 offsets"]()
    x, same = activations(kernels, exact_inputs(rows, weight.inputs + 16))
    wide = blank(kernels, rows + 1, weight.outputs + 26)
    out = wide[:rows, 6:-20]
    kernels.linear(x[:, : weight.inputs], kernels.pack(weight), out)
    assert_close(out, expected_of(same[:, : weight.inputs], weight), rounding(kernels))
    assert wide.isnan().sum() == wide.numel() - out.numel()


@pytest.mark.parametrize("rows", [1, 20])
def test_a_vocabulary_of_32001(kernels, rows):
    weight = quantized_weight(32001, 64, bits=8)
    norm = random_norm(64)
    x = exact_inputs(rows, 64) / norm.weight
    logits = blank(kernels, rows, 32001, torch.float32)
    kernels.linear(x.to(kernels.device), kernels.pack(weight), logits, norm=moved(norm, kernels))
    assert_close(logits, expected_of(x, weight, norm=norm), rounding(kernels))


@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("name", ["4-bit g32", "8-bit g32"])
def test_the_extreme_codes_do_not_saturate(kernels, name, rows):
    weight = WEIGHTS[name]()
    weight.codes[0::2], weight.codes[1::2] = 0xFF, 0
    x, same = activations(kernels, torch.ones(rows, weight.inputs) * (-1) ** torch.arange(rows)[:, None])
    out = blank(kernels, rows, weight.outputs)
    kernels.linear(x, kernels.pack(weight), out)
    assert_close(out, expected_of(same, weight), rounding(kernels))


@pytest.mark.parametrize("rows", [1, 70])
def test_a_residual_stream_beyond_float16(kernels, rows):
    weight = WEIGHTS["4-bit g32"]()
    matrix, norm = kernels.pack(weight), random_norm(weight.inputs)
    x = 1e6 * exact_inputs(rows, weight.inputs) / norm.weight
    out = blank(kernels, rows, weight.outputs)
    kernels.linear(x.to(kernels.device), matrix, out, norm=moved(norm, kernels))
    assert_close(out, expected_of(x, weight, norm=norm), rounding(kernels))

    x, same = activations(kernels, 60000 * exact_inputs(rows, weight.inputs))
    out, expected = torch.zeros(rows, weight.outputs, device=kernels.device), expected_of(same, weight)
    kernels.linear(x, matrix, out, add=True)
    assert expected.abs().max() > 65504
    assert_close(out, expected, rounding(kernels))


@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize("name", ["4-bit g32", "8-bit g32", "bfloat16"])
def test_inputs_far_outside_float16(kernels, name, rows):
    """Each row has a size of its own, and a channel a million times the rest, in a tile of zero weights."""
    weight = WEIGHTS[name]()
    (weight.scales[:, :4] if isinstance(weight, QuantizedWeight) else weight.values[:, :128]).zero_()
    values = exact_inputs(rows, weight.inputs)
    values[:, 7] = 2.0**20
    x, same = activations(kernels, values * 2.0 ** torch.linspace(30, -40, rows).round()[:, None])
    out = blank(kernels, rows, weight.outputs)
    kernels.linear(x, kernels.pack(weight), out)
    assert_close(out, expected_of(same, weight), rounding(kernels))


def test_a_row_of_zeros(kernels):
    weight = WEIGHTS["4-bit g32"]()
    x, out = torch.zeros(1, weight.inputs, device=kernels.device), blank(kernels, 1, weight.outputs)
    kernels.linear(x, kernels.pack(weight), out, norm=moved(random_norm(weight.inputs), kernels))
    assert (out == 0).all()


def test_weights_stay_packed(kernels):
    weight = quantized_weight(256, 1152, group_size=128)
    assert 1 <= kernels.pack(weight).nbytes / (weight.codes.nbytes + weight.scales.nbytes) <= 1.15
