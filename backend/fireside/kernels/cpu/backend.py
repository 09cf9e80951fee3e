"""Turns each call of the kernel interface into an operation for the C++ library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fireside.kernels.cpu import mixers
from fireside.kernels.cpu import operations as native
from fireside.kernels.cpu.checks import batch_rows, checked, norm_fields, require, strided
from fireside.kernels.cpu.cores import usable_cores
from fireside.kernels.cpu.library import INSTRUCTION_SETS, Library, Program
from fireside.kernels.cpu.memory import Slabs, reserve
from fireside.kernels.interface import Activation, Attention, Batch, DeltaNet, DeviceSampler, Norm, ShortConv
from fireside.kernels.weights import GROUP_SIZES, DenseWeight, Embedding, QuantizedWeight, Weight, split_rows
from fireside.kernels.widening import widened


@dataclass(frozen=True)
class CpuMatrix:
    shape: native.Shape
    packed: Tensor  # see csrc/cpu/strips.h
    order: Tensor | None
    bias: Tensor | None

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.packed, self.order, self.bias) if part is not None)


class CpuStack:
    def __init__(self, matrices: Sequence[CpuMatrix]) -> None:
        sizes = {(each.shape.inputs, each.shape.outputs // (2 if each.shape.gate else 1)) for each in matrices}
        require(len(sizes) == 1, "the matrices of a stack differ in size")
        self.inputs, self.outputs = sizes.pop()
        self.nbytes = sum(matrix.nbytes for matrix in matrices)
        self.products = Program([native.Linear(**vars(matrix)) for matrix in matrices])


class CpuKernels:
    """See `fireside.kernels.interface.Kernels`."""

    name = "cpu"
    device = torch.device("cpu")
    activation_dtype = torch.float32
    sampler: DeviceSampler | None = None

    def __init__(self, threads: int | None = None, instruction_set: str | None = None) -> None:
        threads = threads or usable_cores()
        self.library = Library(instruction_set, threads)
        count = f"{threads} threads" if threads > 1 else "1 thread"
        self.description = f"{INSTRUCTION_SETS[self.library.instruction_set]}, {count}"
        self._slabs = Slabs()
        self._recording: list[native.Operation] | None = None

    def pack(self, weight: Weight, gate: Activation | None = None) -> CpuMatrix:
        weight = widened(weight)
        require(weight.outputs > 0 and weight.inputs > 0, "a matrix is empty")
        require(not gate or weight.outputs % 2 == 0, "a gated matrix has an odd number of rows")
        shape = native.Shape(gate=native.ACTIVATIONS[gate], outputs=weight.outputs, inputs=weight.inputs)
        if isinstance(weight, DenseWeight):
            shape.format, shape.columns = native.DENSE_FORMATS[weight.values.dtype], weight.inputs
            parts, order = {"values": weight.values.contiguous()}, None
        else:
            shape.format, shape.columns = native.QUANTIZED_FORMATS[weight.bits], weight.columns
            shape.group_size, shape.has_offsets = weight.group_size, weight.offsets is not None
            parts, order = _quantized_parts(weight), _order(weight)
        packed = self._slabs.take(self.library.packed_bytes(shape))
        self.library.run(Program([native.Pack(shape=shape, packed=packed, **parts)]))
        bias = None if weight.bias is None else checked(weight.bias.contiguous(), weight.outputs)
        return CpuMatrix(shape, packed, order, bias)

    def place_embedding(self, table: Embedding) -> Tensor:
        table = table if isinstance(table, Tensor) else table.expand().half()
        return table.contiguous()

    def join(self, matrices: Sequence[CpuMatrix]) -> None:
        return None

    def new_cache(self, layers: int, pages: int, kv_heads: int, head_size: int, bits: int) -> Tensor:
        page_bytes = self.page_bytes(kv_heads, head_size, bits)
        return reserve(layers * pages * page_bytes).view(layers, pages, page_bytes).view(mixers.CACHE_DTYPES[bits])

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        return self.library.page_bytes(kv_heads, head_size, bits)

    def embed(self, table: Embedding, batch: Batch, out: Tensor, scale: float) -> None:
        assert isinstance(table, Tensor)
        (vocabulary, width), rows, tokens = table.shape, out.shape[0], batch.token_table
        require(table.is_contiguous(), "the table was not placed")
        self._submit(
            native.Embed(
                format=native.DENSE_FORMATS[table.dtype],
                table=table,
                vocabulary=vocabulary,
                width=width,
                token_table=checked(tokens, *tokens.shape, dtype=torch.int32),
                table_slots=tokens.shape[0],
                table_positions=tokens.shape[1],
                table_stride=tokens.stride(0),
                scale=scale,
                **batch_rows(batch, rows),
                **strided("out", out, rows, width),
            )
        )

    def linear(self, x: Tensor, matrix: CpuMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False) -> None:
        shape, rows = matrix.shape, x.shape[0]
        self._submit(
            native.Linear(
                shape=shape,
                packed=matrix.packed,
                order=matrix.order,
                bias=matrix.bias,
                rows=rows,
                add=add,
                **norm_fields("", norm, shape.inputs),
                **strided("x", x, rows, shape.inputs),
                **strided("out", out, rows, shape.outputs // 2 if shape.gate else shape.outputs),
            )
        )

    def stack(self, matrices: Sequence[CpuMatrix]) -> CpuStack:
        return CpuStack(matrices)

    def pack_stack(self, weight: Weight, count: int, gate: Activation | None = None) -> CpuStack:
        return self.stack([self.pack(part, gate) for part in split_rows(weight, count)])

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


def _quantized_parts(weight: QuantizedWeight) -> dict[str, Tensor]:
    groups, rest = divmod(weight.columns, weight.group_size)
    require(weight.group_size in GROUP_SIZES and not rest, "the columns are not whole groups of a known size")
    parts = {"values": checked(weight.codes.contiguous(), *weight.codes.shape, dtype=torch.uint8)}
    for name, part in (("scales", weight.scales), ("offsets", weight.offsets)):
        if part is not None:
            parts[name] = checked(part.contiguous(), weight.outputs, groups, dtype=torch.float16)
    return parts


def _order(weight: QuantizedWeight) -> Tensor | None:
    if weight.order is None:
        require(weight.columns == weight.inputs, "the columns are not the inputs, and there is no order")
        return None
    require(int(weight.order.max()) < weight.inputs, "the order names an input that does not exist")
    return checked(weight.order.contiguous(), weight.columns, dtype=torch.int32)
