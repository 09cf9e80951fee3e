"""The memory that some of a model's layers would take on a device, counted before any weight is read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fireside.kernels.paging import SLOTS, STAGING_BYTES, Sizes, pages_for
from fireside.model.cache_spec import PageBytes, cache_bytes, plain_page_bytes, plan_groups
from fireside.model.config import Layer, ModelConfig
from fireside.model.layers.block import Buffer, Linear, WeightId, widest
from fireside.model.vision.config import Vision
from fireside.options import ModelOptions
from fireside.placement.plan import Placement

# Left free: on a GPU for compiled kernels, graphs and the allocator's gaps, and on the host for copies while loading.
RESERVE_BYTES = {"cuda": 640 * 2**20, "cpu": 256 * 2**20}

# A draft model sees only the latest tokens, so that joining a long conversation costs little.
DRAFT_CONTEXT = 1024
DRAFT_CACHE_TOKENS = 4 * DRAFT_CONTEXT

_FOUR_BIT_PARAMETERS = 10**9  # smaller models lose too much at 4 bits


@dataclass(frozen=True)
class DeviceMemory:
    """A device as it is now."""

    device: str
    free_bytes: int
    budget_bytes: int | None = None
    optional: bool = False  # as in `Candidate`
    page_bytes: PageBytes = plain_page_bytes
    reference: bool = False  # its kernels are the plain PyTorch ones

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def usable_bytes(self) -> int:
        spare = max(self.free_bytes - RESERVE_BYTES[self.kind], 0)
        return spare if self.budget_bytes is None else min(spare, self.budget_bytes)


class Offload(NamedTuple):
    """As in `Plan`."""

    first_layer: int
    hot_experts: int = 0


class Assignment(NamedTuple):
    memory: DeviceMemory
    layers: range
    offload: Offload | None = None  # the host holds what the layers before its own offload
    rank: int = 0


class _LayerCost(NamedTuple):
    weight_bytes: int
    offloadable_bytes: list[int]  # of each product
    buffers: list[Buffer]


@dataclass(frozen=True)
class MemoryEstimate:
    config: ModelConfig
    matrix_bytes: Mapping[WeightId, int]  # with all of a layer's experts under the id of none
    table_bytes: int  # the embeddings
    adapter_bytes: int = 0  # in each layer
    extra_buffers: tuple[Buffer, ...] = ()  # for adapters, and for a gate and an up that cannot be fused
    act_order_group: int | None = None  # the size of a group, if its inputs are scattered
    can_quantize: bool = False  # fewer bits would help
    can_offload: bool = True  # the GPU's tiles can be made from the CPU's strips
    mtp_bytes: int = 0  # the weights of `config.mtp`
    draft: "MemoryEstimate | None" = None
    vision: Vision | None = None
    tower_bytes: int = 0
    ranks: int = 1

    def placement(self, assignment: Assignment, sizes: Sizes) -> Placement:
        """Whoever has the first layer has the head as well, or its rank's part of that."""
        memory, layers, offload, rank = assignment
        (config, costs), is_native_gpu = self._shards[rank], memory.kind == "cuda" and not memory.reference
        weights, streaming = sum(costs[layer].weight_bytes for layer in layers), 0
        if offload and memory.kind == "cpu":
            weights += sum(sum(cost.offloadable_bytes) for cost in costs[offload.first_layer : layers.start])
        elif offload:
            absent = self.absent_share(offload.hot_experts)
            offloaded = costs[max(offload.first_layer, layers.start) : layers.stop]
            if products := [round(nbytes * absent) for cost in offloaded for nbytes in cost.offloadable_bytes]:
                weights -= sum(products)
                # Two buffers take turns. With experts, one always has the gates and ups, and the other the downs.
                buffered = max(products[::2]) + max(products[1::2]) if self.experts else 2 * max(products)
                streaming = buffered + 2 * STAGING_BYTES
        is_first, per_layer = 0 in layers, config.per_layer_embedding

        buffers = [buffer for layer in layers for buffer in costs[layer].buffers]
        buffers += config.mtp.buffers() if config.mtp and is_first else []
        buffers = widest([*buffers, *self.extra_buffers, *(per_layer.buffers() if per_layer and is_first else ())])
        row_bytes = sum(width * (2 if is_native_gpu and dtype == "activation" else 4) for _, width, dtype in buffers)
        staged = max((width for name, width, _ in buffers if name == "expert_outputs"), default=config.hidden_size)
        row_bytes += 4 * config.hidden_size + 2 * staged  # the residual stream, and what a kernel stages
        rope_floats = sum(2 * rope.pairs(size) for rope, size in config.ropes(layers) if rope)
        scratch = (sizes.chunk + SLOTS) * row_bytes + sizes.context * 4 * (rope_floats + SLOTS) + streaming

        if is_first:
            weights += self._bytes(None, [config.head, *([per_layer.projection] if per_layer else [])])
            scratch += (2 if is_native_gpu else 1) * SLOTS * 4 * config.vocabulary  # logits, and the sampler's scores
        if is_first and rank == 0:
            weights += 0 if is_native_gpu else self.table_bytes
            weights += self.tower_bytes
            scratch += self.vision.scratch_bytes if self.vision else 0
            weights += self.mtp_bytes if config.mtp else 0
            if self.draft:
                own = Sizes(DRAFT_CONTEXT, min(sizes.chunk, DRAFT_CONTEXT), pages_for(DRAFT_CACHE_TOKENS), 16)
                weights += self.draft.placement(self.draft.whole(memory), own).total_bytes
        groups = plan_groups(self.config.cache_specs, sizes.context, sizes.chunk, sizes.pages)
        cached = config.cached_layers(layers)
        return Placement(
            device=memory.device,
            first_layer=layers.start,
            layers=len(layers),
            weight_bytes=weights,
            cache_bytes=cache_bytes(groups, config.cache_specs, cached, memory.page_bytes, sizes.cache_bits),
            scratch_bytes=scratch,
            usable_bytes=memory.usable_bytes,
            budget_bytes=memory.budget_bytes,
        )

    def whole(self, memory: DeviceMemory, rank: int = 0) -> Assignment:
        return Assignment(memory, range(len(self.config.layers)), None, rank)

    def absent_share(self, hot_experts: int) -> float:
        """Of what a layer offloads."""
        return 1 - hot_experts / (self.experts or 1)

    def is_offloadable(self, linear: Linear) -> bool:
        return bool(linear.experts or not self.experts)

    @cached_property
    def experts(self) -> int:
        return self.config.experts

    @cached_property
    def _shards(self) -> list[tuple[ModelConfig, list[_LayerCost]]]:
        configs = (self.config.shard(rank, self.ranks) for rank in range(self.ranks))
        return [(config, [self._cost(*each) for each in enumerate(config.layers)]) for config in configs]

    def _cost(self, index: int, layer: Layer) -> _LayerCost:
        linears = layer.linears()
        offloadable = [self._bytes(index, [linear]) for linear in linears if self.is_offloadable(linear)]
        return _LayerCost(self._bytes(index, linears) + self.adapter_bytes, offloadable, layer.buffers())

    def _bytes(self, layer: int | None, linears: Iterable[Linear]) -> int:
        total = 0.0
        for linear in linears:
            for role in linear.outputs:
                share = linear.share(role)
                if linear.name == "output" and self.act_order_group and share < 1:
                    # A rank's heads are scattered over all groups, whose pieces it keeps in padded groups of 16.
                    share = (share + 8 / self.act_order_group) * (4 + 32 / 16) / (4 + 32 / self.act_order_group)
                total += share * self.matrix_bytes[WeightId(role, layer)]
        return round(total)


def load_time_bits(options: ModelOptions, config: ModelConfig) -> int:
    """The width at which an unquantised checkpoint runs."""
    if options.bits == "auto":
        return 8 if config.parameters < _FOUR_BIT_PARAMETERS else 4
    return options.bits
