"""Brings integer weights of any width, group size and row order into the one form that kernels know.

"Words" are GPTQ's layout, int32 [inputs * bits / 32, outputs] with the first value in the lowest
bits. Moving an input there moves a whole row, which is what makes undoing act-order quick.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fireside.kernels.weights import GROUP_SIZES, BlockWeight, DenseWeight, QuantizedWeight, Weight


@dataclass(frozen=True)
class Grouping:
    """The inputs of a matrix, dealt into whole groups of a size that kernels know."""

    inputs: int
    size: int
    sources: Tensor  # [groups]: the file's group whose scale each of ours takes
    order: Tensor | None  # as in QuantizedWeight

    def bits_held(self, bits: int) -> int:
        """Kernels take narrow codes 32 at a time."""
        return max(bits, 4) if self.size < 32 else bits

    def nbytes(self, outputs: int, bits: int, symmetric: bool) -> int:
        return outputs * len(self.sources) * (self.size * self.bits_held(bits) // 8 + (2 if symmetric else 4))


def plan_groups(group_of: Tensor) -> Grouping:
    """`group_of` is int64 [inputs], the file's group for each input."""
    counts = group_of.bincount()

    def padded(size: int) -> Tensor:
        return (counts + size - 1) // size * size

    exact = [size for size in GROUP_SIZES if size >= 32 and padded(size).equal(counts)]
    # Failing an exact fit, take the least memory. A scale and an offset weigh as much as 8 codes.
    size = max(exact) if exact else min(GROUP_SIZES, key=lambda size: int(padded(size).sum()) * (1 + 8 / size))
    room = padded(size)

    groups, inputs = group_of.sort(stable=True)
    padding_before = (room - counts).cumsum(0) - (room - counts)
    order = torch.full((int(room.sum()),), -1)
    order[torch.arange(len(inputs)) + padding_before[groups]] = inputs
    in_place = order.equal(torch.arange(len(inputs)))
    return Grouping(len(inputs), size, torch.repeat_interleave(room // size), None if in_place else order.int())


def from_words(words: Tensor, bits: int, scales: Tensor, zeros: Tensor | None, grouping: Grouping) -> QuantizedWeight:
    """The matrix `scale * (code - zero)`. Both are [groups, outputs]; no zeros means mid-range ones."""
    middle = 2 ** (bits - 1)
    offsets = None if zeros is None or bool((zeros == middle).all()) else scales.float() * (middle - zeros)
    return QuantizedWeight(
        bits=grouping.bits_held(bits),
        group_size=grouping.size,
        inputs=grouping.inputs,
        codes=_codes(words, bits, grouping.bits_held(bits), grouping.order, grouping.inputs),
        scales=scales[grouping.sources].half().T.contiguous(),
        offsets=None if offsets is None else offsets[grouping.sources].half().T.contiguous(),
        order=grouping.order,
    )


def take_inputs(weight: Weight, inputs: Tensor) -> Weight:
    """The matrix that reads only these inputs, in this order. No value changes: a group that is cut keeps its scale."""
    if isinstance(weight, DenseWeight):
        return replace(weight, values=weight.values[:, inputs])
    columns = inputs
    if weight.order is not None:
        (used,) = torch.where(weight.order >= 0)
        columns = used[weight.order[used].argsort()][inputs]
    if isinstance(weight, BlockWeight):
        return _take_blocks(weight, columns)
    grouping = plan_groups(columns // weight.group_size)
    first, bits = int(columns[0]), grouping.bits_held(weight.bits)
    if grouping.order is None and bits == weight.bits and first * bits % 8 == 0 and (columns.diff() == 1).all():
        codes = weight.codes[:, first * bits // 8 : (first + len(columns)) * bits // 8].contiguous()
    else:
        order = columns if grouping.order is None else columns[grouping.order].where(grouping.order >= 0, -1)
        words = weight.codes.contiguous().view(torch.int32).T.contiguous()
        codes = _codes(words, weight.bits, bits, order.int(), weight.columns)
    scales, offsets = weight.scales[:, grouping.sources], weight.offsets
    offsets = None if offsets is None else offsets[:, grouping.sources]
    return QuantizedWeight(bits, grouping.size, len(inputs), codes, scales, offsets, grouping.order, weight.bias)


def _take_blocks(weight: BlockWeight, columns: Tensor) -> BlockWeight:
    """Keeps whole every block that holds one of the columns, and leaves its other columns without an input."""
    size = weight.scale_columns or weight.kind.values
    kept, places = torch.unique(columns // size, return_inverse=True)
    kept_bytes = (kept[:, None] * weight.kind.size(size) + torch.arange(weight.kind.size(size))).flatten()
    blocks = weight.blocks.index_select(1, kept_bytes[kept_bytes < weight.pieces[0].shape[1]])
    scales = weight.scales[:, kept] if weight.scales is not None and weight.scale_columns else weight.scales
    taken = replace(weight, inputs=len(columns), pieces=(blocks,), scales=scales, order=None)
    inputs = torch.arange(len(columns), dtype=torch.int32)
    order = inputs.new_full((taken.columns,), -1).index_copy_(0, places * size + columns % size, inputs)
    return taken if order.equal(inputs) else replace(taken, order=order)


def unpack(words: Tensor, bits: int) -> Tensor:
    """The values packed along the first dimension, as int32. At 3 bits, some straddle two words."""
    starts = torch.arange(len(words) * 32 // bits, dtype=torch.int32) * bits
    rows, shifts = starts // 32, (starts % 32)[:, None]
    values = (words[rows] >> shifts) & ((1 << (32 - shifts).clamp(max=bits)) - 1)
    split = shifts[:, 0] + bits > 32
    values[split] |= (words[rows[split] + 1] << (32 - shifts[split])) & (2**bits - 1)
    return values


def pack(values: Tensor, bits: int) -> Tensor:
    """The inverse of `unpack`."""
    words = values.new_zeros(-(-len(values) * bits // 32), values.shape[1])
    for field in range(32):  # so many values fill `bits` words
        rows, (word, shift) = values[field::32], divmod(field * bits, 32)
        words[word::bits][: len(rows)] |= rows << shift
        if shift + bits > 32:
            words[word + 1 :: bits][: len(rows)] |= rows >> (32 - shift)
    return words


def _codes(words: Tensor, bits: int, new_bits: int, order: Tensor | None, inputs: int) -> Tensor:
    """Those of a `QuantizedWeight`."""
    if new_bits != bits:
        words, bits = pack(unpack(words, bits)[:inputs] + (2 ** (new_bits - 1) - 2 ** (bits - 1)), new_bits), new_bits
    return (words if order is None else _gather(words, bits, order)).T.contiguous().view(torch.uint8)


def _gather(words: Tensor, bits: int, order: Tensor) -> Tensor:
    """Words whose value `c` is the given words' value `order[c]`, or mid-range where that is -1."""
    if bits == 3:
        return pack(unpack(words, 3)[order].where(order[:, None] >= 0, 4), 3)
    per_word = 32 // bits
    gathered = words.new_zeros(len(order) // per_word, words.shape[1])
    for field in range(per_word):
        inputs = order[field::per_word]
        values = words.index_select(0, inputs.clamp(min=0) // per_word)
        values >>= (inputs % per_word * bits)[:, None]
        values &= 2**bits - 1
        values[inputs < 0] = 2 ** (bits - 1)
        values <<= field * bits
        gathered |= values
    return gathered
