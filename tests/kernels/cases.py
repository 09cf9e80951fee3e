"""Inputs for the kernel tests, and how close an answer must be."""

from dataclasses import fields, replace
from typing import NamedTuple

import torch

from fireside.kernels.interface import Attention, Batch, DeltaNet, Norm, ShortConv
from fireside.kernels.paging import Span, pages_for
from fireside.kernels.reference import ReferenceKernels
from fireside.kernels.weights import DenseWeight, QuantizedWeight
from tests.support.blocks import random_blocks

REFERENCE = ReferenceKernels(torch.device("cpu"))


def rounding(kernels):
    """The relative error allowed for a few roundings to the backend's activation type, or for float32 sums."""
    return max(2 * torch.finfo(kernels.activation_dtype).eps, 1e-5)


def gated_rounding(cuda_kernels, rows):
    """Without wgmma, many rows are multiplied in bytes, which are off by 1%, and a gate compounds two such errors."""
    return rounding(cuda_kernels) * (1 if cuda_kernels.target.warpgroups or rows <= 16 else 2)


def assert_close(actual, expected, tolerance):
    """Row by row, so that one wrong row cannot hide among many."""
    errors = (actual.cpu().double() - expected).norm(dim=-1) / expected.double().norm(dim=-1)
    assert errors.max() <= tolerance, f"row {errors.argmax()} is off by {errors.max():.2e}, over {tolerance:.2e}"


def activations(kernels, values):
    """A copy on the backend, and exactly the same numbers for the reference."""
    rounded = values.to(kernels.activation_dtype)
    return rounded.to(kernels.device, copy=True), rounded.to(torch.float32, copy=True)


def blank(kernels, rows, width, dtype=None):
    return torch.full((rows, width), torch.nan, dtype=dtype or kernels.activation_dtype, device=kernels.device)


def moved(value, kernels):
    """A tensor, or one of the interface's structures, on the backend's device."""
    if isinstance(value, torch.Tensor):
        return value.to(kernels.device)
    if isinstance(value, Norm | Attention | DeltaNet | ShortConv | Batch):
        return replace(value, **{field.name: moved(getattr(value, field.name), kernels) for field in fields(value)})
    return value


def random_norm(width):
    return Norm(0.5 + torch.rand(width), 1e-5)


def dense_weight(outputs, inputs, dtype=torch.float16, bias=False):
    return DenseWeight((torch.randn(outputs, inputs) / inputs**0.5).to(dtype), torch.randn(outputs) if bias else None)


def quantized_weight(outputs, inputs, bits=4, group_size=32, offsets=False, order=False, bias=False):
    """With `order`, the columns are shuffled and at least one group's worth of them multiplies nothing."""
    columns = (inputs // group_size + 2) * group_size if order else inputs
    groups = (outputs, columns // group_size)
    scales = torch.randn(groups) * 2 ** (2 - bits) / inputs**0.5
    scales[::7, 0] = 0
    shuffled = torch.randperm(columns, dtype=torch.int32)
    return QuantizedWeight(
        bits=bits,
        group_size=group_size,
        inputs=inputs,
        codes=torch.randint(256, (outputs, columns * bits // 8), dtype=torch.uint8),
        scales=scales.half(),
        offsets=(torch.randn(groups) / inputs**0.5).half() if offsets else None,
        order=shuffled.masked_fill(shuffled >= inputs, -1) if order else None,
        bias=torch.randn(outputs) if bias else None,
    )


def block_weight(outputs, inputs, name, bias=False):
    return replace(random_blocks(name, outputs, inputs), bias=torch.randn(outputs) if bias else None)


def make_attention(heads, kv_heads, head_size, context, norms=False, pairs=None, **options):
    """`value_norm`, `sinks` and `query_scales` are drawn at random if they are true."""
    angles = torch.arange(context)[:, None] * 10000 ** (-torch.arange(0, head_size, 2)[:pairs] / head_size)
    if norms:
        options |= {"query_norm": random_norm(head_size), "key_norm": random_norm(head_size)}
    drawn = {
        "value_norm": lambda: random_norm(head_size),
        "sinks": lambda: 2 * torch.randn(heads),
        "query_scales": lambda: 0.5 + torch.rand(context) / 2,
    }
    options |= {name: draw() for name, draw in drawn.items() if options.get(name)}
    rotations = torch.stack((angles.cos(), angles.sin()), dim=-1)
    return Attention(heads, kv_heads, head_size, head_size**-0.5, rotations, **options)


def make_delta_net(key_heads, value_heads, key_size, value_size, taps=4, tiled_heads=False):
    """Its heads range from one that keeps nearly everything to one that can forget all in a token."""
    conv = torch.randn(taps, 2 * key_heads * key_size + value_heads * value_size) / taps**0.5
    decay, dt_bias, norm = -torch.logspace(-3, 1.5, value_heads), torch.randn(value_heads), random_norm(value_size)
    return DeltaNet(key_heads, value_heads, key_size, value_size, conv, decay, dt_bias, norm, tiled_heads)


def scattered_pages(slots, context):
    return torch.randperm(slots * pages_for(context), dtype=torch.int32).view(slots, -1)


def make_batch(spans, block_table, token_table=None):
    rows = [(span.slot, span.start + step) for span in spans for step in range(span.length)]
    slots, positions = (torch.tensor(column, dtype=torch.int32) for column in zip(*rows, strict=True))
    tokens = torch.zeros(len(block_table), 1, dtype=torch.int32) if token_table is None else token_table
    return Batch(slots, positions, tokens, block_table, all(span.length == 1 for span in spans), spans)


def poisoned_cache(kernels, pages, attention, bits=16, layers=1):
    """Every byte is 0xFF, which is NaN in every floating-point type."""
    cache = kernels.new_cache(layers, pages, attention.kv_heads, attention.head_size, bits)
    cache.view(torch.uint8).fill_(0xFF)
    return cache


class Rows(NamedTuple):
    """One sequence's part of a step in a recurrent layer."""

    slot: int
    length: int
    read: int  # the entry of the state that it starts from
    writes: dict[int, int]  # the entries that it is stored to, by the row that they follow


class Recurrence:
    """A delta net or a short convolution on a backend, with eight entries of state that begin as NaN."""

    def __init__(self, kernels, mixer):
        self.kernels, self.mixer = kernels, moved(mixer, kernels)
        self.state = blank(kernels, 8, mixer.state_floats, torch.float32)
        if isinstance(mixer, DeltaNet):
            self._kernel, self.inputs, self.outputs = kernels.gated_delta_net, sum(mixer.widths), mixer.widths[2]
        else:
            self._kernel, self.inputs, self.outputs = kernels.short_conv, 3 * mixer.conv.shape[1], mixer.conv.shape[1]

    def batch(self, sequences):
        rows = [(each.read if i == 0 else 99, each.writes.get(i, -1)) for each in sequences for i in range(each.length)]
        reads, writes = torch.tensor(rows, dtype=torch.int32).T.contiguous()
        batch = make_batch([Span(each.slot, 0, each.length) for each in sequences], scattered_pages(1, 1))
        return moved(replace(batch, state_reads=reads, state_writes=writes), self.kernels)

    def call(self, x, batch, out):
        self._kernel(x, self.state, self.mixer, batch, out)

    def run(self, x, sequences):
        out = blank(self.kernels, len(x), self.outputs)
        self.call(x, self.batch(sequences), out)
        return out
