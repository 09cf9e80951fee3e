"""The C++ library trusts the shapes that it is given, so every tensor is checked on its way into an operation."""

import torch
from torch import Tensor

from fireside.kernels.interface import Batch, Norm


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(f"The CPU kernels cannot run this: {otherwise}.")


def checked(tensor: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    if (
        tensor.shape != shape
        or tensor.dtype != dtype
        or not tensor.is_cpu
        or (shape[-1] > 1 and tensor.stride(-1) != 1)
    ):
        found = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.stride())} on {tensor.device}"
        require(False, f"expected {dtype} {list(shape)} with a unit last stride, but got {found}")
    return tensor


def strided(name: str, tensor: Tensor, rows: int, width: int) -> dict[str, object]:
    return {name: checked(tensor, rows, width), f"{name}_stride": tensor.stride(0)}


def norm_fields(prefix: str, norm: Norm | None, width: int) -> dict[str, object]:
    return {f"{prefix}norm": checked(norm.weight, width), f"{prefix}epsilon": norm.epsilon} if norm else {}


def batch_rows(batch: Batch, rows: int) -> dict[str, object]:
    slots, positions = (checked(part, rows, dtype=torch.int32) for part in (batch.slots, batch.positions))
    return {"rows": rows, "slots": slots, "positions": positions}
