"""Every ggml type on the CPU, against the reference."""

from dataclasses import replace

import pytest
import torch

from fireside.kernels.paging import Span
from fireside.kernels.weights import take_rows
from fireside.quantization.fusing import fuse
from fireside.quantization.ggml_types import BY_NAME
from fireside.quantization.grouping import take_inputs
from tests.kernels.cases import (
    REFERENCE,
    assert_close,
    blank,
    block_weight,
    make_batch,
    quantized_weight,
    random_norm,
    scattered_pages,
)

every_type = pytest.mark.parametrize("name", BY_NAME)


def product(kernels, matrix, x, width, **options):
    out = blank(kernels, len(x), width)
    kernels.linear(x, matrix, out, **options)
    return out


def assert_multiplies(kernels, weight, gate=None, counts=(1, 19)):
    """With inputs of -1, 0 and 1, which need no rounding."""
    matrix, width = kernels.pack(weight, gate), weight.outputs // (2 if gate else 1)
    x = torch.randint(-1, 2, (max(counts), weight.inputs)).float()
    expected = product(REFERENCE, REFERENCE.pack(weight, gate), x, width)
    for rows in counts:
        assert_close(product(kernels, matrix, x[:rows], width), expected[:rows], 1e-5)


def in_scale_blocks(weight):
    return replace(
        weight, scales=weight.scales * torch.rand(weight.outputs, -(-weight.inputs // 128)), scale_columns=128
    )


@every_type
def test_every_number_of_rows(cpu_kernels, name):
    inputs = 512 + max(BY_NAME[name].values, 7)  # ends inside a chunk where it can
    assert_multiplies(cpu_kernels, block_weight(70, inputs, name, bias=True), counts=(*range(1, 10), 19))


@every_type
def test_every_weight_is_exact(cpu_kernels, name):
    """An input of 127 alone in its block is not rounded, and reads one column."""
    weight = block_weight(35, 256, name)
    found = product(cpu_kernels, cpu_kernels.pack(weight), 127 * torch.eye(256), 35).T / 127
    expected = weight.expand()
    assert ((found - expected).abs() <= 3e-7 * expected.abs().amax(1, keepdim=True)).all()


@every_type
def test_a_matrix_takes_the_size_of_its_blocks(cpu_kernels, name):
    weight = block_weight(64, 512, name)
    assert 1 <= cpu_kernels.pack(weight).nbytes / weight.nbytes <= (1.02 if name == "IQ1_S" else 1)


@every_type
def test_a_product_is_the_same_in_any_batch(cpu_kernels, name):
    matrix, norm, x = cpu_kernels.pack(block_weight(200, 768, name), "silu"), random_norm(768), torch.randn(11, 768)
    alone = [product(cpu_kernels, matrix, row, 100, norm=norm) for row in x.split(1)]
    assert product(cpu_kernels, matrix, x, 100, norm=norm).equal(torch.cat(alone))


@every_type
def test_the_largest_codes_do_not_saturate(cpu_kernels, name):
    weight, kind = block_weight(32, 256, name), BY_NAME[name]
    if kind.grid is None and not kind.float_codes:
        for byte in set(kind.codes.flatten() // 8):
            weight.blocks.view(32, -1, kind.nbytes)[:, :, byte] = torch.arange(32)[:, None] % 16 * 17
    x = torch.cat((torch.ones(1, 256), -torch.ones(1, 256), weight.decode()[0][7::8].sign()))
    assert_close(product(cpu_kernels, cpu_kernels.pack(weight), x, 32), x @ weight.expand().T, 1e-5)


@every_type
def test_an_embedding_is_exact_and_stays_in_its_blocks(cpu_kernels, name):
    table = block_weight(9, 17 * max(BY_NAME[name].values, 3), name)
    placed, tokens = cpu_kernels.place_embedding(table), torch.tensor([[8, 0, 3]], dtype=torch.int32)
    out = blank(cpu_kernels, 3, table.inputs)
    cpu_kernels.embed(placed, make_batch([Span(0, 0, 3)], scattered_pages(1, 3), tokens), out, 1.5)
    assert out.equal(table.expand()[tokens[0]] * 1.5)
    assert placed.blocks.data_ptr() == table.blocks.data_ptr()


@pytest.mark.parametrize("name", ["Q4_0", "Q6_K", "IQ2_XS", "NVFP4", "F8_E4M3"])
def test_pieces_that_end_inside_a_strip_and_inputs_that_end_inside_a_block(cpu_kernels, name):
    weight = block_weight(90, 768, name, bias=True)
    weight = in_scale_blocks(weight) if name == "F8_E4M3" else weight
    (fused,) = fuse([take_rows(weight, rows) for rows in (slice(50, 53), slice(0, 50), slice(53, 90))])
    assert_multiplies(cpu_kernels, fused, "silu")
    assert_multiplies(cpu_kernels, take_inputs(fused, torch.arange(200, 584)))


@pytest.mark.parametrize("bits", [2, 3])
def test_narrow_gptq_gives_the_very_result_of_its_codes_at_4_bits(cpu_kernels, bits):
    weight, x = quantized_weight(64, 1280, bits, 128, offsets=True), torch.randn(11, 1280)
    codes = weight.unpacked() + (8 - 2 ** (bits - 1))
    narrow, wide = map(cpu_kernels.pack, (weight, replace(weight, bits=4, codes=codes[:, ::2] | codes[:, 1::2] << 4)))
    for rows in (x[:1], x[:6], x):
        assert product(cpu_kernels, narrow, rows, 64).equal(product(cpu_kernels, wide, rows, 64))
    assert narrow.nbytes == weight.codes.nbytes + 2 * weight.scales.nbytes


def test_fp8_with_a_short_last_block_of_scales(cpu_kernels):
    assert_multiplies(cpu_kernels, in_scale_blocks(block_weight(40, 301, "F8_E4M3")))


def test_the_smallest_and_the_undefined_scales_of_fp4(cpu_kernels):
    batch = make_batch([Span(0, 0, 1)], scattered_pages(1, 1), torch.zeros(1, 1, dtype=torch.int32))
    for name in ("MXFP4", "NVFP4"):
        kind = BY_NAME[name]
        table = block_weight(1, 256 * kind.values, name)
        table.blocks.view(256, -1)[:, 0] = torch.arange(256).clamp(max=250 if name == "MXFP4" else 255)
        out = blank(cpu_kernels, 1, table.inputs)
        cpu_kernels.embed(table, batch, out, 1)
        assert out.equal(table.expand())
