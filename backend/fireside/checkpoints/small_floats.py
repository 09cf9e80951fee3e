"""FP8 and NVFP4 matrices in safetensors files, as transformers, compressed-tensors and ModelOpt write them.

Only the weights are narrow here. The scales that these files give for inputs are not needed, since inputs stay wider.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fireside.checkpoints.reader import StoredMatrix
from fireside.checkpoints.tensors import TensorFiles
from fireside.kernels.weights import MOST_SCALE_COLUMNS, BlockWeight
from fireside.quantization.blocks import from_fp8, from_nvfp4

FP8 = ("F8_E4M3",)


def fp8_matrix(files: TensorFiles, name: str, outputs: int, inputs: int, stated_block: Sequence[int]) -> StoredMatrix:
    """With a scale for the tensor, for each row, or for each block of rows and columns."""
    files.expect(f"{name}.weight", (outputs, inputs), FP8)
    # Despite its name, the inverse is multiplied by too.
    scale = f"{name}.weight_scale_inv" if f"{name}.weight_scale_inv" in files else f"{name}.weight_scale"
    shape = files.shape(scale)
    down, across = (*shape, 1, 1)[:2]
    rows, columns = _block_size(outputs, down, stated_block[0]), _block_size(inputs, across, stated_block[1])
    if len(shape) > 2 or not rows or not columns or (across > 1 and (columns % 16 or columns > MOST_SCALE_COLUMNS)):
        raise files.fault(f"has {scale} of shape {list(shape)}, which is no known way to scale {outputs} by {inputs}")

    def read() -> BlockWeight:
        scales = _finite(files, scale, files.read(scale).float()).view(down, across).repeat_interleave(rows, dim=0)
        return from_fp8(files.read(f"{name}.weight"), scales[:outputs], columns if across > 1 else None)

    return StoredMatrix(name, read, outputs * (inputs + 4 * across), 8, columns if across > 1 else None)


def nvfp4_matrix(files: TensorFiles, name: str, outputs: int, inputs: int) -> StoredMatrix:
    divides = f"{name}.weight_packed" in files  # compressed-tensors keeps the inverse of ModelOpt's scale
    parts = ("weight_packed", "weight_global_scale") if divides else ("weight", "weight_scale_2")
    codes, whole, groups = (f"{name}.{part}" for part in (*parts, "weight_scale"))
    if inputs % 64:
        raise files.fault(f"has {codes} for rows of {inputs}, which are not whole blocks of 64")
    files.expect(codes, (outputs, inputs // 2), ("U8",))
    files.expect(groups, (outputs, inputs // 16), FP8)
    if files.shape(whole):
        files.expect(whole, (1,))

    def read() -> BlockWeight:
        scale = files.read(whole).to(torch.float32)
        return from_nvfp4(files.read(codes), files.read(groups), _finite(files, whole, 1 / scale if divides else scale))

    return StoredMatrix(name, read, outputs * (inputs * 9 // 16 + 4), 4, 16)


def _block_size(size: int, blocks: int, stated: int) -> int | None:
    """The last block may be short, so several sizes may fit. Writers use powers of two."""
    least = -(-size // max(blocks, 1))
    return next((each for each in (stated, 1 << (least - 1).bit_length()) if each and -(-size // each) == blocks), None)


def _finite(files: TensorFiles, name: str, scales: Tensor) -> Tensor:
    if not scales.isfinite().all():
        raise files.fault(f"has values in {name} that are not finite")
    return scales
