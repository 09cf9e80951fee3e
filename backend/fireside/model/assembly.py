"""Builds a decoder's layers from a checkpoint, a few matrices at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from fireside.checkpoints.checkpoint import HEAD, Checkpoint, StoredMatrix
from fireside.errors import ModelError
from fireside.kernels.interface import Attention, Kernels, Norm, Packed
from fireside.kernels.weights import QuantizedWeight, Weight, take_rows
from fireside.model.config import ROUTER, Experts
from fireside.model.decoder import Layer, LowRank, Mixture, Mlp, Projection
from fireside.model.lora import Adapter, merge_by_site
from fireside.model.rope import rotation_tables
from fireside.model.shards import Shard
from fireside.quantization.fusing import fold_order, fuse
from fireside.quantization.grouping import take_inputs


class Assembler:
    def __init__(
        self,
        checkpoint: Checkpoint,
        shard: Shard,
        matrices: Mapping[str, StoredMatrix],
        kernels: Kernels[Any],
        context: int,
        adapters: Sequence[Adapter] = (),
    ) -> None:
        self._checkpoint, self._matrices, self._kernels, self._adapters = checkpoint, matrices, kernels, adapters
        self._shard, self._config, self._is_shared = shard, shard.model, shard.ranks > 1
        self._rotations = rotation_tables(shard.model, context, kernels.device)

    def head(self) -> tuple[Norm, Packed]:
        head = self._matrices[HEAD].read()
        if self._is_shared:  # The last row is repeated as padding.
            head = take_rows(head, torch.tensor(self._shard.tokens).clamp(max=head.outputs - 1))
        return self._norm("model.norm"), self._kernels.pack(head)

    def layer(self, index: int) -> Layer:
        config, kernels, prefix = self._config, self._kernels, f"model.layers.{index}"
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size

        qkv = self._read(f"{prefix}.self_attn", "qkv", {"q": queries, "k": keys, "v": keys})
        projection = self._projection(self._own_heads(qkv, index))
        output = kernels.pack(self._reading(self._matrices[f"{prefix}.self_attn.o_proj"].read(), self._attended()))
        adapters = merge_by_site(self._adapters, config, index, self._matrices)
        inner = None
        if experts := config.experts_of(index):
            mlp: Mlp | Mixture = self._mixture(prefix, experts)
        else:
            mlp, inner = self._mlp(f"{prefix}.mlp", config.inner_size, bool(adapters.keys() & {"gate_up", "down"}))

        after_attention = self._norm(f"{prefix}.post_attention_layernorm")
        return Layer(
            attention_norm=self._norm(f"{prefix}.input_layernorm"),
            qkv=projection,
            attention=self._attention(index),
            output=output,
            mlp_norm=self._norm(f"{prefix}.pre_feedforward_layernorm") if config.branch_norms else after_attention,
            mlp=mlp,
            output_norm=after_attention if config.branch_norms else None,
            down_norm=self._norm(f"{prefix}.post_feedforward_layernorm") if config.branch_norms else None,
            low_ranks={site: self._low_rank(site, pairs, index, inner) for site, pairs in adapters.items()},
        )

    def _mlp(self, block: str, inner_size: int, adapted: bool = False) -> tuple[Mlp, Tensor | None]:
        """Also returns the inner values that are this rank's, unless it has them all.

        An adapter adds to the gate and the up before they meet, and knows the inner values in their first order.
        """
        kernels, activation, inner = self._kernels, self._config.activation, None
        gate, up = self._read(block, "gate_up", {"gate": inner_size, "up": inner_size})
        down = self._matrices[f"{block}.down_proj"].read()
        if self._is_shared:  # They are dealt in the order that down stores them, which keeps its groups whole.
            order = down.order if isinstance(down, QuantizedWeight) else None
            stored = torch.arange(inner_size) if order is None else order[order >= 0].long()
            inner = stored[torch.tensor(self._shard.inner(inner_size))]
            gate, up, down = take_rows(gate, inner), take_rows(up, inner), self._reading(down, inner)
        elif not adapted:
            gate, up, down = fold_order(gate, up, down)
        parts = fuse([gate, up])
        gate_up = self._projection(parts) if adapted or len(parts) > 1 else kernels.pack(parts[0], activation)
        return Mlp(gate_up, activation, kernels.pack(down)), inner

    def _mixture(self, prefix: str, experts: Experts) -> Mixture:
        kernels = self._kernels
        mlps = [self._mlp(f"{prefix}.mlp.experts.{index}", experts.inner_size)[0] for index in range(experts.count)]
        if any(isinstance(mlp.gate_up, list) for mlp in mlps):
            raise ModelError(
                f"An expert in {prefix} has its gate and up matrices quantised differently, which Fireside does not "
                "run. Choose another quantisation of the model."
            )
        router = kernels.pack(self._matrices[f"{prefix}.{ROUTER}"].read())
        gate_up, down = kernels.stack([mlp.gate_up for mlp in mlps]), kernels.stack([mlp.down for mlp in mlps])
        return Mixture(router, experts.renormalize, gate_up, down)

    def _low_rank(self, site: str, pairs: list[tuple[Weight, Weight]], layer: int, inner: Tensor | None) -> LowRank:
        """Each adapter's two matrices, cut and moved as the model's own are."""
        kernels, config = self._kernels, self._config
        queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
        shrinks, expands = [], []
        for shrink, expand in pairs:
            if site == "qkv":
                (expand,) = self._own_heads([take_rows(expand, rows) for rows in _spans([queries, keys, keys])], layer)
            elif site == "output":
                shrink = self._reading(shrink, self._attended())
            elif site == "gate_up" and inner is not None:
                expand = take_rows(expand, torch.cat((inner, config.inner_size + inner)))
            elif inner is not None:
                shrink = self._reading(shrink, inner)
            shrinks.append(kernels.pack(shrink))
            expands.append(kernels.pack(expand))
        return LowRank(kernels.stack(shrinks), kernels.stack(expands), pairs[0][0].outputs)

    def _own_heads(self, qkv: Sequence[Weight], layer: int) -> list[Weight]:
        """This rank's rows of q, k and v, fused."""
        size, shard = self._config.head_size, self._shard
        q, k, v = (
            take_rows(weight, slice(heads.start * size, heads.stop * size))
            for weight, heads in zip(qkv, (shard.heads, shard.kv_heads, shard.kv_heads), strict=True)
        )
        return fuse([self._pair_up(q, layer), self._pair_up(k, layer), v])

    def _attended(self) -> Tensor:
        heads, size = self._shard.heads, self._config.head_size
        return torch.arange(heads.start * size, heads.stop * size)

    def _reading(self, weight: Weight, inputs: Tensor) -> Weight:
        """The columns that read this rank's inputs. The ranks' results are summed, so only the first keeps the bias."""
        if not self._is_shared:
            return weight
        return replace(take_inputs(weight, inputs), bias=None if self._shard.rank else weight.bias)

    def _attention(self, index: int) -> Attention:
        config = self._config
        query_norm, key_norm = (
            self._norm(f"model.layers.{index}.self_attn.{name}", config.head_size) if config.head_norms else None
            for name in ("q_norm", "k_norm")
        )
        return Attention(
            heads=len(self._shard.heads),
            kv_heads=len(self._shard.kv_heads),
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
