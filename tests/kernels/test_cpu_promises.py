"""What the CPU kernels promise beyond the interface."""

from dataclasses import replace

import pytest
import torch

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.interface import ShortConv
from fireside.kernels.paging import Span
from tests.kernels.cases import (
    REFERENCE,
    Recurrence,
    Rows,
    assert_close,
    blank,
    block_weight,
    dense_weight,
    make_attention,
    make_batch,
    make_delta_net,
    poisoned_cache,
    quantized_weight,
    random_norm,
    scattered_pages,
)


def with_threads(kernels, threads):
    return CpuKernels(threads, kernels.library.instruction_set)


def read(kernels, qkv, attention, chunk, bits=16):
    """Attention over one sequence, `chunk` rows at a time."""
    pages = scattered_pages(1, len(qkv))
    cache = poisoned_cache(kernels, pages.numel(), attention, bits)[0]
    out = blank(kernels, len(qkv), attention.heads * attention.head_size)
    for start in range(0, len(qkv), chunk):
        rows = qkv[start : start + chunk].clone()
        batch = make_batch([Span(0, start, len(rows))], pages)
        kernels.attend(rows, cache, attention, batch, out[start : start + chunk])
    return out


@pytest.mark.parametrize("kind", [4, 8, 16, "Q4_K", "Q6_K"])
def test_a_product_is_the_same_in_any_batch_on_any_threads(cpu_kernels, kind):
    """The rows make two parts, which two threads encode for themselves and three share."""
    if isinstance(kind, str):
        weight = block_weight(200, 1280, kind)
    else:
        weight = dense_weight(200, 1280) if kind == 16 else quantized_weight(200, 1280, kind, 64, offsets=True)
    matrix, norm, x = cpu_kernels.pack(weight, "silu"), random_norm(1280), torch.randn(141, 1280)

    def product(threads, rows):
        kernels, out = with_threads(cpu_kernels, threads), blank(cpu_kernels, 141, 100)
        for some, own in zip(x.split(rows), out.split(rows), strict=True):
            kernels.linear(some, matrix, own, norm=norm)
        return out

    alone = product(1, 1)
    assert all(product(threads, rows).equal(alone) for threads, rows in ((2, 141), (3, 141), (2, 21), (2, 7)))


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize("window", [None, 37])
def test_attention_is_the_same_in_any_chunks_on_any_threads(cpu_kernels, window, bits):
    attention, qkv = make_attention(6, 2, 64, 100, window=window), torch.randn(100, 640)
    whole = read(cpu_kernels, qkv, attention, 100, bits)
    assert torch.equal(whole, read(with_threads(cpu_kernels, 1), qkv, attention, 1, bits))
    assert torch.equal(whole, read(with_threads(cpu_kernels, 8), qkv, attention, 7, bits))


@pytest.mark.parametrize("kind", ["delta net", "short convolution"])
def test_a_recurrence_is_the_same_in_any_chunks_on_any_threads(cpu_kernels, kind):
    mixer = make_delta_net(2, 4, 32, 48) if kind == "delta net" else ShortConv(torch.randn(3, 300))
    whole = Recurrence(cpu_kernels, mixer)
    x = torch.randn(70, whole.inputs)
    expected = whole.run(x, [Rows(0, 70, -1, {69: 0})])
    for threads, chunk in ((1, 1), (8, 7)):
        parts = Recurrence(with_threads(cpu_kernels, threads), mixer)
        outs = [
            parts.run(x[i : i + chunk], [Rows(0, chunk, 0 if i else -1, {chunk - 1: 0})]) for i in range(0, 70, chunk)
        ]
        assert torch.equal(torch.cat(outs), expected)
        assert torch.equal(parts.state[0], whole.state[0])


@pytest.mark.parametrize("rows", [Rows(0, 2, 8, {}), Rows(0, 2, -2, {}), Rows(0, 2, 0, {1: 8})])
def test_an_entry_out_of_range_is_refused(cpu_kernels, rows):
    with pytest.raises(IndexError):
        Recurrence(cpu_kernels, ShortConv(torch.randn(3, 16))).run(torch.zeros(2, 48), [rows])


def test_an_outlier_channel_does_not_coarsen_eight_bit_keys(cpu_kernels):
    """Rounded as they are, such keys would be out by 40 / 127 / sqrt(12), or 9%; spread over 64 channels, by 2%."""
    attention, qkv = make_attention(1, 1, 64, 64), torch.randn(64, 192)
    qkv[:, 64 + 31] = 40
    assert_close(read(cpu_kernels, qkv, attention, 64, 8), read(REFERENCE, qkv, attention, 64), 0.04)


def test_keys_and_values_beyond_float16(cpu_kernels):
    attention, qkv = make_attention(1, 1, 64, 40), torch.randn(40, 192)
    qkv *= torch.tensor([1e-6, 1e6, 1e6]).repeat_interleave(64)
    assert_close(read(cpu_kernels, qkv, attention, 40), read(REFERENCE, qkv, attention, 40), 1e-4)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_nan_spoils_its_own_row_and_no_other(cpu_kernels, bits):
    x, out = torch.randn(3, 64), torch.zeros(3, 40)
    x[1, 5] = torch.nan
    cpu_kernels.linear(x, cpu_kernels.pack(quantized_weight(40, 64, bits)), out)
    assert out[1].isnan().all()
    assert out[0::2].isfinite().all()


def test_more_threads_than_cores_lose_no_task(cpu_kernels):
    kernels, x, out = with_threads(cpu_kernels, 8), torch.ones(13, 4), torch.zeros(13, 4)
    norm = replace(random_norm(4), weight=torch.ones(4), epsilon=0)

    def step():
        for _ in range(3000):
            kernels.add_normalized(x, norm, out)

    kernels.record(step)()
    assert (out == 3000).all()


@pytest.mark.parametrize("threads", [2, 8])
def test_tasks_that_are_claimed_together_are_each_done_once(cpu_kernels, threads):
    """A row through 128 tasks. With more threads than cores, some shares are never begun by their own."""
    matrix, x = cpu_kernels.pack(dense_weight(2048, 1024)), torch.randn(1, 1024)

    def total(kernels):
        out = torch.zeros(1, 2048)

        def step():
            for _ in range(30):
                kernels.linear(x, matrix, out, add=True)

        kernels.record(step)()
        return out

    assert total(with_threads(cpu_kernels, threads)).equal(total(with_threads(cpu_kernels, 1)))


@pytest.mark.parametrize(
    ("field", "index", "value"),
    [
        ("slots", 0, 1),
        ("slots", 0, -1),
        ("positions", 0, 65),
        ("positions", 0, -1),
        ("block_table", (0, 0), 2),
        ("block_table", (0, 1), -1),
        ("token_table", (0, 40), 10),
    ],
)
def test_an_index_out_of_range_is_refused(cpu_kernels, field, index, value):
    attention = make_attention(1, 1, 16, 64)
    batch = make_batch([Span(0, 40, 1)], scattered_pages(1, 64), torch.zeros(1, 65, dtype=torch.int32))
    getattr(batch, field)[index] = value
    cache, out = poisoned_cache(cpu_kernels, 2, attention)[0], torch.zeros(1, 16)
    if field != "block_table":
        with pytest.raises(IndexError):
            cpu_kernels.embed(torch.zeros(10, 16).half(), batch, out, 1)
    if field != "token_table":
        with pytest.raises(IndexError):
            cpu_kernels.attend(torch.zeros(1, 48), cache, attention, batch, out)


@pytest.mark.parametrize(
    "x",
    [torch.zeros(2, 63), torch.zeros(3, 64), torch.zeros(2, 64).half(), torch.zeros(64, 2).T],
    ids=["width", "rows", "dtype", "stride"],
)
def test_a_tensor_that_does_not_fit_is_refused(cpu_kernels, x):
    with pytest.raises(ValueError, match="expected"):
        cpu_kernels.linear(x, cpu_kernels.pack(quantized_weight(40, 64)), torch.zeros(2, 40))


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": 65},
        {"group_size": 8},
        {"scales": torch.zeros(40, 1).half()},
        {"bias": torch.zeros(39)},
        {"order": torch.arange(1, 65, dtype=torch.int32)},
        {"order": torch.arange(63, dtype=torch.int32)},
    ],
)
def test_a_weight_that_contradicts_itself_is_refused(cpu_kernels, change):
    with pytest.raises(ValueError, match="cannot run this"):
        cpu_kernels.pack(replace(quantized_weight(40, 64), **change))
