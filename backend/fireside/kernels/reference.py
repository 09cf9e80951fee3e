"""The kernels in plain PyTorch and float32: the oracle for the others, and the fallback without them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from fireside.kernels.interface import Activation, Attention, Batch, DeviceSampler, Norm
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.kernels.weights import Weight


@dataclass(frozen=True)
class ReferenceMatrix:
    weight: Weight  # expanded at each use, so that a model takes no more memory than on the others
    gate: Activation | None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in _tensors(self.weight).values())


@dataclass(frozen=True)
class ReferenceStack:
    matrices: Sequence[ReferenceMatrix]

    @property
    def nbytes(self) -> int:
        return sum(matrix.nbytes for matrix in self.matrices)


class ReferenceKernels:
    """See `fireside.kernels.interface.Kernels`."""

    name = "reference"
    description = "plain PyTorch in float32"
    activation_dtype = torch.float32
    sampler: DeviceSampler | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def pack(self, weight: Weight, gate: Activation | None = None) -> ReferenceMatrix:
        moved = {name: part.to(self.device) for name, part in _tensors(weight).items()}
        return ReferenceMatrix(replace(weight, **moved), gate)  # type: ignore[arg-type]

    def place_embedding(self, table: Tensor) -> Tensor:
        return table.to(self.device)

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        """Float32 whatever `bits` says: the oracle does not round."""
        return torch.empty(layers, pages, PAGE_TOKENS, 2, kv_heads, head_size, device=self.device)

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        return PAGE_TOKENS * 2 * kv_heads * head_size * 4

    def embed(self, table: Tensor, batch: Batch, out: Tensor, scale: float) -> None:
        out.copy_(table[batch.token_table[batch.slots, batch.positions]].float() * scale)

    def linear(
        self, x: Tensor, matrix: ReferenceMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        y = _product(normalize(x, norm), matrix)
        out.copy_(out + y if add else y)

    def stack(self, matrices: Sequence[ReferenceMatrix]) -> ReferenceStack:
        return ReferenceStack(matrices)

    def grouped_gemm(
        self,
        x: Tensor,
        stack: ReferenceStack,
        choices: Tensor,
        out: Tensor,
        *,
        norm: Norm | None = None,
        add: bool = False,
    ) -> None:
        inputs = normalize(x, norm).repeat_interleave(len(choices) // len(x), dim=0)
        for choice in set(choices.tolist()) - {-1}:
            rows = choices == choice
            y = _product(inputs[rows], stack.matrices[choice])
            out[rows] = out[rows] + y if add else y

    def route(self, scores: Tensor, renormalize: bool, choices: Tensor, weights: Tensor) -> None:
        best = scores.argsort(dim=1, descending=True, stable=True)[:, : choices.shape[1]]
        shares = scores.softmax(1).gather(1, best)
        choices.copy_(best)
        weights.copy_(shares / shares.sum(1, keepdim=True) if renormalize else shares)

    def add_weighted(self, x: Tensor, weights: Tensor, out: Tensor) -> None:
        out += (x.view(*weights.shape, -1) * weights[..., None]).sum(1)

    def gate(self, x: Tensor, activation: Activation, out: Tensor) -> None:
        out.copy_(_gated(x, activation))

    def add_normalized(self, x: Tensor, norm: Norm, out: Tensor) -> None:
        out += normalize(x, norm)

    def soft_cap(self, x: Tensor, cap: float) -> None:
        x.div_(cap).tanh_().mul_(cap)

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        heads = qkv.view(len(qkv), -1, attention.head_size)
        queries, keys, values = torch.split(heads, [attention.heads, attention.kv_heads, attention.kv_heads], dim=1)
        rotations = attention.rotations[batch.positions]
        queries = _rotate(normalize(queries, attention.query_norm), rotations)
        keys = _rotate(normalize(keys, attention.key_norm), rotations)
        pages = batch.block_table[batch.slots, batch.positions // PAGE_TOKENS]
        cache[pages, batch.positions % PAGE_TOKENS] = torch.stack((keys, values), dim=1)

        for slot in set(batch.slots.tolist()):
            rows = batch.slots == slot
            length = int(batch.positions[rows].max()) + 1
            seen = cache[batch.block_table[slot, : pages_for(length)]].flatten(0, 1)[:length]
            out[rows] = _attend(queries[rows], batch.positions[rows], seen, attention).flatten(1)

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        return step


def _tensors(weight: Weight) -> dict[str, Tensor]:
    return {name: part for name, part in vars(weight).items() if isinstance(part, Tensor)}


def normalize(x: Tensor, norm: Norm | None) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.epsilon) if norm else x


def _product(x: Tensor, matrix: ReferenceMatrix) -> Tensor:
    y = functional.linear(x, matrix.weight.expand(), matrix.weight.bias)
    return _gated(y, matrix.gate) if matrix.gate else y


def _gated(x: Tensor, activation: Activation) -> Tensor:
    gate, up = x.chunk(2, dim=1)
    return up * (functional.silu(gate) if activation == "silu" else functional.gelu(gate, approximate="tanh"))


def _rotate(heads: Tensor, rotations: Tensor) -> Tensor:
    """heads is [rows, heads, head_size] and rotations [rows, head_size / 2, 2]."""
    cos, sin = rotations[:, None].unbind(-1)
    low, high = heads.chunk(2, dim=-1)
    return torch.cat((low * cos - high * sin, high * cos + low * sin), dim=-1)


def _attend(queries: Tensor, positions: Tensor, seen: Tensor, attention: Attention) -> Tensor:
    """queries is [rows, heads, head_size] and seen [length, (key, value), kv_heads, head_size]."""
    keys, values = seen.repeat_interleave(attention.heads // attention.kv_heads, dim=2).unbind(1)
    scores = torch.einsum("qhd,khd->hqk", queries, keys) * attention.scale
    if attention.soft_cap:
        scores = attention.soft_cap * torch.tanh(scores / attention.soft_cap)
    distance = positions[:, None] - torch.arange(len(seen), device=seen.device)
    hidden = (distance < 0) | (distance >= (attention.window or len(seen)))
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(hidden, -torch.inf).softmax(-1), values)
