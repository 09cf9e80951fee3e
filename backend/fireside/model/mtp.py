"""Multi-token prediction: layers that draft the next tokens from the model's last hidden state. See `MtpConfig`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from torch import Tensor

from fireside.kernels.interface import Batch, Packed
from fireside.kernels.paging import SLOTS
from fireside.model.checkpoint import Checkpoint
from fireside.model.config import MTP_TOKENS, MtpConfig
from fireside.model.context import ForwardContext, Scratch
from fireside.model.ops import Op, record
from fireside.model.weight_loader import Projection, WeightLoader

Cache = tuple[Tensor, Tensor]  # a layer's block table, and its cache


class MultiTokenPredictor:
    """The weights, on the device of the model's head."""

    def __init__(self, own: Checkpoint, head: Projection, table: Packed) -> None:
        """`head` and the embedding `table` are the model's."""
        config = own.config
        assert isinstance(config, MtpConfig)
        assert head.norm
        self.config, self.kernels, self._table, self._target_norm = config, head.kernels, table, head.norm
        loaders = [WeightLoader(own, layer, head.kernels) for layer in (None, *range(len(config.layers)))]
        loader, pairs = loaders[0], zip(config.layers, loaders[1:], strict=True)
        self._layers = [[block.load(each) for block in layer.blocks] for layer, each in pairs]
        self._input, self._norm = loader.linear(config.input), loader.norm("final_norm")
        if config.shares_cache:
            self._output, self.heads = loader.linear(config.output), [loader.linear(config.head)]
        else:
            self._input_norms = loader.norm("embedding_norm"), loader.norm("hidden_norm")
            self.heads = [replace(head, norm=self._norm), *map(loader.linear, filter(None, [config.short_head]))]
        self.packed = [each.packed for each in loaders]
        self.buffers = [*config.buffers(), *(buffer for each in loaders for buffer in each.buffers)]

    def follow(self, hidden: Tensor, context: ForwardContext, state: Tensor) -> Iterator[Op]:
        """Store the keys and values of a step's rows, each from its token and the model's `hidden` before it."""
        kernels, (batch, _, scratch) = self.kernels, context
        yield Op(kernels, partial(kernels.add_normalized, hidden, self._target_norm, scratch.hidden, add=False))
        yield Op(kernels, partial(kernels.previous_rows, scratch.hidden, state, batch, self._halves(scratch)[1]))
        yield Op(kernels, partial(self._project, batch, scratch))
        yield from self._layers[0][0](context, scratch.hidden, True)

    def draft(
        self, hidden: Tensor | None, batch: Batch, contexts: list[ForwardContext], head: Projection, logits: Tensor
    ) -> Iterator[Op]:
        """The logits after the batch's tokens, from the model's `hidden` before them or else from the last draft's."""
        kernels, scratch = self.kernels, contexts[0].scratch
        features = self._halves(scratch)[1]
        if hidden is not None:
            yield Op(kernels, partial(kernels.add_normalized, hidden, self._target_norm, features, add=False))
        elif self.config.shares_cache:
            yield Op(kernels, partial(self._output.multiply, scratch.hidden, features))
        else:
            yield Op(kernels, partial(kernels.add_normalized, scratch.hidden, self._norm, features, add=False))
        yield Op(kernels, partial(self._project, batch, scratch))
        for blocks, context in zip(self._layers, contexts, strict=True):
            for block in blocks:
                yield from block(context, scratch.hidden, True)
        yield Op(kernels, partial(head.multiply, scratch.hidden, logits))

    def _project(self, batch: Batch, scratch: Scratch) -> None:
        halves = self._halves(scratch)
        self.kernels.embed(self._table, batch, halves[0], self.config.embedding_scale)
        if not self.config.shares_cache:
            for half, norm in zip(halves, self._input_norms, strict=True):
                self.kernels.add_normalized(half, norm, half, add=False)
        self._input.multiply(scratch[self.config.inputs], scratch.hidden)

    def _halves(self, scratch: Scratch) -> tuple[Tensor, ...]:
        return scratch[self.config.inputs].chunk(2, dim=1)


class MtpRunner:
    """A predictor with its cache and buffers, so that its steps can be replayed. It takes pictures for plain tokens."""

    def __init__(
        self, mtp: MultiTokenPredictor, caches: list[Cache], scratch: Scratch, token_table: Tensor, logits: Tensor
    ) -> None:
        """`caches` are those of its `cache_layers`. `scratch` and `logits` are the model's, and free between steps."""
        self._mtp, self._caches, self._token_table, self._logits = mtp, caches, token_table, logits
        self._target_hidden, tables = scratch.hidden, scratch.rope_tables
        if mtp.config.shares_cache:  # a query has the position after the last key that it sees
            tables = {kind: (rotations[1:], scales) for kind, (rotations, scales) in tables.items()}
        self._scratch = replace(scratch, hidden=scratch[mtp.config.residual], rope_tables=tables)
        self._gathered = torch.empty(SLOTS, mtp.config.target_size, device=logits.device)
        self.rows = torch.zeros(3 + MTP_TOKENS, SLOTS, dtype=torch.int32, device=logits.device)
        self._replays: dict[tuple[int, int, int], Callable[[], None]] = {}
        self.head_widths = [head.width for head in mtp.heads]

    def follow(self, context: ForwardContext) -> Iterator[Op]:
        """Ends each of the model's steps, given a context of its first layer."""
        if not self._mtp.config.shares_cache:
            (block_table, cache), (_, state), hidden = *self._caches, context.scratch.hidden
            batch = replace(context.batch, block_table=block_table)
            yield from self._mtp.follow(hidden, ForwardContext(batch, cache, self._scratch.first(len(hidden))), state)

    @staticmethod
    def describe(slots: list[int], rows: list[int], positions: list[int]) -> list[int]:
        """The lines of `self.rows` for drafts from the tokens at `positions`, after those rows of the last step.

        For drafts that start later, all lines but the first grow by as many tokens.
        """
        return [*slots, *rows, *(position + depth for depth in range(-1, MTP_TOKENS) for position in positions)]

    def positions(self, depth: int) -> Tensor:
        """Of the tokens that drafts of that depth follow."""
        return self.rows[3 + depth]

    def draft(self, depth: int, sequences: int, head: int) -> Tensor:
        """The logits of the first so many sequences' next draft tokens. The token table must hold those before."""
        if not depth:
            torch.index_select(self._target_hidden, 0, self.rows[1, :sequences], out=self._gathered[:sequences])
        logits, key = self._logits_of(sequences, head), (depth, sequences, head)
        if key not in self._replays:
            self._replays[key] = record(self._draft_ops(depth, self._mtp.heads[head], logits))
        self._replays[key]()
        return logits

    def every_draft(self, sequences: int) -> Iterator[Op]:
        """Ops that have all the kernels which `draft` needs for so many."""
        for (head, projection), depth in product(enumerate(self._mtp.heads), range(2)):
            yield from self._draft_ops(depth, projection, self._logits_of(sequences, head))

    def _logits_of(self, sequences: int, head: int) -> Tensor:
        width = self.head_widths[head]
        return self._logits.view(-1)[: sequences * width].view(sequences, width)

    def _draft_ops(self, depth: int, head: Projection, logits: Tensor) -> Iterator[Op]:
        count, config = len(logits), self._mtp.config
        slots, _, computed, *positions = self.rows[:, :count]
        batch = Batch(slots, positions[depth], self._token_table, self._caches[0][0], True, None)
        attending = replace(batch, positions=computed) if config.shares_cache else batch
        scratch = self._scratch.first(count)
        contexts = [
            ForwardContext(replace(attending, block_table=block_table), cache, scratch)
            for block_table, cache in self._caches[: len(config.layers)]
        ]
        return self._mtp.draft(None if depth else self._gathered[:count], batch, contexts, head, logits)
