"""The structures of csrc/cpu/operations.h, field for field."""

import ctypes
from ctypes import c_float, c_int8, c_int64, c_void_p
from typing import Any, ClassVar

from torch import Tensor

ACTIVATIONS = {None: 0, "silu": 1, "gelu_tanh": 2, "swiglu_clamped": 3}


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Shape(ctypes.Structure):
    _fields_ = (
        _fields(c_int64, "gate outputs inputs columns format record_columns record_bytes group_size has_offsets")
        + _fields(c_int64, "scale_format sub_scale_bits code_bits index_bits sign_bits ternary has_levels zero top")
        + _fields(c_float, "sub_scale_step first_sub_scale")
        + _fields(c_int8 * 16, "levels")
    )


class Operation(ctypes.Structure):
    """Takes tensors for its pointers, and keeps them alive."""

    KIND: ClassVar[int]
    _fields_ = _fields(c_int64, "kind")

    def __init__(self, **fields: object) -> None:
        self.tensors = {name: value for name, value in fields.items() if isinstance(value, Tensor)}
        super().__init__(self.KIND, **fields | {name: tensor.data_ptr() for name, tensor in self.tensors.items()})


class Pack(Operation):
    KIND = 0
    _fields_ = (
        _fields(Shape, "shape")
        + _fields(c_void_p, "moves values scales offsets packed")
        + _fields(c_int64, "first_row rows")
        + _fields(c_int64 * 3, "row_bytes block_bytes")
    )


class Embed(Operation):
    KIND = 1
    _fields_ = (
        _fields(Shape, "shape")
        + _fields(c_void_p, "table moves grid row_scales slots positions token_table out")
        + _fields(c_int64, "rows row_bytes table_slots table_positions table_stride out_stride")
        + _fields(c_float, "scale")
    )


class Linear(Operation):
    KIND = 2
    _fields_ = (
        _fields(Shape, "shape")
        + _fields(c_void_p, "packed grid order row_scales bias norm x out")
        + _fields(c_int64, "rows x_stride out_stride add")
        + _fields(c_float, "epsilon")
    )


class Gate(Operation):
    KIND = 3
    _fields_ = (
        _fields(c_int64, "activation")
        + _fields(c_void_p, "gate up out")
        + _fields(c_int64, "rows width gate_stride up_stride out_stride")
    )


class AddNormalized(Operation):
    KIND = 4
    _fields_ = (
        _fields(c_void_p, "x norm out")
        + _fields(c_int64, "rows width x_stride out_stride add")
        + _fields(c_float, "epsilon scale")
    )


class Attend(Operation):
    KIND = 5
    _fields_ = (
        _fields(c_void_p, "qkv out cache slots positions block_table rotations")
        + _fields(c_void_p, "query_norm key_norm value_norm sinks query_scales")
        + _fields(c_int64, "rows heads kv_heads head_size window cache_bits cache_pages page_stride_bytes context")
        + _fields(c_int64, "table_slots table_stride qkv_stride out_stride rotated_pairs values_from_keys shared_kv")
        + _fields(c_int64, "rotations_by_row gate_column")
        + _fields(c_float, "scale soft_cap query_epsilon key_epsilon value_epsilon")
    )


class SoftCap(Operation):
    KIND = 6
    _fields_ = _fields(c_void_p, "x") + _fields(c_int64, "rows width x_stride") + _fields(c_float, "cap")


class GroupedGemm(Operation):
    KIND = 7
    _fields_ = (
        _fields(c_void_p, "matrices choices norm x out")
        + _fields(c_int64, "count rows repeats width x_stride out_stride add")
        + _fields(c_float, "epsilon")
    )


class Route(Operation):
    KIND = 8
    _fields_ = _fields(c_void_p, "scores scales choices weights") + _fields(c_int64, "rows experts chosen renormalize")


class AddWeighted(Operation):
    KIND = 9
    _fields_ = _fields(c_void_p, "x weights out") + _fields(c_int64, "rows parts width x_stride out_stride sigmoid add")


class Recurrence(Operation):
    _fields_ = _fields(c_void_p, "x conv state out slots state_reads state_writes") + _fields(
        c_int64, "rows entries taps channels x_stride out_stride"
    )


class DeltaNet(Recurrence):
    KIND = 10
    _fields_ = (
        _fields(c_void_p, "decay dt_bias norm")
        + _fields(c_int64, "key_heads value_heads key_size value_size tiled_heads")
        + _fields(c_float, "epsilon")
    )


class ShortConv(Recurrence):
    KIND = 11
    _fields_ = _fields(c_void_p, "bias")


class PreviousRows(Recurrence):
    KIND = 13


class AwaitFlag(Operation):
    KIND = 14
    _fields_ = _fields(c_void_p, "flag abandoned") + _fields(c_float, "patience_seconds")


class RaiseFlag(Operation):
    KIND = 15
    _fields_ = _fields(c_void_p, "flag")


class Quantize(Operation):
    KIND = 12
    _fields_ = (
        _fields(c_int64, "format")
        + _fields(c_void_p, "values importance column_scales row_scales reaches codes scales")
        + _fields(c_int64, "outputs columns bits reach_count")
    )
