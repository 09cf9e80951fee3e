"""What the forward pass asks of a backend.

A layer is five calls, because launches and passes over memory are what a decode step pays for:
the norm, the activation and the residual are folded into `linear`, and RoPE and the cache write
into `attend`. Every call writes into a tensor that the caller owns, so steps can be replayed.

Activations are [rows, width] with a unit stride along the width; an `out` may be a column slice
of a wider tensor. The residual stream and the logits are float32, since real models overflow
float16 there. Everything between them has the backend's `activation_dtype`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import torch
from torch import Tensor

from fireside.kernels.paging import Span
from fireside.kernels.weights import Weight

Activation = Literal["silu", "gelu_tanh"]


@dataclass(frozen=True)
class Norm:
    """RMS normalisation over the last dimension."""

    weight: Tensor  # float32
    epsilon: float


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int  # even, at most 256
    scale: float  # of the scores
    rotations: Tensor  # [context, head_size / 2, (cos, sin)], float32; pairs i with i + head_size / 2
    window: int | None = None  # keys that a query sees, its own included
    soft_cap: float | None = None  # scores become cap * tanh(score / cap)
    query_norm: Norm | None = None  # for each head, before the rotation
    key_norm: Norm | None = None


@dataclass(frozen=True)
class Batch:
    """The rows of one step. Each running sequence has a slot, which is its row in the two tables."""

    slots: Tensor  # [rows], int32
    positions: Tensor  # [rows], int32
    token_table: Tensor  # [slots, context + 1], int32
    block_table: Tensor  # [slots, pages in a context], int32
    one_row_each: bool  # no two rows share a slot, so none reads a key that this step writes
    spans: Sequence[Span] | None  # the same rows as the host knows them; None while recording
    adapters: Tensor | None = None  # [rows], int32: each row's, or -1; None when no row has one


class Packed(Protocol):
    """A weight in a backend's own layout."""

    @property
    def nbytes(self) -> int: ...


Matrix = TypeVar("Matrix", bound=Packed)


class Kernels(Protocol[Matrix]):
    name: str  # "cpu", "cuda" or "reference"
    description: str  # for people, such as "AVX2, 8 threads"
    device: torch.device
    activation_dtype: torch.dtype
    sampler: "DeviceSampler | None"  # None where logits are in host memory anyway

    def pack(self, weight: Weight, gate: Activation | None = None) -> Matrix:
        """Lay out a host weight for `linear`. With `gate`, its rows are a gate's and then an up's."""

    def place_embedding(self, table: Tensor) -> Tensor:
        """Put a 16-bit host table [vocabulary, width] where `embed` can read it."""

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        """Uninitialised keys and values [layers, pages, ...] at 16 or 8 bits.

        What is inside a page is the backend's affair, but a page can be copied as bytes, and
        whatever lies past a sequence's end, NaN included, must not reach a result.
        """

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        """The size of one layer's page in `new_cache`."""

    def embed(self, table: Tensor, batch: Batch, out: Tensor, scale: float) -> None:
        """out[row] = scale * table[token_table[slots[row], positions[row]]], in float32."""

    def linear(self, x: Tensor, matrix: Matrix, out: Tensor, *, norm: Norm | None = None, add: bool = False) -> None:
        """out = matrix @ norm(x) + bias, or out += that with `add`.

        `x` is float32 with `norm` and has `activation_dtype` without. `out` is either, and float32
        with `add`. A gated matrix gives activation(gate) * up, half as wide as it has rows.
        """

    def stack(self, matrices: Sequence[Matrix]) -> Packed:
        """Matrices of one size, however each is quantised, for `grouped_gemm`. It must outlive what is recorded."""

    def grouped_gemm(
        self, x: Tensor, stack: Any, choices: Tensor, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        """As `linear`, with the stack's matrix choices[i] for out[i], which is left as it was where that is -1.

        `choices` is int32. If it is n times as long as `x`, each row of that makes n choices in turn. A matrix that
        nobody chose is not read. `out` may have `activation_dtype` even with `add`.
        """

    def route(self, scores: Tensor, renormalize: bool, choices: Tensor, weights: Tensor) -> None:
        """The best of each row's float32 `scores`, into int32 `choices` [rows, at most 32], the best first.

        `weights` gets their softmax among all scores, or among the chosen with `renormalize`. All are contiguous.
        """

    def add_weighted(self, x: Tensor, weights: Tensor, out: Tensor) -> None:
        """out[row] += the sum of weights[row, i] * x[n * row + i], for contiguous weights [rows, n]. All float32."""

    def gate(self, x: Tensor, activation: Activation, out: Tensor) -> None:
        """out = activation(left half of x) * right half, for a gate and an up that cannot be fused."""

    def add_normalized(self, x: Tensor, norm: Norm, out: Tensor) -> None:
        """out += norm(x), both float32, for families that normalise what a block gives."""

    def soft_cap(self, x: Tensor, cap: float) -> None:
        """x = cap * tanh(x / cap), in float32, for families that bound their logits."""

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        """Rotate queries and keys, store keys and values in one layer's `cache`, and attend causally.

        qkv is [rows, (heads + 2 * kv_heads) * head_size] and may be overwritten.
        out is [rows, heads * head_size].
        """

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """Return a function that repeats the kernel calls of `step` without paying Python for each.

        The same tensors are used again with whatever they then hold. `step` makes only kernel
        calls, and recording has none of their effects.
        """


@dataclass(frozen=True)
class DeviceSampling:
    """The settings that a device sampler applies; `fireside.engine.sampling` defines each."""

    seed: int  # 32 bits
    prompt_tokens: int  # presence and frequency count what follows these
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    repetition_range: int
    repetition_decay: int
    presence_penalty: float
    frequency_penalty: float
    biases: dict[int, float]  # at most MAX_DEVICE_BIASES; -inf bans a token


MAX_DEVICE_BIASES = 64


class DeviceSampler(Protocol):
    """Picks tokens beside the logits, so that the next step can start before the host has seen them."""

    def encode(self, settings: DeviceSampling) -> Tensor:
        """One slot's settings as a host row of int32, always of the same length."""

    def sample(self, logits: Tensor, batch: Batch, settings: Tensor, picks: Tensor) -> None:
        """Pick what follows each row, into picks[row] and token_table[slot, position + 1].

        logits is float32 [rows, vocabulary] and is left as it was; settings holds an encoded row
        for each slot; picks is int32 [rows]. It can be recorded with the other kernels.
        """
