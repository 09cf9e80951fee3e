"""A recorded step does what the same calls do when made one by one."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from fireside.kernels.paging import Span
from tests.kernels.cases import (
    assert_close,
    blank,
    make_attention,
    make_batch,
    moved,
    poisoned_cache,
    quantized_weight,
    random_norm,
    rounding,
    scattered_pages,
)

WIDTH, CONTEXT = 576, 100


class Block:
    """An embedding and an attention block, with two sequences whose first 30 tokens have been read."""

    def __init__(self, kernels):
        torch.manual_seed(1)
        self.kernels = kernels
        self.attention = moved(make_attention(9, 3, 64, CONTEXT), kernels)
        self.table = kernels.place_embedding(torch.randn(50, WIDTH).half())
        self.norm = moved(random_norm(WIDTH), kernels)
        self.qkv = kernels.pack(quantized_weight(self.attention.qkv_width, WIDTH))
        self.output = kernels.pack(quantized_weight(WIDTH, WIDTH))
        self.tables = scattered_pages(2, CONTEXT), torch.randint(50, (2, CONTEXT + 1), dtype=torch.int32)
        self.cache = poisoned_cache(kernels, self.tables[0].numel(), self.attention)
        self.run(self.batch([Span(0, 0, 30), Span(1, 0, 30)]))

    def batch(self, spans):
        return moved(make_batch(spans, *self.tables), self.kernels)

    def step(self, batch):
        """The calls, and the tensor that they leave their result in."""
        kernels, rows = self.kernels, len(batch.slots)
        hidden, attended = blank(kernels, rows, WIDTH, torch.float32), blank(kernels, rows, WIDTH)
        qkv = blank(kernels, rows, self.attention.qkv_width)

        def calls():
            kernels.embed(self.table, batch, hidden, 1.0)
            kernels.linear(hidden, self.qkv, qkv, norm=self.norm)
            kernels.attend(qkv, self.cache[0], self.attention, batch, attended)
            kernels.linear(attended, self.output, hidden, add=True)

        return calls, hidden

    def run(self, batch):
        calls, hidden = self.step(batch)
        calls()
        return hidden.cpu()


@pytest.mark.parametrize(
    "steps",
    [
        [[Span(0, 30, 1), Span(1, 30, 1)], [Span(1, 31, 1), Span(0, 31, 1)], [Span(0, 32, 1), Span(1, 9, 1)]],
        [[Span(0, 30, 4), Span(1, 30, 1)], [Span(0, 32, 2), Span(1, 31, 3)], [Span(1, 34, 5)]],
    ],
    ids=["one row each", "drafts"],
)
def test_a_replay_follows_its_tensors(kernels, steps):
    eager, recorded = Block(kernels), Block(kernels)
    batch = replace(recorded.batch(steps[0]), spans=None)
    calls, hidden = recorded.step(batch)
    cache_before = recorded.cache.view(torch.uint8).clone()
    replay = kernels.record(calls)
    assert hidden.isnan().all()
    assert torch.equal(recorded.cache.view(torch.uint8), cache_before)

    for spans in steps:
        wanted = eager.batch(spans)
        batch.slots.copy_(wanted.slots)
        batch.positions.copy_(wanted.positions)
        replay()
        assert_close(hidden, eager.run(wanted), rounding(kernels))


@pytest.mark.parametrize("rows", [5, 40])
def test_products_share_a_normed_input_only_until_it_changes(cuda_kernels, rows):
    kernels, start = cuda_kernels, torch.randn(rows, WIDTH)
    matrix = kernels.pack(quantized_weight(WIDTH, WIDTH))
    first, second = (moved(random_norm(WIDTH), kernels) for _ in range(2))

    def step(hidden, outs):
        for norm, out in zip((first, first, second), outs[:3], strict=True):
            kernels.linear(hidden, matrix, out, norm=norm)
        kernels.linear(hidden, matrix, hidden, norm=second, add=True)
        kernels.linear(hidden, matrix, outs[3], norm=second)

    eager, recorded = ([blank(kernels, rows, WIDTH) for _ in range(4)] for _ in range(2))
    step(moved(start, kernels), eager)
    kernels.record(partial(step, moved(start, kernels), recorded))()
    assert torch.cat(recorded).equal(torch.cat(eager))


def test_a_recording_that_fails_leaves_the_kernels_usable(kernels):
    block = Block(kernels)
    batch = block.batch([Span(0, 30, 1)])
    before = block.run(batch)

    def interrupted():
        block.step(batch)[0]()
        raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        kernels.record(interrupted)
    assert_close(block.run(batch), before, rounding(kernels))
