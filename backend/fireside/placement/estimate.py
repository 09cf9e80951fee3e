"""What some of a model's layers would take on a device, counted before any weight is read. No torch here."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fireside.kernels.paging import PAGE_TOKENS, SLOTS, pages_for
from fireside.model.config import ModelConfig
from fireside.model.shards import Shard
from fireside.options import ModelOptions
from fireside.placement.plan import Placement

# Left free: on a GPU for compiled kernels, graphs and the allocator's gaps, and on the host for copies while loading.
RESERVE_BYTES = {"cuda": 640 * 2**20, "cpu": 256 * 2**20}

# A draft model sees only the latest tokens, so that joining a long conversation costs little.
DRAFT_CONTEXT = 1024
DRAFT_CACHE_TOKENS = 4 * DRAFT_CONTEXT

_FOUR_BIT_PARAMETERS = 10**9  # smaller models lose too much at 4 bits


def plain_page_bytes(kv_heads: int, head_size: int, bits: int) -> int:
    return PAGE_TOKENS * 2 * kv_heads * head_size * bits // 8


@dataclass(frozen=True)
class DeviceMemory:
    """A device as it is now."""

    device: str
    free_bytes: int
    budget_bytes: int | None = None
    optional: bool = False  # as in `Candidate`
    page_bytes: Callable[[int, int, int], int] = plain_page_bytes  # as in `Kernels`
    reference: bool = False  # its kernels are the plain PyTorch ones

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def usable_bytes(self) -> int:
        spare = max(self.free_bytes - RESERVE_BYTES[self.kind], 0)
        return spare if self.budget_bytes is None else min(spare, self.budget_bytes)


class Sizes(NamedTuple):
    context: int
    chunk: int
    pages: int
    cache_bits: int


@dataclass(frozen=True)
class MemoryEstimate:
    config: ModelConfig
    matrix_bytes: Mapping[str, int]  # of those in the layers, by their names in transformers
    head_bytes: int
    adapter_bytes: int = 0  # in each layer
    split_gate: bool = False  # these two as in `ModelConfig.activation_widths`
    low_rank: int = 0
    act_order_group: int | None = None  # the size of a group, if its inputs are scattered
    can_narrow: bool = False  # fewer bits would help
    draft: "MemoryEstimate | None" = None
    ranks: int = 1
    _known_layers: dict[int, list[int]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def embedding_bytes(self) -> int:
        return 2 * self.config.vocabulary * self.config.hidden_size

    def share(self, room: DeviceMemory, layers: range, sizes: Sizes, rank: int = 0) -> Placement:
        """Whoever has the first layer has the head as well, or its rank's part of that."""
        shard = Shard(self.config, rank, self.ranks)
        config, is_native_gpu = shard.config, room.kind == "cuda" and not room.reference
        weights = sum(self._layer_bytes(shard)[layers.start : layers.stop])

        wide, narrow = config.activation_widths(self.split_gate, self.low_rank)
        row_bytes = 4 * sum(wide.values()) + (2 if is_native_gpu else 4) * sum(narrow.values())
        row_bytes += 2 * config.hidden_size * (config.experts.chosen if config.experts else 1)  # staged by a kernel
        ropes = len({config.rope_of(layer) for layer in layers})
        scratch = (sizes.chunk + SLOTS) * row_bytes + sizes.context * 4 * (ropes * config.head_size + SLOTS)

        if layers.start == 0:
            weights += self.head_bytes // self.ranks
            scratch += (3 if is_native_gpu else 1) * SLOTS * 4 * config.vocabulary  # logits, and the sampler's two
        if layers.start == rank == 0:
            weights += 0 if is_native_gpu else self.embedding_bytes
            if self.draft:
                own = Sizes(DRAFT_CONTEXT, min(sizes.chunk, DRAFT_CONTEXT), pages_for(DRAFT_CACHE_TOKENS), 16)
                weights += self.draft.share(room, range(self.draft.config.layers), own).total_bytes
        page_bytes = len(layers) * room.page_bytes(config.kv_heads, config.head_size, sizes.cache_bits)
        return Placement(
            device=room.device,
            first_layer=layers.start,
            layers=len(layers),
            weight_bytes=weights,
            cache_bytes=sizes.pages * page_bytes,
            scratch_bytes=scratch,
            usable_bytes=room.usable_bytes,
            budget_bytes=room.budget_bytes,
        )

    def _layer_bytes(self, shard: Shard) -> list[int]:
        if shard.rank not in self._known_layers:
            self._known_layers[shard.rank] = [self._count_layer(shard, layer) for layer in range(self.config.layers)]
        return self._known_layers[shard.rank]

    def _count_layer(self, shard: Shard, layer: int) -> int:
        total, whole_shapes = float(self.adapter_bytes), self.config.layer_shapes(layer)
        for name, shape in shard.config.layer_shapes(layer).items():
            part = math.prod(shape) / math.prod(whole_shapes[name])
            if name.endswith("o_proj") and self.act_order_group and self.ranks > 1:
                # A rank's heads are scattered over all groups, whose pieces it keeps in padded groups of 16.
                part = (part + 8 / self.act_order_group) * (4 + 32 / 16) / (4 + 32 / self.act_order_group)
            total += part * self.matrix_bytes[f"model.layers.{layer}.{name}"]
        return round(total)


def narrowed_bits(options: ModelOptions, config: ModelConfig) -> int:
    """The width at which an unquantised checkpoint runs."""
    if options.bits == "auto":
        return 8 if config.parameters < _FOUR_BIT_PARAMETERS else 4
    return options.bits
