"""What the kernels need to know about a GPU, and the form in which they are asked for."""

from typing import NamedTuple

import torch
from torch import Tensor

from fireside.errors import OptionError

LANES = 32
OLDEST_CAPABILITY = 75  # the first that loads matrix operands from shared memory
RTX_SHARED_BYTES = 99 * 1024
ARCHITECTURE_VARIABLE = "FIRESIDE_CUDA_ARCHITECTURE"
# The cards whose code a later one can be made to run: their capability, and their shared memory.
OLDER_ARCHITECTURES = {"sm_75": (75, 64 * 1024), "sm_86": (86, RTX_SHARED_BYTES)}


class Target(NamedTuple):
    capability: int  # 86 for sm_86
    multiprocessors: int
    shared_bytes: int  # the most that one block may have
    through_ptx: bool = False  # the card is a later one, whose driver translates the code

    @property
    def turing(self) -> bool:
        """Whether it is an RTX 20 or GTX 16, which has neither bfloat16 nor asynchronous copies."""
        return self.capability < 80

    @property
    def overlap(self) -> bool:
        """Whether a kernel can start before the one ahead of it has ended."""
        return self.capability >= 90

    @property
    def warpgroups(self) -> bool:
        """Whether it has Hopper's matrix instruction, which later cards do not."""
        return self.capability == 90

    @property
    def data_centre(self) -> bool:
        """Whether it is a card like the A100 and H100, which alone have this much shared memory."""
        return self.shared_bytes > RTX_SHARED_BYTES

    @property
    def architecture(self) -> str:
        return f"{'compute' if self.through_ptx else 'sm'}_{self.capability}{'a' if self.warpgroups else ''}"

    def acting_as(self, architecture: str) -> "Target":
        """The same card running the code of an older one, so that one machine can test and time every path."""
        choices = [name for name, (capability, _) in OLDER_ARCHITECTURES.items() if capability <= self.capability]
        if architecture not in choices:
            raise OptionError(
                f"This GPU cannot run the code of {architecture!r}. "
                f"Unset {ARCHITECTURE_VARIABLE}, or choose from {', '.join(choices)}."
            )
        capability, shared_bytes = OLDER_ARCHITECTURES[architecture]
        return Target(capability, self.multiprocessors, shared_bytes, through_ptx=True)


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
