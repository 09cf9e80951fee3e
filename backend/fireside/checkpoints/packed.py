"""Quantised matrices in safetensors files: GPTQ, AWQ and compressed-tensors, and telling those from small floats.

Widths and groups are taken from the tensors, and a config only settles what they leave open. So
files with no config, and those that quantise each module differently, need nothing special.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fireside.checkpoints.quantization_config import QuantizationConfig
from fireside.checkpoints.reader import StoredMatrix
from fireside.checkpoints.small_floats import FP8, fp8_matrix, nvfp4_matrix
from fireside.checkpoints.tensors import INTEGERS, TensorFiles
from fireside.kernels.weights import QuantizedWeight
from fireside.quantization.grouping import from_words, pack, plan_groups, unpack

_WORDS = ("I32",)
_AWQ_FIELDS = [0, 4, 1, 5, 2, 6, 3, 7]  # where each of eight neighbouring outputs sits in a word


class PackedMatrices:
    def __init__(self, files: TensorFiles, settings: Mapping[str, Any], notes: list[str]) -> None:
        """`settings` is the quantisation config, which may be empty."""
        self._files, self._notes = files, notes
        self._config = QuantizationConfig(settings, files.names(), files.where)
        self.format = self._config.format

    def find(self, name: str, outputs: int, inputs: int) -> StoredMatrix | None:
        """None where the module was left unquantised."""
        if self._files.dtype(f"{name}.weight") in FP8:
            block = self._config.settings.get("weight_block_size")
            is_stated = isinstance(block, list) and [type(size) for size in block] == [int, int]
            return fp8_matrix(self._files, name, outputs, inputs, block if block and is_stated else (0, 0))
        if self._files.dtype(f"{name}.weight_scale") in FP8:
            return nvfp4_matrix(self._files, name, outputs, inputs)
        if f"{name}.weight_packed" in self._files:
            return self._compressed(name, outputs, inputs)
        if f"{name}.qweight" in self._files:
            return (self._awq if self.format == "awq" else self._gptq)(name, outputs, inputs)
        return None

    def _gptq(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        files = self._files
        if f"{name}.zeros" in files:
            raise self._config.refusal("GPTQ-for-LLaMa's first layout")
        bits = self._width(f"{name}.qweight", 0, inputs, (4, 8, 3, 2))
        groups = self._length(f"{name}.scales", 0)
        files.expect(f"{name}.qweight", (_words(inputs, bits), outputs), _WORDS)
        files.expect(f"{name}.scales", (groups, outputs))
        files.expect(f"{name}.qzeros", (groups, _words(outputs, bits)), _WORDS)

        def read() -> tuple[Tensor, Tensor, Tensor]:
            zeros = self._gptq_zeros(files.read(f"{name}.qzeros"), bits, outputs)
            return files.read(f"{name}.qweight"), files.read(f"{name}.scales"), zeros

        symmetric = self._config.settings.get("sym") is True
        return self._stored(name, read, outputs, bits, self._group_of(f"{name}.g_idx", inputs, groups), symmetric)

    def _gptq_zeros(self, words: Tensor, bits: int, outputs: int) -> Tensor:
        """Version 2 stores the zero points, and version 1 one less."""
        stored, middle = unpack(words.T, bits)[:outputs].T, 2 ** (bits - 1)
        version_2 = self._config.layout == "gptq_v2"
        mislabelled = middle - 1 if version_2 else middle
        if self._config.settings.get("sym", True) and bool((stored == mislabelled).all()):
            label, truth = ("2", "1") if version_2 else ("1", "2")
            self._notes.append(
                f"Read as GPTQ v{truth}, which its zero points show it to be, although labelled v{label}."
            )
            return torch.full_like(stored, middle)
        if version_2:
            return stored
        if bits != 3 and "gptqmodel" in str(self._config.settings.get("meta", "")).lower():
            # This writer subtracts from the whole word, so a zero point of 0 borrows from the next.
            ones = sum(1 << shift for shift in range(0, 32, bits))
            return unpack((words + ones).T, bits)[:outputs].T
        return (stored + 1) & ((1 << bits) - 1)

    def _awq(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        files = self._files
        groups = self._length(f"{name}.scales", 0)
        files.expect(f"{name}.qweight", (inputs, _words(outputs, 4)), _WORDS)
        files.expect(f"{name}.scales", (groups, outputs))
        files.expect(f"{name}.qzeros", (groups, _words(outputs, 4)), _WORDS)
        shifts = 4 * torch.tensor(_AWQ_FIELDS, dtype=torch.int32)

        def values(part: str) -> Tensor:
            return ((files.read(f"{name}.{part}")[..., None] >> shifts) & 15).flatten(1)[:, :outputs]

        def read() -> tuple[Tensor, Tensor, Tensor]:
            return pack(values("qweight"), 4), files.read(f"{name}.scales"), values("qzeros")

        return self._stored(name, read, outputs, 4, self._group_of(f"{name}.g_idx", inputs, groups), False)

    def _compressed(self, name: str, outputs: int, inputs: int) -> StoredMatrix:
        files, zero_point = self._files, f"{name}.weight_zero_point"
        bits = self._width(f"{name}.weight_packed", 1, inputs, (4, 8))
        groups = self._length(f"{name}.weight_scale", 1)
        files.expect(f"{name}.weight_packed", (outputs, _words(inputs, bits)), _WORDS)
        files.expect(f"{name}.weight_scale", (outputs, groups))
        symmetric = zero_point not in files
        plain_zeros = not symmetric and files.shape(zero_point, INTEGERS) == (outputs, groups)
        if not symmetric and not plain_zeros:
            files.expect(zero_point, (_words(outputs, bits), groups), _WORDS)

        def read() -> tuple[Tensor, Tensor, Tensor | None]:
            zeros = None if symmetric else files.read(zero_point)
            if zeros is not None:  # Packed values are stored with the mid-range added, and plain ones signed.
                zeros = (zeros.int() + 2 ** (bits - 1) if plain_zeros else unpack(zeros, bits)[:outputs]).T
            return files.read(f"{name}.weight_packed").T, files.read(f"{name}.weight_scale").T, zeros

        group_of = self._group_of(f"{name}.weight_g_idx", inputs, groups)
        return self._stored(name, read, outputs, bits, group_of, symmetric)

    def _stored(
        self,
        name: str,
        read_parts: Callable[[], tuple[Tensor, Tensor, Tensor | None]],
        outputs: int,
        bits: int,
        group_of: Tensor,
        symmetric: bool,
    ) -> StoredMatrix:
        grouping = plan_groups(group_of)

        def read() -> QuantizedWeight:
            words, scales, zeros = read_parts()
            if not scales.half().isfinite().all():
                raise self._files.fault(f"has scales for {name} that are not finite")
            return from_words(words, bits, scales, zeros, grouping)

        return StoredMatrix(
            name,
            read,
            grouping.nbytes(outputs, bits, symmetric),
            bits,
            group_size=int(group_of.bincount().max()),
            act_order=bool((group_of.diff() < 0).any()),
        )

    def _group_of(self, index_name: str, inputs: int, groups: int) -> Tensor:
        """The group of each input, from the file's own list if it has one that was filled in."""
        if index_name in self._files:
            self._files.expect(index_name, (inputs,), INTEGERS)
            listed = self._files.read(index_name).long()
            if listed.any() and not (listed == -1).any():
                if listed.min() < 0 or listed.max() >= groups:
                    raise self._files.fault(f"has {index_name} pointing outside its {groups} groups")
                return listed
        # With a short last group, several sizes give this many groups. Writers use powers of two.
        least = math.ceil(inputs / groups)
        stated = self._config.get("group_size", "q_group_size")
        likely = (stated, least if inputs % groups == 0 and least % 16 == 0 else None, 1 << (least - 1).bit_length())
        for size in (*likely, least):
            if isinstance(size, int) and 0 < size <= 2**24 and math.ceil(inputs / size) == groups:
                return torch.arange(inputs) // size
        raise self._files.fault(f"has {groups} groups for the {inputs} inputs of {index_name.rpartition('.')[0]}")

    def _width(self, name: str, dimension: int, inputs: int, widths: tuple[int, ...]) -> int:
        words = self._length(name, dimension, _WORDS)
        for bits in widths:
            if _words(inputs, bits) == words:
                return bits
        raise self._files.fault(f"has {name} of a shape that fits none of the widths {sorted(widths)}")

    def _length(self, name: str, dimension: int, *dtypes: tuple[str, ...]) -> int:
        shape = self._files.shape(name, *dtypes)
        if len(shape) != 2 or 0 in shape:
            raise self._files.fault(f"has {name} of shape {list(shape)} where a matrix is expected")
        return shape[dimension]


def _words(values: int, bits: int) -> int:
    return math.ceil(values * bits / 32)
