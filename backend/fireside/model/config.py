"""The architecture of a decoder, whatever file described it. No torch here."""

from collections.abc import Callable, Iterator
from typing import Self

import msgspec
from msgspec.structs import replace

from fireside.model.cache_spec import CacheSpec, RecurrentSpec, SharedSpec
from fireside.model.layers.attention import Attention
from fireside.model.layers.block import Block, Buffer, Linear, Mixer, Shape, WeightId
from fireside.model.layers.per_layer_embedding import PerLayerEmbedding
from fireside.model.rope_config import Rope

EMBEDDING, HEAD = WeightId("embedding"), WeightId("head")

MTP_TOKENS = 4  # the longest draft


class Layer(msgspec.Struct, frozen=True):
    mixer: Mixer
    feed_forward: Block
    per_layer_input: Block | None = None

    @property
    def blocks(self) -> list[Block]:
        return [block for block in (self.mixer, self.feed_forward, self.per_layer_input) if block]

    def linears(self) -> list[Linear]:
        return [linear for block in self.blocks for linear in block.linears()]

    def vectors(self) -> dict[str, Shape]:
        return {role: shape for block in self.blocks for role, shape in block.vectors().items()}

    def buffers(self) -> list[Buffer]:
        return [buffer for block in self.blocks for buffer in block.buffers()]


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    family: str
    layers: tuple[Layer, ...]
    hidden_size: int
    vocabulary: int
    trained_context: int
    tied_head: bool = False
    norm_epsilon: float = 1e-5
    embedding_scale: float = 1.0
    logit_cap: float | None = None
    per_layer_embedding: PerLayerEmbedding | None = None
    mtp: "MtpConfig | None" = None
    rank: int = 0
    ranks: int = 1

    @property
    def cache_specs(self) -> tuple[CacheSpec, ...]:
        """One for each layer, and then those that multi-token prediction adds."""
        own = self.mtp.cache_specs if self.mtp else ()
        return (*(layer.mixer.cache for layer in self.layers), *own)

    def cached_layers(self, layers: range) -> list[int]:
        """The cache specs of the device that has those layers."""
        return [*layers, *(range(len(self.layers), len(self.cache_specs)) if 0 in layers else ())]

    @property
    def head(self) -> Linear:
        """All ranks have as many rows, so the last may repeat the last token as padding."""
        each, last = -(-self.vocabulary // self.ranks), self.vocabulary - 1
        own = range(self.rank * each, (self.rank + 1) * each)
        rows = own if own[-1] <= last else [min(token, last) for token in own]
        return Linear("head", {HEAD.role: self.vocabulary}, self.hidden_size, "final_norm", [(HEAD.role, rows)])

    @property
    def experts(self) -> int:
        """In each layer that has any."""
        return max(linear.experts for _, linear in self.linears())

    @property
    def parameters(self) -> int:
        """Those of the matrices and the embeddings; norms and biases are too few to matter."""
        in_matrices = sum(
            sum(linear.outputs.values()) * linear.inputs * (linear.experts or 1) for _, linear in self.linears()
        )
        in_tables = sum(rows * width for rows, width in self.tables().values())
        return in_matrices + in_tables - (self.vocabulary * self.hidden_size if self.tied_head else 0)

    def linears(self) -> Iterator[tuple[int | None, Linear]]:
        """Each with its layer, if it is in one."""
        yield from ((index, linear) for index, layer in enumerate(self.layers) for linear in layer.linears())
        if self.per_layer_embedding:
            yield None, self.per_layer_embedding.projection
        yield None, self.head

    def vectors(self) -> dict[WeightId, Shape]:
        outer = {"final_norm": (self.hidden_size,)} | (own.vectors() if (own := self.per_layer_embedding) else {})
        groups = [(None, outer), *((index, layer.vectors()) for index, layer in enumerate(self.layers))]
        return {WeightId(role, index): shape for index, shapes in groups for role, shape in shapes.items()}

    def tables(self) -> dict[WeightId, tuple[int, int]]:
        """Embeddings: matrices whose rows are looked up by token."""
        tables = {EMBEDDING: (self.vocabulary, self.hidden_size)}
        if own := self.per_layer_embedding:
            tables[own.TABLE] = self.vocabulary, own.width
        return tables

    def ropes(self, layers: range | None = None) -> list[tuple[Rope | None, int]]:
        """The distinct kinds among some layers, each with its head size."""
        layers = range(len(self.layers)) if layers is None else layers
        chosen = [*(self.layers[index] for index in layers), *(self.mtp.layers if self.mtp and 0 in layers else ())]
        mixers = (layer.mixer for layer in chosen)
        return list(dict.fromkeys((mixer.rope, mixer.head_size) for mixer in mixers if isinstance(mixer, Attention)))

    def can_split_before(self, layer: int) -> bool:
        """Whether another device may take over here. Layers that share a KV cache must stay together."""
        return not any(isinstance(spec, SharedSpec) and spec.layer < layer for spec in self.cache_specs[layer:])

    def with_rope(self, change: Callable[[Rope, int], Rope]) -> Self:
        """`change` is given each global RoPE and its head size."""

        def changed(mixer: Mixer) -> Mixer:
            if isinstance(mixer, Attention) and mixer.rope and not mixer.rope.local:
                return replace(mixer, rope=change(mixer.rope, mixer.head_size))
            return mixer

        return replace(self, layers=tuple(replace(layer, mixer=changed(layer.mixer)) for layer in self.layers))

    def shard(self, rank: int, ranks: int) -> Self:
        """One rank's part under tensor parallelism."""
        layers = tuple(Layer(*(block.shard(rank, ranks) for block in layer.blocks)) for layer in self.layers)  # type: ignore[arg-type]
        return replace(self, layers=layers, rank=rank, ranks=ranks)


class MtpConfig(ModelConfig, frozen=True, kw_only=True):
    """Multi-token prediction. Its input is a token's embedding beside the model's normalised state before that token.

    Qwen's is one layer with a KV cache of its own, which each of the model's steps must fill, and it borrows the
    model's head. Gemma's assistant is a narrow model with its own head, whose layers read the model's caches.
    """

    target_size: int  # the model's hidden size
    short_vocabulary: int | None = None  # if the commonest tokens come first, a head of so many is enough for most text

    @property
    def shares_cache(self) -> bool:
        return isinstance(self.layers[0].mixer.cache, SharedSpec)

    @property
    def cache_specs(self) -> tuple[CacheSpec, ...]:
        """The model's last hidden state is kept as recurrent state, so that it is restored with the rest."""
        return (
            () if self.shares_cache else (self.layers[0].mixer.cache, RecurrentSpec(self.target_size, MTP_TOKENS - 1))
        )

    @property
    def input(self) -> Linear:
        return Linear("input", {"input": self.hidden_size}, 2 * self.target_size)

    @property
    def output(self) -> Linear:
        return Linear("output", {"output": self.target_size}, self.hidden_size, "final_norm")

    @property
    def short_head(self) -> Linear | None:
        """Cut from the model's by `with_short_head`."""
        return replace(self, vocabulary=self.short_vocabulary).head if self.short_vocabulary else None

    @property
    def inputs(self) -> Buffer:
        return Buffer("branch", 2 * self.target_size, "float32")  # which blocks need only after this has been read

    @property
    def residual(self) -> Buffer:
        return Buffer("mtp_hidden", self.hidden_size, "float32")

    def buffers(self) -> list[Buffer]:
        return [self.inputs, self.residual, *(buffer for layer in self.layers for buffer in layer.buffers())]

    def cache_layers(self, target_layers: int) -> list[int]:
        """Among the model's cache specs, those that it uses: first, one for each of its layers."""
        shared = [spec.layer for layer in self.layers if isinstance(spec := layer.mixer.cache, SharedSpec)]
        return shared or [target_layers, target_layers + 1]

    def linears(self) -> Iterator[tuple[int | None, Linear]]:
        yield from (pair for pair in super().linears() if self.shares_cache or pair[1] != self.head)
        yield from ((None, linear) for linear in [self.input, *([self.output] if self.shares_cache else [])])

    def vectors(self) -> dict[WeightId, Shape]:
        norms = () if self.shares_cache else ("embedding_norm", "hidden_norm")
        return super().vectors() | {WeightId(role): (self.target_size,) for role in norms}

    def tables(self) -> dict[WeightId, tuple[int, int]]:
        return {}
