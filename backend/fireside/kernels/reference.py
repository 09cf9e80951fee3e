"""The kernels in plain PyTorch and float32: the oracle for the others, and the fallback without them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from fireside.kernels.interface import Activation, Attention, Batch, DeltaNet, Norm, ShortConv
from fireside.kernels.paging import PAGE_TOKENS
from fireside.kernels.sampling import NewSampler
from fireside.kernels.weights import BlockWeight, Embedding, Weight, embedding_rows, split_rows

AnyWeight = TypeVar("AnyWeight", bound=Weight)


@dataclass(frozen=True)
class ReferenceMatrix:
    weight: Weight  # expanded at each use, so that a model takes no more memory than on the others
    gate: Activation | None

    @property
    def nbytes(self) -> int:
        if isinstance(self.weight, BlockWeight):
            return self.weight.nbytes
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
    new_sampler: NewSampler | None = None

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def pack(self, weight: Weight, gate: Activation | None = None) -> ReferenceMatrix:
        return ReferenceMatrix(_moved(weight, self.device), gate)

    def join(self, matrices: Sequence[ReferenceMatrix]) -> None:
        return None

    def place_embedding(self, table: Embedding) -> Embedding:
        return table.to(self.device) if isinstance(table, Tensor) else _moved(table, self.device)

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        """Float32 whatever `bits` says: the oracle does not round."""
        return torch.empty(layers, pages, PAGE_TOKENS, 2, kv_heads, head_size, device=self.device)

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        return PAGE_TOKENS * 2 * kv_heads * head_size * 4

    def embed(self, table: Embedding, batch: Batch, out: Tensor, scale: float) -> None:
        out.copy_(embedding_rows(table, batch.token_table[batch.slots, batch.positions]) * scale)

    def linear(
        self, x: Tensor, matrix: ReferenceMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        y = _product(normalize(x, norm), matrix)
        out.copy_(out + y if add else y)

    def stack(self, matrices: Sequence[ReferenceMatrix]) -> ReferenceStack:
        return ReferenceStack(matrices)

    def pack_stack(self, weight: Weight, count: int, gate: Activation | None = None) -> ReferenceStack:
        return ReferenceStack([self.pack(part, gate) for part in split_rows(weight, count)])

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

    def route(
        self, scores: Tensor, renormalize: bool, choices: Tensor, weights: Tensor, scales: Tensor | None = None
    ) -> None:
        best = scores.argsort(dim=1, descending=True, stable=True)[:, : choices.shape[1]]
        shares = scores.softmax(1).gather(1, best)
        choices.copy_(best)
        weights.copy_(shares / shares.sum(1, keepdim=True) if renormalize else shares)
        if scales is not None:
            weights *= scales[best]

    def add_weighted(self, x: Tensor, weights: Tensor, out: Tensor, *, sigmoid: bool = False, add: bool = True) -> None:
        y = (x.view(*weights.shape, -1) * (weights.sigmoid() if sigmoid else weights)[..., None]).sum(1)
        out.copy_(out + y if add else y)

    def gate(self, gate: Tensor, up: Tensor, activation: Activation, out: Tensor) -> None:
        out.copy_(_gated(gate, up, activation))

    def add_normalized(self, x: Tensor, norm: Norm, out: Tensor, scale: float = 1.0, add: bool = True) -> None:
        y = normalize(x, norm)
        out.copy_(scale * (out + y if add else y))

    def soft_cap(self, x: Tensor, cap: float) -> None:
        x.div_(cap).tanh_().mul_(cap)

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        heads = qkv.view(len(qkv), -1, attention.head_size)
        rotations = attention.rotations if attention.rotations_by_row else attention.rotations[batch.positions]
        queries = _rotate(normalize(heads[:, : attention.heads], attention.query_norm), rotations)
        if attention.query_scales is not None:
            queries *= attention.query_scales[batch.positions, None, None]
        if not attention.shared_kv:
            keys, *rest = torch.split(heads[:, attention.heads :], attention.kv_heads, dim=1)
            values = normalize(keys if attention.values_from_keys else rest[0], attention.value_norm)
            keys = _rotate(normalize(keys, attention.key_norm), rotations)
            pages = batch.block_table[batch.slots, batch.positions // PAGE_TOKENS]
            cache[pages, batch.positions % PAGE_TOKENS] = torch.stack((keys, values), dim=1)

        for slot in set(batch.slots.tolist()):
            rows = batch.slots == slot
            positions = batch.positions[rows]
            first = max(int(positions.min()) + 1 - attention.window, 0) if attention.window else 0
            seen = torch.arange(first, int(positions.max()) + 1, device=self.device)
            cached = cache[batch.block_table[slot, seen // PAGE_TOKENS], seen % PAGE_TOKENS]
            out[rows] = _attend(queries[rows], cached, positions[:, None] - seen, attention).flatten(1)
        if attention.output_gate:
            out *= qkv[:, -out.shape[1] :].sigmoid()

    def gated_delta_net(self, x: Tensor, state: Tensor, net: DeltaNet, batch: Batch, out: Tensor) -> None:
        _scan(partial(_delta_net_step, net), x, state, batch, out)

    def short_conv(self, x: Tensor, state: Tensor, conv: ShortConv, batch: Batch, out: Tensor) -> None:
        _scan(partial(_short_conv_step, conv), x, state, batch, out)

    def previous_rows(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        _scan(_swap, x, state, batch, out)

    def compile_ahead(self, step: Callable[[], None]) -> None:
        pass

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        return step


def _tensors(weight: Weight) -> dict[str, Tensor]:
    return {name: part for name, part in vars(weight).items() if isinstance(part, Tensor)}


def _moved(weight: AnyWeight, device: torch.device) -> AnyWeight:
    moved: dict[str, Any] = {name: part.to(device) for name, part in _tensors(weight).items()}
    if isinstance(weight, BlockWeight):
        moved["pieces"] = (weight.blocks.to(device),)
    return replace(weight, **moved)


def normalize(x: Tensor, norm: Norm | None) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.epsilon) if norm else x


def _product(x: Tensor, matrix: ReferenceMatrix) -> Tensor:
    y = functional.linear(x, matrix.weight.expand(), matrix.weight.bias)
    return _gated(y[:, : y.shape[1] // 2], y[:, y.shape[1] // 2 :], matrix.gate) if matrix.gate else y


def _gated(gate: Tensor, up: Tensor, activation: Activation) -> Tensor:
    if activation == "swiglu_clamped":
        gate = gate.clamp(max=7)
        return gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)
    return up * (functional.silu(gate) if activation == "silu" else functional.gelu(gate, approximate="tanh"))


def _rotate(heads: Tensor, rotations: Tensor) -> Tensor:
    """heads is [rows, heads, head_size] and rotations [rows, pairs, 2]."""
    cos, sin = rotations[:, None].unbind(-1)
    rotated = heads.clone()
    low, high = (half[..., : rotations.shape[1]] for half in rotated.chunk(2, dim=-1))
    low[:], high[:] = low * cos - high * sin, high * cos + low * sin
    return rotated


def _attend(queries: Tensor, cached: Tensor, distances: Tensor, attention: Attention) -> Tensor:
    """queries is [rows, heads, head_size], cached [keys, (key, value), kv_heads, head_size], distances [rows, keys]."""
    keys, values = cached.repeat_interleave(attention.heads // attention.kv_heads, dim=2).unbind(1)
    scores = torch.einsum("qhd,khd->hqk", queries, keys) * attention.scale
    if attention.soft_cap:
        scores = attention.soft_cap * torch.tanh(scores / attention.soft_cap)
    scores = scores.masked_fill((distances < 0) | (distances >= (attention.window or len(cached))), -torch.inf)
    if attention.sinks is not None:
        scores = torch.cat((scores, attention.sinks[:, None, None].expand(-1, len(queries), 1)), dim=-1)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., : len(cached)], values)


def _scan(step: Callable[[Tensor, Tensor], Tensor], x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
    """Row by row. step(input, state) updates the state in place, and gives the output."""
    assert batch.state_reads is not None
    assert batch.state_writes is not None
    slots, reads, writes = batch.slots.tolist(), batch.state_reads.tolist(), batch.state_writes.tolist()
    for row, slot in enumerate(slots):
        if row == 0 or slot != slots[row - 1]:
            current = state[reads[row]].clone() if reads[row] >= 0 else torch.zeros_like(state[0])
        out[row] = step(x[row], current)
        if writes[row] >= 0:
            state[writes[row]] = current


def _swap(x: Tensor, state: Tensor) -> Tensor:
    previous = state.clone()
    state.copy_(x)
    return previous


def _convolve(newest: Tensor, history: Tensor, taps: Tensor) -> Tensor:
    """`history` holds the inputs before `newest`, the oldest first, and moves on by one."""
    window = torch.cat((history, newest[None]))
    history.copy_(window[1:])
    return (window * taps).sum(0)


def _short_conv_step(conv: ShortConv, x: Tensor, state: Tensor) -> Tensor:
    b, c, x = x.chunk(3)
    y = _convolve(b * x, state.view(-1, len(x)), conv.conv)
    return c * (y if conv.bias is None else y + conv.bias)


def _delta_net_step(net: DeltaNet, x: Tensor, state: Tensor) -> Tensor:
    heads, (taps, channels) = torch.arange(net.value_heads, device=x.device), net.conv.shape
    matrices = state[: net.value_heads * net.key_size * net.value_size].view(-1, net.key_size, net.value_size)
    history = state[matrices.numel() :][: (taps - 1) * channels].view(-1, channels)
    q, k, v = torch.split(functional.silu(_convolve(x[:channels], history, net.conv)), net.widths[:3])
    z, beta, alpha = torch.split(x[channels:], net.widths[3:])

    key_heads = heads % net.key_heads if net.tiled_heads else heads // (net.value_heads // net.key_heads)
    q, k = (_l2_normalize(part.view(-1, 1, net.key_size))[key_heads] for part in (q, k))
    matrices *= torch.exp(net.decay * functional.softplus(alpha + net.dt_bias))[:, None, None]
    matrices += k.mT * beta.sigmoid()[:, None, None] * (v.view(-1, 1, net.value_size) - k @ matrices)
    return normalize(q @ matrices * net.key_size**-0.5, net.norm).flatten() * functional.silu(z)


def _l2_normalize(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)
