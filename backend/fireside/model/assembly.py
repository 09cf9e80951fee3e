"""Builds a decoder from a checkpoint, a few matrices at a time."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from fireside.kernels.interface import Attention, Kernels, Norm
from fireside.kernels.weights import Weight
from fireside.model.checkpoint import HEAD, Checkpoint, StoredMatrix
from fireside.model.config import ModelConfig
from fireside.model.decoder import Decoder, Layer, Projection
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
    ) -> None:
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
        return Decoder(config, kernels, embedding, layers, self._norm("model.norm"), head, self._checkpoint.identity)

    def layer(self, index: int) -> Layer:
        config, kernels, prefix = self._config, self._kernels, f"model.layers.{index}"
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size

        q, k, v = self._read(f"{prefix}.self_attn", "qkv", {"q": queries, "k": keys, "v": keys})
        qkv = self._projection(fuse([self._pair_up(q, index), self._pair_up(k, index), v]))
        output = kernels.pack(self._matrices[f"{prefix}.self_attn.o_proj"].read())
        gate, up = self._read(f"{prefix}.mlp", "gate_up", {"gate": config.inner_size, "up": config.inner_size})
        gate, up, down = fold_order(gate, up, self._matrices[f"{prefix}.mlp.down_proj"].read())
        gate_up = fuse([gate, up])

        after_attention = self._norm(f"{prefix}.post_attention_layernorm")
        return Layer(
            attention_norm=self._norm(f"{prefix}.input_layernorm"),
            qkv=qkv,
            attention=self._attention(index),
            output=output,
            mlp_norm=self._norm(f"{prefix}.pre_feedforward_layernorm") if config.branch_norms else after_attention,
            gate_up=kernels.pack(gate_up[0], config.activation) if len(gate_up) == 1 else self._projection(gate_up),
            activation=config.activation,
            down=kernels.pack(down),
            output_norm=after_attention if config.branch_norms else None,
            down_norm=self._norm(f"{prefix}.post_feedforward_layernorm") if config.branch_norms else None,
        )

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
