"""What the forward pass asks of a backend.

A layer is five calls, because launches and passes over memory are what a decode step pays for:
the norm, the activation and the residual are folded into `linear`, and RoPE and the cache write
into `attend`. Every call writes into a tensor that the caller owns, so steps can be replayed.

Activations are [rows, width] with a unit stride along the width; an `out` may be a column slice
of a wider tensor. The residual stream and the logits are float32, since real models overflow
float16 there. Everything between them has the backend's `activation_dtype`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from fireside.errors import ModelError
from fireside.kernels.paging import Span
from fireside.kernels.state import delta_net_floats, short_conv_floats

if TYPE_CHECKING:  # so that layers can be declared, and their memory planned, without torch
    import torch
    from torch import Tensor

    from fireside.kernels.sampling import NewSampler
    from fireside.kernels.weights import Embedding, Weight

# Each gives activation(gate) * up, but gpt-oss's "swiglu_clamped": gate * sigmoid(1.702 * gate) * (up + 1), after
# the gate is held below 7 and the up within 7 of zero.
Activation = Literal["silu", "gelu_tanh", "swiglu_clamped"]


@dataclass(frozen=True)
class Norm:
    """RMS normalisation over the last dimension."""

    weight: Tensor  # float32
    epsilon: float


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_size: int  # even, at most 512
    scale: float  # of the scores
    # [context, pairs, (cos, sin)], float32. Pair i is i and i + head_size / 2, and those past `pairs` do not turn.
    rotations: Tensor
    window: int | None = None  # keys that a query sees, its own included
    soft_cap: float | None = None  # scores become cap * tanh(score / cap)
    query_norm: Norm | None = None  # for each head, before the rotation
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    values_from_keys: bool = False  # qkv has no values: they are the keys before their norm and rotation
    shared_kv: bool = False  # qkv has neither keys nor values: an earlier layer has stored them in this step
    output_gate: bool = False  # qkv ends with a column for each of the output's, which is multiplied by its sigmoid
    sinks: Tensor | None = None  # [heads], float32: one more score in each softmax, whose value is zero
    query_scales: Tensor | None = None  # [context], float32: a factor of the queries at each position
    rotations_by_row: bool = False  # `rotations` has an entry for each row of the batch, not for each position

    @property
    def qkv_width(self) -> int:
        kv_parts = 0 if self.shared_kv else 1 if self.values_from_keys else 2
        return ((1 + self.output_gate) * self.heads + kv_parts * self.kv_heads) * self.head_size


@dataclass(frozen=True)
class DeltaNet:
    """A gated delta net, as in Qwen3.5. Its tensors are contiguous float32."""

    key_heads: int
    value_heads: int  # a multiple of key_heads
    key_size: int  # both sizes are multiples of 16, and at most 128
    value_size: int
    conv: Tensor  # [2 to 4 taps, the columns of q, k and v]; the last tap multiplies the row's own input
    decay: Tensor  # [value_heads]: -exp(A_log). A row multiplies the state by exp(decay * softplus(alpha + dt_bias))
    dt_bias: Tensor  # [value_heads]
    norm: Norm  # of each head's output, which is then multiplied by silu(z)
    tiled_heads: bool = False  # value head h has key head h % key_heads, as in GGUF, in place of h // ratio

    def __post_init__(self) -> None:
        _require_taps(self.conv)
        if self.value_heads % self.key_heads or any(
            size % 16 or size > 128 for size in (self.key_size, self.value_size)
        ):
            raise ModelError(
                f"This model's delta net has {self.key_heads} key heads of {self.key_size} and "
                f"{self.value_heads} value heads of {self.value_size}. "
                "Fireside runs sizes that are multiples of 16 up to 128, with whole groups of value heads."
            )

    @property
    def widths(self) -> list[int]:
        """Of the input's q, k, v, z, beta and alpha."""
        keys, values = self.key_heads * self.key_size, self.value_heads * self.value_size
        return [keys, keys, values, values, self.value_heads, self.value_heads]

    @property
    def state_floats(self) -> int:
        return delta_net_floats(self.value_heads, self.key_size, self.value_size, len(self.conv))


@dataclass(frozen=True)
class ShortConv:
    """A gated short convolution, as in LFM2. Its tensors are contiguous float32."""

    conv: Tensor  # [2 to 4 taps, width]; the last tap multiplies the row's own input
    bias: Tensor | None = None  # [width]

    def __post_init__(self) -> None:
        _require_taps(self.conv)

    @property
    def state_floats(self) -> int:
        return short_conv_floats(self.conv.shape[1], len(self.conv))


def _require_taps(conv: Tensor) -> None:
    if not 2 <= len(conv) <= 4:
        raise ModelError(f"This model has a convolution of width {len(conv)}. Fireside runs widths of 2 to 4.")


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
    # For recurrent layers: both [rows], int32, naming entries of their state. A sequence's rows are consecutive. It
    # starts from the entry in its first row of `state_reads` (-1: zeros), and after any row whose `state_writes` is
    # not -1, it is stored there. It may write the entry that it read, but none that another sequence reads or writes.
    state_reads: Tensor | None = None
    state_writes: Tensor | None = None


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
    new_sampler: NewSampler | None  # None where logits are in host memory anyway

    def pack(self, weight: Weight, gate: Activation | None = None) -> Matrix:
        """Lay out a host weight for `linear`. With `gate`, its rows are a gate's and then an up's."""

    def join(self, matrices: Sequence[Matrix]) -> Any:
        """One matrix for `linear`, of ungated ones that share an input but not a format. None if that gains nothing."""

    def place_embedding(self, table: Embedding) -> Packed:
        """Put a host table where `embed` can read it."""

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        """Uninitialised keys and values [layers, pages, ...] at 16 or 8 bits.

        What is inside a page is the backend's affair, but a page can be copied as bytes, and
        whatever lies past a sequence's end, NaN included, must not reach a result.
        """

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        """The size of one layer's page in `new_cache`."""

    def embed(self, table: Any, batch: Batch, out: Tensor, scale: float) -> None:
        """out[row] = scale * table[token_table[slots[row], positions[row]]], in float32."""

    def linear(self, x: Tensor, matrix: Matrix, out: Tensor, *, norm: Norm | None = None, add: bool = False) -> None:
        """out = matrix @ norm(x) + bias, or out += that with `add`.

        `x` is float32 with `norm` and has `activation_dtype` without. `out` is either, and float32
        with `add`. A gated matrix gives activation(gate) * up, half as wide as it has rows.
        """

    def stack(self, matrices: Sequence[Matrix]) -> Packed:
        """Matrices of one size, however each is quantised, for `grouped_gemm`. It must outlive what is recorded."""

    def pack_stack(self, weight: Weight, count: int, gate: Activation | None = None) -> Packed:
        """The stack of `count` equal matrices that are consecutive rows of `weight`, each as `pack` takes it."""

    def grouped_gemm(
        self, x: Tensor, stack: Any, choices: Tensor, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        """As `linear`, with the stack's matrix choices[i] for out[i], which is left as it was where that is -1.

        `choices` is int32. If it is n times as long as `x`, each row of that makes n choices in turn. A matrix that
        nobody chose is not read. `out` may have `activation_dtype` even with `add`.
        """

    def route(
        self, scores: Tensor, renormalize: bool, choices: Tensor, weights: Tensor, scales: Tensor | None = None
    ) -> None:
        """The best of each row's float32 `scores`, into int32 `choices` [rows, at most 32], the best first.

        `weights` gets their softmax among all scores, or among the chosen with `renormalize`, times their `scales`
        [experts]. All are contiguous.
        """

    def add_weighted(self, x: Tensor, weights: Tensor, out: Tensor, *, sigmoid: bool = False, add: bool = True) -> None:
        """out[row] += the sum of weights[row, i] * x[n * row + i], for contiguous weights [rows, n]. All float32.

        With `sigmoid` the weights go through one first. Without `add`, what `out` held is not read.
        """

    def gate(self, gate: Tensor, up: Tensor, activation: Activation, out: Tensor) -> None:
        """out = activation(gate) * up, where the two do not come from one matrix. `up` may be float32."""

    def add_normalized(self, x: Tensor, norm: Norm, out: Tensor, scale: float = 1.0, add: bool = True) -> None:
        """out = scale * (out + norm(x)), or scale * norm(x) without `add`. Both are float32, and may be one tensor."""

    def soft_cap(self, x: Tensor, cap: float) -> None:
        """x = cap * tanh(x / cap), in float32, for families that bound their logits."""

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        """Rotate queries and keys, store keys and values in one layer's `cache`, and attend causally.

        qkv is [rows, attention.qkv_width] and may be overwritten. out is [rows, heads * head_size].
        With a window, no entry of the block table is read that lies wholly before the window of a sequence's first row.
        """

    def gated_delta_net(self, x: Tensor, state: Tensor, net: DeltaNet, batch: Batch, out: Tensor) -> None:
        """The causal convolution and SiLU, the L2 norms of queries and keys, the gated delta rule and the gated norm.

        x is [rows, sum(net.widths)], and out [rows, value_heads * value_size]. `state` is contiguous float32
        [entries, net.state_floats]. What is inside an entry is the backend's affair, but it can be copied as bytes.
        No two calls of one recorded step may share a state.
        """

    def short_conv(self, x: Tensor, state: Tensor, conv: ShortConv, batch: Batch, out: Tensor) -> None:
        """out = C * convolution(B * x), where B, C and x are the thirds of `x`. `state` is as in `gated_delta_net`."""

    def previous_rows(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        """Each row gets the one before it in its sequence, which for the first is the state. All are float32."""

    def compile_ahead(self, step: Callable[[], None]) -> None:
        """Start to compile, in the background, what the kernel calls of `step` need. None of them is made."""

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        """Return a function that repeats the kernel calls of `step` without paying Python for each.

        The same tensors are used again with whatever they then hold. `step` makes only kernel
        calls, and recording has none of their effects.
        """
