"""The native twin of the rounding in `fireside.quantization.rtn`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fireside.kernels.cpu import operations as native
from fireside.kernels.cpu.checks import checked, require
from fireside.kernels.cpu.layouts import FORMATS
from fireside.kernels.cpu.library import Library, Program


def round_groups(
    library: Library, values: Tensor, bits: int, emphasis: Sequence[Tensor], reaches: Sequence[float]
) -> tuple[Tensor, Tensor]:
    """Codes and scales for groups of 32. `emphasis` is nothing, or the importance and the columns' and rows' scales."""
    outputs, columns = values.shape
    require(columns % 32 == 0 and bits in (4, 8), "the groups are not whole, or the width has no kernel")
    sizes = {"importance": columns, "column_scales": columns, "row_scales": outputs}
    codes, scales = torch.empty(outputs, columns * bits // 8, dtype=torch.uint8), torch.empty(outputs, columns // 32)
    operation = native.Quantize(
        format=FORMATS[str(values.dtype).removeprefix("torch.")],
        values=values.contiguous(),
        reaches=torch.tensor(reaches),
        reach_count=len(reaches),
        codes=codes,
        scales=scales,
        outputs=outputs,
        columns=columns,
        bits=bits,
        **{name: checked(part.contiguous(), sizes[name]) for name, part in zip(sizes, emphasis, strict=False)},
    )
    library.run(Program([operation]))
    return codes, scales.half()
