"""Every ggml type on a GPU, against the reference."""

from dataclasses import replace

import pytest
import torch

from fireside.kernels.cuda import packing
from fireside.kernels.paging import Span
from fireside.kernels.weights import split_rows, take_rows
from fireside.quantization.fusing import fuse
from fireside.quantization.ggml_types import BY_NAME
from fireside.quantization.grouping import take_inputs
from tests.kernels.cases import (
    REFERENCE,
    activations,
    assert_close,
    blank,
    block_weight,
    dense_weight,
    gated_rounding,
    make_batch,
    moved,
    quantized_weight,
    random_norm,
    rounding,
    scattered_pages,
)

pytestmark = pytest.mark.cuda

every_type = pytest.mark.parametrize("name", BY_NAME)
UNROUNDED = 1e-4  # up to 16 rows multiply the exact weights, so only float32's sums are off


def awkward_width(name):
    """More than a turn for each warp of an RTX, and ending inside a tile where it can."""
    return 1280 + max(BY_NAME[name].values, 7)


def assert_multiplies(kernels, matrix, weights, gate=None, counts=(1, 5, 20, 70)):
    x, exact_x = activations(kernels, torch.randn(max(counts), weights[0].inputs))
    expected = [torch.empty(len(x), weight.outputs // (2 if gate else 1)) for weight in weights]
    for weight, out in zip(weights, expected, strict=True):
        REFERENCE.linear(exact_x, REFERENCE.pack(weight, gate), out)
    expected = torch.cat(expected, dim=1)
    for rows in counts:
        out = blank(kernels, rows, expected.shape[1], torch.float32)
        kernels.linear(x[:rows], matrix, out)
        assert_close(out, expected[:rows], UNROUNDED if rows <= 16 else rounding(kernels))


def embedded(kernels, table, tokens):
    batch = make_batch([Span(0, 0, len(tokens))], scattered_pages(1, len(tokens)), tokens.int()[None])
    out = blank(kernels, len(tokens), table.inputs, torch.float32)
    kernels.embed(kernels.place_embedding(table), moved(batch, kernels), out, 1.5)
    return out.cpu()


@every_type
def test_every_kernel(cuda_kernels, name):
    weight = block_weight(140, awkward_width(name), name, bias=True)
    assert_multiplies(cuda_kernels, cuda_kernels.pack(weight), [weight], counts=(1, 5, 12, 20, 70, 130))


@every_type
def test_every_weight_of_an_embedding_is_exact(cuda_kernels, name):
    table, tokens = block_weight(35, awkward_width(name), name), torch.randperm(35)
    assert embedded(cuda_kernels, table, tokens).equal(table.expand()[tokens] * 1.5)


@pytest.mark.parametrize("name", ["MXFP4", "NVFP4"])
def test_the_smallest_and_the_undefined_scales_of_fp4(cuda_kernels, name):
    table = block_weight(1, 256 * BY_NAME[name].values, name)
    table.blocks.view(256, -1)[:, 0] = torch.arange(256).clamp(max=250 if name == "MXFP4" else 255)
    assert embedded(cuda_kernels, table, torch.zeros(1)).equal(table.expand() * 1.5)


@pytest.mark.parametrize(("rows_alike", "scale_columns", "size"), [(8, 128, 1.01), (1, 256, 1.04), (8, 48, 1.25)])
def test_fp8_with_blocks_of_scales(cuda_kernels, rows_alike, scale_columns, size):
    scales = torch.rand(48 // rows_alike, -(-640 // scale_columns)).repeat_interleave(rows_alike, dim=0) / 1000
    weight = replace(block_weight(48, 640, "F8_E4M3"), scales=scales, scale_columns=scale_columns)
    matrix = cuda_kernels.pack(weight, "silu")
    assert matrix.nbytes <= size * weight.blocks.nbytes
    assert_multiplies(cuda_kernels, matrix, [weight], "silu")


@pytest.mark.parametrize("name", ["Q6_K", "IQ2_XS", "NVFP4", "TQ1_0"])
def test_pieces_and_chunks_that_do_not_meet_and_inputs_that_end_inside_a_block(cuda_kernels, name, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK_BYTES", 32 * 768)
    weight = block_weight(90, 768, name, bias=True)
    (fused,) = fuse([take_rows(weight, rows) for rows in (slice(50, 53), slice(0, 50), slice(53, 90))])
    assert_multiplies(cuda_kernels, cuda_kernels.pack(fused, "silu"), [fused], "silu", counts=(1,))
    part = take_inputs(fused, torch.arange(200, 584))
    assert_multiplies(cuda_kernels, cuda_kernels.pack(part), [part], counts=(1, 20))


def test_joined_matrices(cuda_kernels):
    weights = [
        block_weight(2500, 512, "Q4_K"),
        block_weight(70, 512, "Q6_K", bias=True),
        block_weight(300, 512, "IQ3_XXS"),
        dense_weight(6, 512, torch.bfloat16),
        quantized_weight(40, 512, order=True),
    ]
    assert_multiplies(cuda_kernels, cuda_kernels.join([cuda_kernels.pack(weight) for weight in weights]), weights)


@pytest.mark.parametrize("tokens", [1, 20, 50, 130, 500])
@pytest.mark.parametrize(("name", "inputs"), [("Q4_K", 768), ("MXFP4", 704), ("IQ2_XXS", 512)])
def test_experts(cuda_kernels, name, inputs, tokens, monkeypatch):
    """The last is chosen by nobody, and the first by half."""
    monkeypatch.setattr(packing, "CHUNK_BYTES", 4 * 168 * inputs)
    gates, ups = (split_rows(block_weight(9 * 84, inputs, name, bias=True), 9) for _ in range(2))
    (weight,) = fuse([part for pair in zip(gates, ups, strict=True) for part in pair])
    x, norm, results = torch.randn(tokens, inputs), random_norm(inputs), []
    choices = torch.randint(-7, 8, (2 * tokens,), dtype=torch.int32).clamp(min=0)
    for kernels in (cuda_kernels, REFERENCE):
        results.append(out := blank(kernels, 2 * tokens, 84))
        stack = kernels.pack_stack(weight, 9, "swiglu_clamped")
        kernels.grouped_gemm(moved(x, kernels), stack, moved(choices, kernels), out, norm=moved(norm, kernels))
    assert_close(*results, gated_rounding(cuda_kernels, len(choices)))
