"""Turns each call of the kernel interface into an operation for the C++ library."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fireside.cores import usable_cores
from fireside.kernels.cpu import mixers
from fireside.kernels.cpu import operations as native
from fireside.kernels.cpu.checks import batch_rows, checked, norm_fields, require, strided
from fireside.kernels.cpu.library import INSTRUCTION_SETS, Library, Program
from fireside.kernels.cpu.memory import Slabs, reserve
from fireside.kernels.cpu.packing import CpuMatrix, CpuStack, pack, table_fields
from fireside.kernels.interface import Activation, Attention, Batch, DeltaNet, Norm, ShortConv
from fireside.kernels.sampling import NewSampler
from fireside.kernels.weights import Embedding, Weight


class CpuKernels:
    """See `fireside.kernels.interface.Kernels`."""

    name = "cpu"
    device = torch.device("cpu")
    activation_dtype = torch.float32
    new_sampler: NewSampler | None = None

    def __init__(self, threads: int | None = None, instruction_set: str | None = None) -> None:
        threads = threads or usable_cores()
        self.library = Library(instruction_set, threads)
        count = f"{threads} threads" if threads > 1 else "1 thread"
        self.description = f"{INSTRUCTION_SETS[self.library.instruction_set]}, {count}"
        self._slabs = Slabs()
        self._recording: list[native.Operation] | None = None

    def pack(self, weight: Weight, gate: Activation | None = None) -> CpuMatrix:
        return pack(self.library, self._slabs, weight, 1, gate)[0]

    def place_embedding(self, table: Embedding) -> Embedding:
        return table.contiguous() if isinstance(table, Tensor) else replace(table, pieces=(table.blocks.contiguous(),))

    def join(self, matrices: Sequence[CpuMatrix]) -> None:
        return None

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        page_bytes = self.page_bytes(kv_heads, head_size, bits)
        return reserve(layers * pages * page_bytes).view(layers, pages, page_bytes).view(mixers.CACHE_DTYPES[bits])

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        return self.library.page_bytes(kv_heads, head_size, bits)

    def embed(self, table: Embedding, batch: Batch, out: Tensor, scale: float) -> None:
        rows, tokens = out.shape[0], batch.token_table
        width = table.shape[1] if isinstance(table, Tensor) else table.inputs
        self._submit(
            native.Embed(
                token_table=checked(tokens, *tokens.shape, dtype=torch.int32),
                table_slots=tokens.shape[0],
                table_positions=tokens.shape[1],
                table_stride=tokens.stride(0),
                scale=scale,
                **table_fields(table),
                **batch_rows(batch, rows),
                **strided("out", out, rows, width),
            )
        )

    def linear(self, x: Tensor, matrix: CpuMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False) -> None:
        shape, rows = matrix.shape, x.shape[0]
        self._submit(
            native.Linear(
                rows=rows,
                add=add,
                **vars(matrix),
                **norm_fields("", norm, shape.inputs),
                **strided("x", x, rows, shape.inputs),
                **strided("out", out, rows, shape.outputs // 2 if shape.gate else shape.outputs),
            )
        )

    def stack(self, matrices: Sequence[CpuMatrix]) -> CpuStack:
        return CpuStack(matrices)

    def pack_stack(self, weight: Weight, count: int, gate: Activation | None = None) -> CpuStack:
        return CpuStack(pack(self.library, self._slabs, weight, count, gate))

    def grouped_gemm(
        self, x: Tensor, stack: CpuStack, choices: Tensor, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        rows = len(choices)
        require(rows % len(x) == 0, "the choices are not shared evenly among the rows")
        self._submit(
            native.GroupedGemm(
                matrices=torch.frombuffer(stack.products.pointers, dtype=torch.int64),
                count=len(stack.products.operations),
                choices=checked(choices, rows, dtype=torch.int32),
                rows=rows,
                repeats=rows // len(x),
                width=stack.outputs,
                add=add,
                **norm_fields("", norm, stack.inputs),
                **strided("x", x, len(x), stack.inputs),
                **strided("out", out, rows, stack.outputs),
            )
        )

    def route(
        self, scores: Tensor, renormalize: bool, choices: Tensor, weights: Tensor, scales: Tensor | None = None
    ) -> None:
        (rows, experts), chosen = scores.shape, choices.shape[1]
        require(all(part.is_contiguous() for part in (scores, choices, weights)), "the routing has gaps")
        require(0 < chosen <= experts, "there are not so many experts to choose")
        self._submit(
            native.Route(
                scores=checked(scores, rows, experts),
                scales=None if scales is None else checked(scales, experts),
                choices=checked(choices, rows, chosen, dtype=torch.int32),
                weights=checked(weights, rows, chosen),
                rows=rows,
                experts=experts,
                chosen=chosen,
                renormalize=renormalize,
            )
        )

    def add_weighted(self, x: Tensor, weights: Tensor, out: Tensor, *, sigmoid: bool = False, add: bool = True) -> None:
        (rows, width), parts = out.shape, weights.shape[1]
        require(weights.is_contiguous(), "the weights have gaps")
        tensors = strided("x", x, rows * parts, width) | strided("out", out, rows, width)
        sizes = {"rows": rows, "parts": parts, "width": width, "sigmoid": sigmoid, "add": add}
        self._submit(native.AddWeighted(weights=checked(weights, rows, parts), **sizes, **tensors))

    def gate(self, gate: Tensor, up: Tensor, activation: Activation, out: Tensor) -> None:
        rows, width = out.shape
        tensors = strided("gate", gate, rows, width) | strided("up", up, rows, width)
        tensors |= strided("out", out, rows, width)
        self._submit(native.Gate(activation=native.ACTIVATIONS[activation], rows=rows, width=width, **tensors))

    def add_normalized(self, x: Tensor, norm: Norm, out: Tensor, scale: float = 1.0, add: bool = True) -> None:
        rows, width = out.shape
        tensors = strided("x", x, rows, width) | strided("out", out, rows, width) | norm_fields("", norm, width)
        self._submit(native.AddNormalized(rows=rows, width=width, scale=scale, add=add, **tensors))

    def soft_cap(self, x: Tensor, cap: float) -> None:
        rows, width = x.shape
        self._submit(native.SoftCap(rows=rows, width=width, cap=cap, **strided("x", x, rows, width)))

    def attend(self, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor) -> None:
        self._submit(mixers.attend(self.library, qkv, cache, attention, batch, out))

    def gated_delta_net(self, x: Tensor, state: Tensor, net: DeltaNet, batch: Batch, out: Tensor) -> None:
        self._submit(mixers.gated_delta_net(x, state, net, batch, out))

    def short_conv(self, x: Tensor, state: Tensor, conv: ShortConv, batch: Batch, out: Tensor) -> None:
        self._submit(mixers.short_conv(x, state, conv, batch, out))

    def previous_rows(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        self._submit(mixers.previous_rows(x, state, batch, out))

    def await_flag(self, flag: Tensor, abandoned: Tensor, patience_seconds: float) -> None:
        """Waits until `flag` or `abandoned` is not 0, and lowers the first. It sets the second if it loses patience."""
        flags = {"flag": checked(flag, 1, dtype=torch.int32), "abandoned": checked(abandoned, 1, dtype=torch.int32)}
        self._submit(native.AwaitFlag(patience_seconds=patience_seconds, **flags))

    def raise_flag(self, flag: Tensor) -> None:
        self._submit(native.RaiseFlag(flag=checked(flag, 1, dtype=torch.int32)))

    def compile_ahead(self, step: Callable[[], None]) -> None:
        pass

    def record(self, step: Callable[[], None]) -> Callable[[], None]:
        self._recording = []
        try:
            step()
            return partial(self.library.run, Program(self._recording))
        finally:
            self._recording = None

    def _submit(self, operation: native.Operation) -> None:
        if self._recording is None:
            self.library.run(Program([operation]))
        else:
            self._recording.append(operation)
