"""Builds a decoder from a checkpoint, a few matrices at a time."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from fireside.errors import ModelError
from fireside.kernels.interface import Attention, Kernels, Norm
from fireside.kernels.weights import Weight
from fireside.model.adapters import Adapter, merge_by_site
from fireside.model.checkpoint import HEAD, Checkpoint, StoredMatrix
from fireside.model.config import ROUTER, Experts, ModelConfig
from fireside.model.decoder import Decoder, Layer, LowRank, Mixture, Mlp, Projection
from fireside.model.fusing import fold_order, fuse, take_rows
from fireside.model.rope import rotation_tables


class Assembler:
    def __init__(
        self,
        checkpoint: Checkpoint,
        config: ModelConfig,
        matrices: Mapping[str, StoredMatrix],
        kernels: Kernels[Any],
        context: int,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        self._adapters = adapters
        self._checkpoint, self._config, self._matrices, self._kernels = checkpoint, config, matrices, kernels
        self._rotations = rotation_tables(config, context, kernels.device)

    def build(self, on_part: Callable[[int, int], None]) -> Decoder:
        """`on_part` hears how many parts are done, and of how many."""
        config, kernels = self._config, self._kernels
        parts = config.layers + 1
        on_part(0, parts)
        # The head is the largest matrix, so its passing copies are best made while little else is held.
        head = kernels.pack(self._matrices[HEAD].read())
        layers = []
        for index in range(config.layers):
            on_part(index + 1, parts)
            layers.append(self.layer(index))
        embedding = kernels.place_embedding(self._checkpoint.embedding())
        on_part(parts, parts)
        identities = self._checkpoint.identity, tuple(adapter.identity for adapter in self._adapters)
        return Decoder(config, kernels, embedding, layers, self._norm("model.norm"), head, *identities)

    def layer(self, index: int) -> Layer:
        config, kernels, prefix = self._config, self._kernels, f"model.layers.{index}"
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size

        q, k, v = self._read(f"{prefix}.self_attn", "qkv", {"q": queries, "k": keys, "v": keys})
        qkv = self._projection(fuse([self._pair_up(q, index), self._pair_up(k, index), v]))
        output = kernels.pack(self._matrices[f"{prefix}.self_attn.o_proj"].read())
        low_ranks = self._low_ranks(index)
        if experts := config.experts_of(index):
            mlp: Mlp | Mixture = self._mixture(prefix, experts)
        else:
            mlp = self._mlp(f"{prefix}.mlp", config.inner_size, adapted=bool(low_ranks.keys() & {"gate_up", "down"}))

        after_attention = self._norm(f"{prefix}.post_attention_layernorm")
        return Layer(
            attention_norm=self._norm(f"{prefix}.input_layernorm"),
            qkv=qkv,
            attention=self._attention(index),
            output=output,
            mlp_norm=self._norm(f"{prefix}.pre_feedforward_layernorm") if config.branch_norms else after_attention,
            mlp=mlp,
            output_norm=after_attention if config.branch_norms else None,
            down_norm=self._norm(f"{prefix}.post_feedforward_layernorm") if config.branch_norms else None,
            low_ranks=low_ranks,
        )

    def _mlp(self, block: str, inner_size: int, adapted: bool = False) -> Mlp:
        """An adapter adds to the gate and the up before they meet, and knows the inner values in their first order."""
        kernels, activation = self._kernels, self._config.activation
        gate, up = self._read(block, "gate_up", {"gate": inner_size, "up": inner_size})
        down = self._matrices[f"{block}.down_proj"].read()
        if not adapted:
            gate, up, down = fold_order(gate, up, down)
        parts = fuse([gate, up])
        gate_up = self._projection(parts) if adapted or len(parts) > 1 else kernels.pack(parts[0], activation)
        return Mlp(gate_up, activation, kernels.pack(down))

    def _mixture(self, prefix: str, experts: Experts) -> Mixture:
        kernels = self._kernels
        mlps = [self._mlp(f"{prefix}.mlp.experts.{index}", experts.inner_size) for index in range(experts.count)]
        if any(isinstance(mlp.gate_up, list) for mlp in mlps):
            raise ModelError(
                f"An expert in {prefix} has its gate and up matrices quantised differently, which Fireside does not "
                "run. Choose another quantisation of the model."
            )
        router = kernels.pack(self._matrices[f"{prefix}.{ROUTER}"].read())
        gate_up, down = kernels.stack([mlp.gate_up for mlp in mlps]), kernels.stack([mlp.down for mlp in mlps])
        return Mixture(router, experts.renormalize, gate_up, down)

    def _low_ranks(self, index: int) -> dict[str, LowRank]:
        kernels, config = self._kernels, self._config
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        low_ranks = {}
        for site, pairs in merge_by_site(self._adapters, config, index, self._matrices).items():
            shrinks, expands = zip(*pairs, strict=True)
            if site == "qkv":
                parts = ([take_rows(whole, rows) for rows in _spans([queries, keys, keys])] for whole in expands)
                expands = tuple(fuse([self._pair_up(q, index), self._pair_up(k, index), v])[0] for q, k, v in parts)
            shrink, expand = (kernels.stack([kernels.pack(each) for each in side]) for side in (shrinks, expands))
            low_ranks[site] = LowRank(shrink, expand, shrinks[0].outputs)
        return low_ranks

    def _attention(self, index: int) -> Attention:
        config = self._config
        query_norm, key_norm = (
            self._norm(f"model.layers.{index}.self_attn.{name}", config.head_size) if config.head_norms else None
            for name in ("q_norm", "k_norm")
        )
        return Attention(
            heads=config.heads,
            kv_heads=config.kv_heads,
            head_size=config.head_size,
            scale=config.score_scale or config.head_size**-0.5,
            rotations=self._rotations[index],
            window=config.window if index in config.sliding_layers else None,
            soft_cap=config.score_cap,
            query_norm=query_norm,
            key_norm=key_norm,
        )

    def _read(self, block: str, fused_name: str, outputs: Mapping[str, int]) -> list[Weight]:
        """Matrices that share an input, apart, however they are stored."""
        if not self._config.fused_on_disk:
            return [self._matrices[f"{block}.{name}_proj"].read() for name in outputs]
        whole = self._matrices[f"{block}.{fused_name}_proj"].read()
        return [take_rows(whole, rows) for rows in _spans(list(outputs.values()))]

    def _pair_up(self, weight: Weight, layer: int) -> Weight:
        """Where a head is only partly rotated, move each pair half a head apart, as kernels expect.

        Queries and keys move alike, so their products stay the same.
        """
        size = self._config.head_size
        rotated = self._config.rope_of(layer).rotated_size(size)
        if rotated == size:
            return weight
        turning, still = torch.arange(rotated), torch.arange(rotated, size)
        within_head = torch.cat((turning.view(2, -1), still.view(2, -1)), dim=1).flatten()
        return take_rows(weight, torch.arange(weight.outputs).view(-1, size)[:, within_head].flatten())

    def _projection(self, weights: Sequence[Weight]) -> Projection:
        spans = _spans([weight.outputs for weight in weights])
        return [(self._kernels.pack(weight), columns) for weight, columns in zip(weights, spans, strict=True)]

    def _norm(self, name: str, size: int | None = None) -> Norm:
        weight = self._checkpoint.norm(name, size or self._config.hidden_size)
        return Norm(weight.to(self._kernels.device), self._config.norm_epsilon)


def _spans(lengths: Sequence[int]) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(accumulate(lengths, initial=0))]
