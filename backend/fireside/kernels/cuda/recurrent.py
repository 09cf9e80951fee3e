"""Which kernels take the rows of a gated delta net or a short convolution."""

from functools import cache
from math import gcd
from typing import NamedTuple

from torch import Tensor

from fireside.kernels.cuda.driver import Argument
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.runs import runs_of
from fireside.kernels.cuda.target import LANES, Kernel, Target, ceil_div, kernel, vector_width
from fireside.kernels.interface import Batch, DeltaNet, ShortConv
from fireside.kernels.state import delta_net_floats, short_conv_floats

WARPS = 8  # of the kernels that are not chunked
CHUNK_WARPS = 4
MOST_SCAN_STAGES = 3
DRAFT_ROWS = 5  # of a sequence, whose inputs are read at once

# The sizes in csrc/cuda/delta_chunk.cuh.
CHUNK = 32
_CHUNK_ROW_BYTES = 2 * (CHUNK + 8)
_COEFFICIENT_BYTES = CHUNK * (2 * _CHUNK_ROW_BYTES + 12)


class Shape(NamedTuple):
    """Everything about a delta net that its kernels are compiled for."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    taps: int
    tiled_heads: bool
    vector: int


class DeltaPlan(NamedTuple):
    decode: Kernel
    decode_drafts: Kernel
    prepare: Kernel
    scan: Kernel
    norm: Kernel
    chunk_bytes: int  # of scratch


def gated_delta_net(queue: Queue, x: Tensor, state: Tensor, net: DeltaNet, batch: Batch, out: Tensor) -> None:
    heads, vector = net.value_heads, min(vector_width(x, 4), vector_width(out, 4))
    shape = Shape(net.key_heads, heads, net.key_size, net.value_size, len(net.conv), net.tiled_heads, vector)
    plan = plan_delta_net(queue.target, shape)
    gates, norm = (net.decay, net.dt_bias), (net.norm.weight, float(net.norm.epsilon))
    for first_row, rows, span in runs_of(batch):
        params = _params(x, state, net.conv, batch, out, first_row, rows)
        if not span:
            decode = plan.decode if batch.one_row_each else plan.decode_drafts
            queue.launch(decode, (heads, rows), *params, *gates, *norm)
            continue
        chunks = ceil_div(rows, CHUNK)
        scratch = queue.scratch("chunks", chunks * plan.chunk_bytes)
        queue.launch(plan.prepare, (heads, chunks), *params, *gates, scratch)
        queue.launch(plan.scan, (heads, net.value_size // (16 * plan.scan.warps)), *params, scratch)
        queue.launch(plan.norm, (rows, ceil_div(heads, WARPS)), *params, *norm)


def short_conv(queue: Queue, x: Tensor, state: Tensor, conv: ShortConv, batch: Batch, out: Tensor) -> None:
    (taps, width), rows = conv.conv.shape, len(x)
    params = _params(x, state, conv.conv, batch, out, 0, rows)
    queue.launch(plan_short_conv(width, taps), (rows, ceil_div(width, WARPS * LANES)), *params, conv.bias)


@cache
def plan_delta_net(target: Target, shape: Shape) -> DeltaPlan:
    key_heads, value_heads, key_size, value_size, taps = shape[:5]
    key_chunk_bytes = 2 * CHUNK * 2 * (key_size + 8)
    chunk_bytes = key_heads * key_chunk_bytes + value_heads * (_COEFFICIENT_BYTES + value_size * _CHUNK_ROW_BYTES)
    macros = {name.upper(): value for name, value in shape._asdict().items()} | {
        "CHANNELS": 2 * key_heads * key_size + value_heads * value_size,
        "STATE_FLOATS": delta_net_floats(value_heads, key_size, value_size, taps),
        "CHUNK_BYTES": chunk_bytes,
    }
    scan_warps = gcd(value_size // 16, CHUNK_WARPS)
    stage_bytes = key_chunk_bytes + _COEFFICIENT_BYTES + 16 * scan_warps * _CHUNK_ROW_BYTES
    stages = min(MOST_SCAN_STAGES, target.shared_bytes // stage_bytes)

    def decode(rows: int) -> Kernel:
        shared_bytes = 2 * WARPS * LANES * 16 + rows * 8 * (key_size + value_size)
        return kernel("delta_decode", WARPS, shared_bytes, **macros, ROWS=rows)

    return DeltaPlan(
        decode(1),
        decode(DRAFT_ROWS),
        kernel("delta_prepare", CHUNK_WARPS, key_chunk_bytes + 2 * CHUNK * 4 * (CHUNK + 4), **macros),
        kernel("delta_scan", scan_warps, stages * stage_bytes, **macros, STAGES=stages),
        kernel("delta_norm", WARPS, **macros),
        chunk_bytes,
    )


def plan_short_conv(width: int, taps: int) -> Kernel:
    return kernel("short_conv", WARPS, TAPS=taps, CHANNELS=width, STATE_FLOATS=short_conv_floats(width, taps))


def _params(
    x: Tensor, state: Tensor, conv: Tensor, batch: Batch, out: Tensor, first_row: int, rows: int
) -> list[Argument]:
    """The fields of Recurrence in csrc/cuda/recurrent.cuh."""
    assert batch.state_reads is not None
    assert batch.state_writes is not None
    tensors = (x, out, state, batch.slots, batch.state_reads, batch.state_writes, conv)
    return [*tensors, x.stride(0), out.stride(0), first_row, first_row + rows]
