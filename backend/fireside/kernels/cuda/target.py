"""What the kernels need to know about a GPU, and the form in which they are asked for."""

from typing import NamedTuple

import torch
from torch import Tensor

LANES = 32
OLDEST_CAPABILITY = 80  # the first with bfloat16 tensor cores and asynchronous copies
RTX_SHARED_BYTES = 99 * 1024


class Target(NamedTuple):
    capability: int  # 86 for sm_86
    multiprocessors: int
    shared_bytes: int  # the most that one block may have
    portable: bool = False  # use only what the oldest cards have

    @property
    def overlap(self) -> bool:
        """Whether a kernel can start before the one ahead of it has ended."""
        return self.capability >= 90 and not self.portable

    @property
    def warpgroups(self) -> bool:
        """Whether it has Hopper's matrix instruction, which later cards do not."""
        return self.capability == 90 and not self.portable

    @property
    def data_centre(self) -> bool:
        """Whether it is a card like the A100 and H100, which alone have this much shared memory."""
        return self.shared_bytes > RTX_SHARED_BYTES

    @property
    def architecture(self) -> str:
        return f"sm_{self.capability}{'a' if self.warpgroups else ''}"

    def as_portable(self) -> "Target":
        """The same card running the code of an RTX 30, so that one machine can test both paths."""
        return self._replace(portable=True, shared_bytes=min(self.shared_bytes, RTX_SHARED_BYTES))


class Kernel(NamedTuple):
    """The function `name` of csrc/cuda/`name`.cu, specialised by macros."""

    name: str
    warps: int
    shared_bytes: int  # the source checks this against its own layout
    macros: tuple[tuple[str, int | str], ...]


def kernel(name: str, warps: int, shared_bytes: int = 0, **macros: int | str) -> Kernel:
    return Kernel(name, warps, shared_bytes, tuple(macros.items()))


def template(name: str, *arguments: int | str) -> str:
    """A C++ type, for a macro."""
    return f"{name}<{','.join(each if isinstance(each, str) else str(int(each)) for each in arguments)}>"


TYPE_NAMES = {torch.float32: "float", torch.bfloat16: "bf16", torch.float16: "fp16"}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def vector_width(rows: Tensor, wanted: int) -> int:
    """`wanted` if every row is made of aligned vectors of that many numbers, or else 1."""
    start = rows.data_ptr() // rows.element_size()
    return 1 if start % wanted or rows.stride(0) % wanted or rows.shape[1] % wanted else wanted
