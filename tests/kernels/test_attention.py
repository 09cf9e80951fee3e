"""`attend` and the cache of every backend against the reference."""

from dataclasses import replace

import pytest
import torch

from fireside.kernels.paging import PAGE_TOKENS, Span, pages_for
from tests.kernels.cases import (
    REFERENCE,
    activations,
    assert_close,
    blank,
    make_attention,
    make_batch,
    moved,
    poisoned_cache,
    rounding,
    scattered_pages,
)

HEADS = {
    "9 of 3": {"heads": 9, "kv_heads": 3, "head_size": 64},
    "5 of 5 window": {"heads": 5, "kv_heads": 5, "head_size": 128, "window": 40},
    "15 of 1 norms": {"heads": 15, "kv_heads": 1, "head_size": 80, "norms": True},
    "wide soft cap": {"heads": 2, "kv_heads": 1, "head_size": 256, "soft_cap": 2.0, "window": 7},
    "narrow": {"heads": 4, "kv_heads": 2, "head_size": 10},
    "Qwen3.5": {"heads": 6, "kv_heads": 2, "head_size": 256, "pairs": 32, "norms": True, "output_gate": True},
    "Gemma 4 sliding": {"heads": 4, "kv_heads": 2, "head_size": 256, "window": 20, "norms": True, "value_norm": True},
    "Gemma 4 global": {"heads": 16, "kv_heads": 2, "head_size": 512, "pairs": 64, "norms": True}
    | {"value_norm": True, "values_from_keys": True},
    "gpt-oss": {"heads": 16, "kv_heads": 2, "head_size": 64, "window": 16, "sinks": True},
    "no rotation, scaled": {"heads": 4, "kv_heads": 1, "head_size": 128, "pairs": 0, "query_scales": True},
    "wide and odd": {"heads": 20, "kv_heads": 1, "head_size": 300, "pairs": 7, "window": 33, "sinks": True}
    | {"output_gate": True, "values_from_keys": True},
}

STEPS = [
    [Span(2, 0, 1)],  # a first token sees only itself
    [Span(0, 0, 70), Span(2, 1, 30)],  # two prompts
    [Span(2, 31, 1), Span(0, 70, 1)],  # decoding at the end of a page
    [Span(2, 32, 1), Span(0, 71, 1), Span(1, 0, 1)],  # and at the start of one
    [Span(0, 72, 1), Span(1, 1, 61), Span(2, 33, 1)],  # a prompt among decoding rows
    [Span(1, 62, 5), Span(0, 73, 8)],  # drafts
    [Span(1, 63, 2), Span(0, 74, 1)],  # most of which were refused, and are still in the cache
]


def allowed(kernels, bits):
    """Keys and values each add their rounding: at 16 bits no more than the activations' or float16's, and at 8 bits
    about 3 / 127 / sqrt(12), or 0.7%, for normal values. The worst of many rows may have twice the two together."""
    return 0.02 if bits == 8 else max(rounding(kernels), 1e-3)


class Twins:
    """A backend and the reference, each with a cache, taking the same steps."""

    def __init__(self, kernels, attention, bits, slots=3):
        self.kernels, self.attention, self.bits = kernels, attention, bits
        self.block_table = scattered_pages(slots, len(attention.rotations))
        self.cache = poisoned_cache(kernels, self.block_table.numel() + 1, attention, bits, layers=2)
        self.reference_cache = poisoned_cache(REFERENCE, self.block_table.numel() + 1, attention)

    def step(self, spans, shape=lambda heads: heads):
        kernels, attention, batch = self.kernels, self.attention, make_batch(spans, self.block_table)
        rows, width = len(batch.slots), attention.heads * attention.head_size
        heads = torch.randn(rows, attention.qkv_width).unflatten(1, (-1, attention.head_size))
        qkv, same = activations(kernels, shape(heads).flatten(1))
        out, expected = blank(kernels, rows, width), torch.empty(rows, width)
        kernels.attend(qkv, self.cache[1], moved(attention, kernels), moved(batch, kernels), out)
        REFERENCE.attend(same, self.reference_cache[0], attention, batch, expected)
        assert_close(out, expected, allowed(kernels, self.bits))


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize("heads", HEADS)
def test_prompts_decoding_and_drafts(kernels, heads, bits):
    twins = Twins(kernels, make_attention(context=100, **HEADS[heads]), bits)
    for spans in STEPS:
        twins.step(spans)
    assert (twins.cache[0].view(torch.uint8) == 0xFF).all()
    assert (twins.cache[1, -1].view(torch.uint8) == 0xFF).all()


@pytest.mark.parametrize("bits", [16, 8])
def test_a_long_context_to_its_last_position(kernels, bits):
    twins = Twins(kernels, make_attention(context=1100, **HEADS["9 of 3"]), bits, slots=2)
    for spans in ([Span(1, 0, 600)], [Span(1, 600, 494)], [Span(1, 1094, 5)], [Span(0, 0, 1), Span(1, 1099, 1)]):
        twins.step(spans)


@pytest.mark.parametrize("heads", ["9 of 3", "Qwen3.5", "Gemma 4 global"])
def test_a_layer_that_shares_a_cache_only_reads_it(kernels, heads):
    owner = make_attention(context=100, **HEADS[heads])
    twins = Twins(kernels, owner, 16)
    for spans in STEPS:
        twins.attention = owner
        twins.step(spans)
        stored, twins.attention = twins.cache.clone(), replace(owner, shared_kv=True)
        twins.step(spans)
        assert torch.equal(twins.cache, stored)


@pytest.mark.parametrize("heads", ["5 of 5 window", "Gemma 4 sliding", "wide and odd"])
def test_pages_before_the_window_are_not_looked_up(kernels, heads):
    twins = Twins(kernels, make_attention(context=400, **HEADS[heads]), 16, slots=1)
    for start, length in [(0, 103), (103, 1), (104, 3), (107, 92), (199, 1), (200, 159), (359, 41)]:
        twins.block_table[0, : max(start + 1 - twins.attention.window, 0) // PAGE_TOKENS] = 2**30
        twins.step([Span(0, start, length)])


def test_scores_too_large_to_exponentiate(kernels):
    """The first key is far ahead of the rest for every query, so that rounding cannot change the winner."""

    def favour_the_first(heads):
        heads[:, :9, 31] = 40  # the channel that turns the slowest
        heads[0, 9:12, 31] = 40
        return heads

    Twins(kernels, make_attention(context=100, **HEADS["9 of 3"]), 16).step([Span(0, 0, 50)], favour_the_first)


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize("sizes", [(1, 1, 3e5), (1, 1, 3e-3), (3e-3, 300, 1), (300, 3e-3, 1)], ids=str)
def test_queries_keys_and_values_far_from_one(kernels, sizes, bits):
    """The largest are far beyond float16, which is all that an RTX 20 multiplies."""
    factors = torch.tensor(sizes).repeat_interleave(torch.tensor([9, 3, 3]))[:, None]
    twins = Twins(kernels, make_attention(context=100, **HEADS["9 of 3"]), bits)
    for spans in STEPS[:3]:
        twins.step(spans, lambda heads: heads * factors)


@pytest.mark.parametrize("bits", [16, 8])
def test_a_page_can_be_moved_as_bytes(kernels, bits):
    twins = Twins(kernels, make_attention(context=100, **HEADS["9 of 3"]), bits)
    assert twins.cache[0, 0].nbytes == kernels.page_bytes(3, 64, bits)
    twins.step([Span(0, 0, 40)])
    for number in range(pages_for(40)):
        old, new = twins.block_table[:2, number].tolist()
        for cache in (twins.cache, twins.reference_cache):
            cache.view(torch.uint8)[:, new] = cache.view(torch.uint8)[:, old]
            cache.view(torch.uint8)[:, old] = 0xFF
    twins.step([Span(1, 40, 1)])


def test_eight_bits_take_about_half_the_room(kernels):
    assert kernels.page_bytes(8, 128, 8) <= 0.57 * kernels.page_bytes(8, 128, 16)
