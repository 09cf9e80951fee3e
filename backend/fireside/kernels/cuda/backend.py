"""The kernel interface on an NVIDIA GPU."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fireside.kernels.cuda.attention import PagedAttention, page_bytes
from fireside.kernels.cuda.compiler import nvrtc_version
from fireside.kernels.cuda.driver import describe
from fireside.kernels.cuda.embedding import embed, place_embedding
from fireside.kernels.cuda.grouped_gemm import CudaStack, grouped_gemm
from fireside.kernels.cuda.linear import JoinedMatrix, linear
from fireside.kernels.cuda.packing import CudaMatrix, pack
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.recurrent import gated_delta_net, short_conv
from fireside.kernels.cuda.sampler import CudaSampler
from fireside.kernels.cuda.target import ARCHITECTURE_VARIABLE, LANES, TYPE_NAMES, ceil_div, kernel
from fireside.kernels.interface import Activation, Attention, Batch, DeltaNet, Norm, ShortConv
from fireside.kernels.sampling import NewSampler
from fireside.kernels.weights import Embedding, Weight

WARPS = 8  # of the kernels launched here


class CudaKernels:
    """See `fireside.kernels.interface.Kernels`. With `architecture`, the card runs an older one's code."""

    name = "cuda"
    activation_dtype = torch.bfloat16

    def __init__(self, device: torch.device, *, architecture: str | None = None) -> None:
        target, card = describe(device)
        if architecture := architecture or os.environ.get(ARCHITECTURE_VARIABLE):
            target = target.acting_as(architecture)
        self.description = f"{card}, {'acting as ' if architecture else ''}sm_{target.capability}"
        nvrtc_version()  # fails now if NVRTC is missing, while the caller can still fall back
        self.device = torch.empty(0, device=device).device  # with its index
        self.target, self._queue = target, Queue(self.device, target)
        self._attention = PagedAttention(self._queue)
        self.new_sampler: NewSampler | None = partial(CudaSampler, self._queue)
        self.soft_cap(torch.zeros(1, 1, device=self.device), 1.0)  # and likewise if nothing can be built or loaded

    def pack(self, weight: Weight, gate: Activation | None = None) -> CudaMatrix:
        return pack(self._queue, weight, gate)

    def join(self, matrices: Sequence[CudaMatrix]) -> JoinedMatrix:
        return JoinedMatrix(tuple(matrices))

    def place_embedding(self, table: Embedding) -> Tensor | CudaMatrix:
        return place_embedding(self._queue, table)

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        return torch.empty(layers, pages, page_bytes(kv_heads, head_size, bits), dtype=torch.uint8, device=self.device)

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        return page_bytes(kv_heads, head_size, bits)

    def embed(self, table: Tensor | CudaMatrix, batch: Batch, out: Tensor, scale: float) -> None:
        embed(self._queue, table, batch, out, scale)

    def linear(
        self, x: Tensor, matrix: CudaMatrix | JoinedMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        linear(self._queue, x, matrix.parts if isinstance(matrix, JoinedMatrix) else (matrix,), out, norm, add)

    def stack(self, matrices: Sequence[CudaMatrix]) -> CudaStack:
        return CudaStack(matrices)

    def pack_stack(self, weight: Weight, count: int, gate: Activation | None = None) -> CudaStack:
        return CudaStack([pack(self._queue, weight, gate, count)])

    def grouped_gemm(
        self, x: Tensor, stack: CudaStack, choices: Tensor, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        grouped_gemm(self._queue, x, stack, choices, out, norm, add)

    def route(
        self, scores: Tensor, renormalize: bool, choices: Tensor, weights: Tensor, scales: Tensor | None = None
    ) -> None:
        specialised = kernel("route", 1, EXPERTS=scores.shape[1], CHOSEN=choices.shape[1], RENORMALIZE=renormalize)
        self._queue.launch(specialised, (len(scores),), scores, scales, choices, weights)

    def add_weighted(self, x: Tensor, weights: Tensor, out: Tensor, *, sigmoid: bool = False, add: bool = True) -> None:
        specialised = kernel("add_weighted", WARPS, PARTS=weights.shape[1], SIGMOID=sigmoid, ADD=add)
        self._queue.launch(specialised, _grid(*out.shape), x, x.stride(0), weights, out.shape[1], out, out.stride(0))

    def gate(self, gate: Tensor, up: Tensor, activation: Activation, out: Tensor) -> None:
        specialised = kernel("gate", WARPS, GATE=activation, UP_TYPE=TYPE_NAMES[up.dtype])
        inputs = (gate, gate.stride(0), up, up.stride(0))
        self._queue.launch(specialised, _grid(*out.shape), *inputs, out.shape[1], out, out.stride(0))

    def add_normalized(self, x: Tensor, norm: Norm, out: Tensor, scale: float = 1.0, add: bool = True) -> None:
        rows, width = x.shape
        specialised = kernel("add_normalized", min(ceil_div(width, 4 * LANES), LANES), COLUMNS=width, ADD=add)
        arguments = (x, x.stride(0), norm.weight, float(norm.epsilon), float(scale), out, out.stride(0))
        self._queue.launch(specialised, (rows,), *arguments)

    def soft_cap(self, x: Tensor, cap: float) -> None:
        self._queue.launch(kernel("soft_cap", WARPS), _grid(*x.shape), x, x.stride(0), x.shape[1], float(cap))

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        self._attention.attend(qkv, cache, attention, batch, out)

    def gated_delta_net(self, x: Tensor, state: Tensor, net: DeltaNet, batch: Batch, out: Tensor) -> None:
        gated_delta_net(self._queue, x, state, net, batch, out)

    def short_conv(self, x: Tensor, state: Tensor, conv: ShortConv, batch: Batch, out: Tensor) -> None:
        short_conv(self._queue, x, state, conv, batch, out)

    def previous_rows(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        arguments = (x, x.stride(0), x.shape[1], state, batch.slots, batch.state_reads, batch.state_writes)
        self._queue.launch(kernel("previous_rows", WARPS), _grid(*x.shape), *arguments, out, out.stride(0))

    def compile_ahead(self, step: Callable[[], None]) -> None:
        self._queue.compile_ahead(step)

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        return self._queue.record(step)


def _grid(rows: int, threads_in_a_row: int) -> tuple[int, int]:
    return rows, ceil_div(threads_in_a_row, WARPS * LANES)
