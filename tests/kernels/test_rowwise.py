"""`embed`, `gate`, `add_normalized` and `soft_cap` of every backend against the reference."""

import pytest
import torch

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


@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_gate(kernels, activation):
    x, same = activations(kernels, torch.randn(5, 2 * 1101) * torch.tensor([0.1, 1, 3, 10, 40])[:, None])
    out, expected = blank(kernels, 5, 1101), torch.empty(5, 1101)
    kernels.gate(x, activation, out)
    REFERENCE.gate(same, activation, expected)
    assert_close(out, expected, rounding(kernels))


def test_add_normalized(kernels):
    x, norm = torch.randn(3, 1101) * torch.tensor([1e-3, 1, 1e6])[:, None], random_norm(1101)
    expected = torch.randn(3, 1101)
    out = expected.to(kernels.device, copy=True)
    kernels.add_normalized(x.to(kernels.device), moved(norm, kernels), out)
    REFERENCE.add_normalized(x, norm, expected)
    assert_close(out, expected, 1e-5)


def test_soft_cap(kernels):
    expected = torch.randn(3, 1101) * torch.tensor([3, 30, 1e6])[:, None]
    x = expected.to(kernels.device, copy=True)
    kernels.soft_cap(x, 30.0)
    REFERENCE.soft_cap(expected, 30.0)
    assert_close(x, expected, 1e-5)
