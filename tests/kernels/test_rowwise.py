"""The operations that treat each row alone, on every backend, against the reference."""

from typing import get_args

import pytest
import torch

from fireside.kernels.interface import Activation
from fireside.kernels.paging import Span
from tests.kernels.cases import (
    REFERENCE,
    activations,
    assert_close,
    blank,
    make_batch,
    moved,
    random_norm,
    rounding,
    scattered_pages,
)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_embed(kernels, dtype):
    table = (torch.randn(301, 90) * 10 ** torch.linspace(-7, 4, 90)).to(dtype)  # from subnormal to near the largest
    tokens = torch.randint(301, (3, 41), dtype=torch.int32)
    tokens[0, 39] = 300
    batch = make_batch([Span(2, 5, 20), Span(0, 39, 1)], scattered_pages(3, 40), tokens)
    out, expected = blank(kernels, 21, 90, torch.float32), torch.empty(21, 90)
    kernels.embed(kernels.place_embedding(table), moved(batch, kernels), out, 9.5)
    REFERENCE.embed(table, batch, expected, 9.5)
    assert torch.equal(out.cpu(), expected)


@pytest.mark.parametrize("activation", get_args(Activation))
def test_gate(kernels, activation):
    x, same = activations(kernels, torch.randn(5, 2 * 1101) * torch.tensor([0.1, 1, 3, 10, 40])[:, None])
    out, expected = blank(kernels, 5, 1101), torch.empty(5, 1101)
    kernels.gate(*x.chunk(2, dim=1), activation, out)
    REFERENCE.gate(*same.chunk(2, dim=1), activation, expected)
    assert_close(out, expected, rounding(kernels))


def test_a_gate_whose_up_is_a_slice_of_floats(kernels):
    (gate, same), ups = activations(kernels, torch.randn(5, 70)), torch.randn(5, 210)
    out, expected = blank(kernels, 5, 70), torch.empty(5, 70)
    kernels.gate(gate, moved(ups, kernels)[:, 70:140], "gelu_tanh", out)
    REFERENCE.gate(same, ups[:, 70:140], "gelu_tanh", expected)
    assert_close(out, expected, rounding(kernels))


@pytest.mark.parametrize(("width", "scale", "add"), [(1101, 1.0, True), (5376, 0.3, True), (6, 2.0, False)])
def test_add_normalized(kernels, width, scale, add):
    x, norm = torch.randn(3, width + 9) * torch.tensor([1e-3, 1, 1e6])[:, None], random_norm(width)
    expected = torch.randn(3, width) if add else torch.full((3, width), torch.nan)
    out = expected.to(kernels.device, copy=True)
    kernels.add_normalized(moved(x, kernels)[:, 9:], moved(norm, kernels), out, scale, add)
    REFERENCE.add_normalized(x[:, 9:], norm, expected, scale, add)
    assert_close(out, expected, 1e-5)


def test_a_norm_in_place(kernels):
    expected, norm = torch.randn(3, 1101), random_norm(1101)
    x = expected.to(kernels.device, copy=True)
    kernels.add_normalized(x, moved(norm, kernels), x, add=False)
    REFERENCE.add_normalized(expected, norm, expected, add=False)
    assert_close(x, expected, 1e-5)


@pytest.mark.parametrize(("experts", "chosen", "renormalize", "scaled"), [(8, 2, True, True), (130, 8, False, False)])
def test_routing(kernels, experts, chosen, renormalize, scaled):
    scores, scales = 3 * torch.randn(6, experts), 0.5 + torch.rand(experts) if scaled else None
    scores[0], scores[1], scores[5] = 1.0, scores[1] - 200, torch.nan
    results = []
    for backend in (kernels, REFERENCE):
        choices, weights = blank(backend, 6, chosen, torch.float32).int(), blank(backend, 6, chosen, torch.float32)
        backend.route(moved(scores, backend), renormalize, choices, weights, moved(scales, backend))
        results.append((choices.cpu(), weights))
    (choices, weights), (expected_choices, expected_weights) = results
    assert choices[:5].equal(expected_choices[:5])
    assert_close(weights[:5], expected_weights[:5], 1e-5)
    assert len(set(choices[5].tolist()) & set(range(experts))) == chosen


@pytest.mark.parametrize(("sigmoid", "add"), [(False, True), (True, True), (False, False)])
def test_weighted_sums(kernels, sigmoid, add):
    x, weights = torch.randn(15, 300), torch.randn(5, 3)
    expected = torch.randn(5, 300) if add else torch.full((5, 300), torch.nan)
    out = moved(expected.clone(), kernels)
    kernels.add_weighted(moved(x, kernels), moved(weights, kernels), out, sigmoid=sigmoid, add=add)
    REFERENCE.add_weighted(x, weights, expected, sigmoid=sigmoid, add=add)
    assert_close(out, expected, 1e-5)


def test_soft_cap(kernels):
    expected = torch.randn(3, 1101) * torch.tensor([3, 30, 1e6])[:, None]
    x = expected.to(kernels.device, copy=True)
    kernels.soft_cap(x, 30.0)
    REFERENCE.soft_cap(expected, 30.0)
    assert_close(x, expected, 1e-5)
