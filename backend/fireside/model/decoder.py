"""A loaded model and its forward pass."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import torch
from torch import Tensor

from fireside.distributed.driver import Driver
from fireside.distributed.group import TensorParallelGroup
from fireside.kernels.interface import Kernels, Packed
from fireside.model.config import EMBEDDING, Layer, ModelConfig
from fireside.model.context import ForwardContext, Scratch
from fireside.model.layers.block import Buffer
from fireside.model.mtp import MultiTokenPredictor
from fireside.model.ops import Op
from fireside.model.rope import RopeTables, frequencies, rope_tables
from fireside.model.vision.config import Vision
from fireside.model.vision.tower import Tower
from fireside.model.weight_loader import Projection, WeightLoader

if TYPE_CHECKING:
    from fireside.kernels.offload.backend import OffloadKernels

T = TypeVar("T")


class InputEmbedding:
    def __init__(self, config: ModelConfig, loader: WeightLoader) -> None:
        self._kernels, self._scale, self.table = loader.kernels, config.embedding_scale, loader.table(EMBEDDING)
        self._per_layer = config.per_layer_embedding and config.per_layer_embedding.load(loader)

    def __call__(self, context: ForwardContext) -> None:
        self._kernels.embed(self.table, context.batch, context.scratch.hidden, self._scale)
        for row, embeddings in context.scratch.pictures.embeddings.items():
            context.scratch.hidden[row : row + len(embeddings)] = embeddings
        if self._per_layer:
            self._per_layer(context)


class DecoderLayer:
    def __init__(self, layer: Layer, loader: WeightLoader) -> None:
        self._blocks = [block.load(loader) for block in layer.blocks]
        self.packed, self.kernels, self.offloading = loader.packed, loader.kernels, loader.offloading
        self.buffers = [*layer.buffers(), *loader.buffers]

    def forward(self, context: ForwardContext) -> Iterator[Op]:
        """Adds each block's result to `scratch.hidden`, and the batch's tokens to the cache."""
        for block in self._blocks:
            yield from block(context, context.scratch.hidden, True)


@dataclass(frozen=True)
class Stage:
    """Consecutive layers on one device."""

    config: ModelConfig
    kernels: Kernels[Any]
    indices: range
    layers: list[DecoderLayer]
    rope_tables: RopeTables

    def new_scratch(self, rows: int, extra: Sequence[Buffer] = ()) -> Scratch:
        buffers = [*extra, *(buffer for layer in self.layers for buffer in layer.buffers)]
        if self.config.per_layer_embedding and not self.indices.start:
            buffers += self.config.per_layer_embedding.buffers()
        scratch = Scratch.allocate(self.kernels, rows, self.config.hidden_size, buffers)
        return replace(scratch, rope_tables=self.rope_tables)

    def with_context(self, context: int) -> "Stage":
        return replace(self, rope_tables=rope_tables(self.config.ropes(self.indices), context, self.kernels.device))


@dataclass(frozen=True)
class Decoder:
    """A step begins and ends on the first stage's device, so that a token sampled there can start the next."""

    config: ModelConfig  # this rank's shard
    context: int
    embed: InputEmbedding | None  # workers have none
    stages: list[Stage]
    head: Projection
    outer_weights: list[Packed]  # what is resident outside the layers
    identity: str  # of the weights, as they were quantised
    adapters: tuple[str, ...] = ()  # the identity of each
    mtp: MultiTokenPredictor | None = None
    through_host: bool = False  # for devices that cannot copy to each other
    group: TensorParallelGroup | None = None
    driver: Driver | None = None  # on rank 0
    vision: Vision | None = None
    tower: Tower | None = None  # on rank 0

    @property
    def kernels(self) -> Kernels[Any]:
        return self.stages[0].kernels

    @property
    def layers(self) -> list[DecoderLayer]:
        return [layer for stage in self.stages for layer in stage.layers]

    @property
    def device_types(self) -> set[str]:
        return {stage.kernels.device.type for stage in self.stages} | ({"cpu"} if self.offloading else set())

    @cached_property
    def offloading(self) -> list["OffloadKernels"]:
        """The kernels of the GPUs whose layers have weights in RAM."""
        return list(dict.fromkeys(layer.offloading for layer in self.layers if layer.offloading))

    @property
    def fingerprint(self) -> str:
        """Equal for two decoders only if they give the same cache, byte for byte, for the same tokens."""
        facts = {
            "weights": self.identity,
            "adapters": self.adapters,
            "architecture": self.config,
            "kernels": [
                (layer.kernels.name, "cpu" if layer.offloading else layer.kernels.name) for layer in self.layers
            ],
            # Some RoPE scalings change with the context and most do not, so the frequencies stand in for it.
            "rope": [frequencies(rope, size, self.context).tolist() for rope, size in self.config.ropes() if rope],
        }
        return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()

    @property
    def weight_bytes(self) -> int:
        in_layers = [matrix for layer in self.layers for matrices in layer.packed.values() for matrix in matrices]
        return sum(matrix.nbytes for matrix in [*self.outer_weights, *in_layers])

    def with_context(self, context: int) -> "Decoder":
        """The same weights, with RoPE tables for `context` positions."""
        return replace(self, context=context, stages=[stage.with_context(context) for stage in self.stages])

    def close(self) -> None:
        if self.driver:
            self.driver.close()

    def forward(self, contexts: Sequence[ForwardContext]) -> Iterator[Op]:
        """Run the batch, with a context for each layer. The result is the first's `scratch.hidden`."""
        scratches = [contexts[stage.indices.start].scratch for stage in self.stages]
        if self.embed:
            yield Op(self.kernels, partial(self.embed, contexts[0]))
        if self.group:
            yield from (Op(None, partial(self.group.broadcast, tensor)) for tensor in self._carried(scratches[0]))
        for stage, own, following in zip(self.stages, scratches, _rotated(scratches), strict=True):
            for index, layer in zip(stage.indices, stage.layers, strict=True):
                yield from layer.forward(contexts[index])
            if following is not own:
                copy = _copy_through_host if self.through_host else _copy
                wanted = [following.hidden] if following is scratches[0] else self._carried(following)
                pairs = zip(self._carried(own), wanted, strict=False)
                yield from (Op(None, partial(copy, *pair)) for pair in pairs)

    def compute_logits(self, hidden: Tensor, logits: Tensor) -> Iterator[Op]:
        """Turn rows that `forward` left into rank 0's float32 logits, which are contiguous [rows, vocabulary]."""
        kernels, own = self.kernels, logits.view(-1)[: len(logits) * self.head.width].view(len(logits), -1)
        yield Op(kernels, partial(self.head.multiply, hidden, own))
        if self.config.logit_cap:
            yield Op(kernels, partial(kernels.soft_cap, own, self.config.logit_cap))
        if self.group:
            yield Op(None, partial(self.group.gather, own, logits))

    def _carried(self, scratch: Scratch) -> list[Tensor]:
        """What the layers of every stage and rank read."""
        per_layer = self.config.per_layer_embedding
        return [scratch.hidden, scratch[per_layer.inputs]] if per_layer else [scratch.hidden]


def copies_arrive(devices: Sequence[torch.device]) -> bool:
    """Whether each can copy to the next, and the last to the first. On some boards, GPUs silently get zeros."""
    probe = torch.arange(1.0, 2**14)
    for source, target in zip(devices, _rotated(devices), strict=True):
        _copy(probe.to(source), arrived := torch.zeros_like(probe, device=target))
        if not arrived.cpu().equal(probe):
            return False
    return True


def _copy(source: Tensor, target: Tensor) -> None:
    target.copy_(source)


def _copy_through_host(source: Tensor, target: Tensor) -> None:
    target.copy_(source.cpu())


def _rotated(items: Sequence[T]) -> list[T]:
    return [*items[1:], items[0]]
