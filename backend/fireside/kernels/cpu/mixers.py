"""The operations that mix a sequence's tokens: attention, the gated delta net and the short convolution."""

import torch
from torch import Tensor

from fireside.kernels.cpu import operations as native
from fireside.kernels.cpu.checks import batch_rows, checked, norm_fields, require, strided
from fireside.kernels.cpu.library import Library
from fireside.kernels.interface import Attention, Batch, DeltaNet, ShortConv
from fireside.kernels.paging import PAGE_TOKENS

CACHE_DTYPES = {16: torch.int16, 8: torch.int8}


def attend(
    library: Library, qkv: Tensor, cache: Tensor, attention: Attention, batch: Batch, out: Tensor
) -> native.Attend:
    heads, kv_heads, size = attention.heads, attention.kv_heads, attention.head_size
    rows, pages, code_bytes = qkv.shape[0], batch.block_table, cache.element_size()
    context, pairs = attention.rotations.shape[:2]
    entries, context = (rows, pages.shape[1] * PAGE_TOKENS) if attention.rotations_by_row else (context, context)
    require(size % 2 == 0 and size <= 512 and heads % kv_heads == 0, "the heads have no kernel")
    require(attention.rotations.is_contiguous() and 2 * pairs <= size, "the rotations have gaps, or too many pairs")
    page_codes = library.page_bytes(kv_heads, size, 8 * code_bytes) // code_bytes
    return native.Attend(
        heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        scale=attention.scale,
        window=attention.window or 0,
        soft_cap=attention.soft_cap or 0,
        rotations=checked(attention.rotations, entries, pairs, 2) if pairs else None,
        rotations_by_row=attention.rotations_by_row,
        rotated_pairs=pairs,
        values_from_keys=attention.values_from_keys,
        shared_kv=attention.shared_kv,
        gate_column=attention.qkv_width - heads * size if attention.output_gate else 0,
        sinks=None if attention.sinks is None else checked(attention.sinks, heads),
        query_scales=None if attention.query_scales is None else checked(attention.query_scales, context),
        context=min(context, pages.shape[1] * PAGE_TOKENS),
        cache=checked(cache, cache.shape[0], page_codes, dtype=CACHE_DTYPES[8 * code_bytes]),
        cache_bits=8 * code_bytes,
        cache_pages=cache.shape[0],
        page_stride_bytes=cache.stride(0) * code_bytes,
        block_table=checked(pages, *pages.shape, dtype=torch.int32),
        table_slots=pages.shape[0],
        table_stride=pages.stride(0),
        **norm_fields("query_", attention.query_norm, size),
        **norm_fields("key_", attention.key_norm, size),
        **norm_fields("value_", attention.value_norm, size),
        **batch_rows(batch, rows),
        **strided("qkv", qkv, rows, attention.qkv_width),
        **strided("out", out, rows, heads * size),
    )


def gated_delta_net(x: Tensor, state: Tensor, net: DeltaNet, batch: Batch, out: Tensor) -> native.DeltaNet:
    widths = net.widths
    return native.DeltaNet(
        key_heads=net.key_heads,
        value_heads=net.value_heads,
        key_size=net.key_size,
        value_size=net.value_size,
        tiled_heads=net.tiled_heads,
        decay=checked(net.decay, net.value_heads),
        dt_bias=checked(net.dt_bias, net.value_heads),
        **norm_fields("", net.norm, net.value_size),
        **_recurrence(state, net, sum(widths[:3]), batch, len(x)),
        **strided("x", x, len(x), sum(widths)),
        **strided("out", out, len(x), widths[2]),
    )


def short_conv(x: Tensor, state: Tensor, conv: ShortConv, batch: Batch, out: Tensor) -> native.ShortConv:
    rows, width = out.shape
    return native.ShortConv(
        bias=None if conv.bias is None else checked(conv.bias, width),
        **_recurrence(state, conv, width, batch, rows),
        **strided("x", x, rows, 3 * width),
        **strided("out", out, rows, width),
    )


def previous_rows(x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> native.PreviousRows:
    rows, width = x.shape
    fields = _states(state, width, batch, rows) | strided("x", x, rows, width) | strided("out", out, rows, width)
    return native.PreviousRows(channels=width, **fields)


def _recurrence(
    state: Tensor, mixer: DeltaNet | ShortConv, channels: int, batch: Batch, rows: int
) -> dict[str, object]:
    require(mixer.conv.is_contiguous(), "the convolution has gaps")
    conv = {"taps": len(mixer.conv), "channels": channels, "conv": checked(mixer.conv, len(mixer.conv), channels)}
    return _states(state, mixer.state_floats, batch, rows) | conv


def _states(state: Tensor, floats: int, batch: Batch, rows: int) -> dict[str, object]:
    assert batch.state_reads is not None
    assert batch.state_writes is not None
    require(state.is_contiguous(), "the state has gaps")
    return {
        "rows": rows,
        "entries": len(state),
        "state": checked(state, len(state), floats),
        "slots": checked(batch.slots, rows, dtype=torch.int32),
        "state_reads": checked(batch.state_reads, rows, dtype=torch.int32),
        "state_writes": checked(batch.state_writes, rows, dtype=torch.int32),
    }
