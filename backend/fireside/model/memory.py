"""Whether a model fits, at what width and with how long a context, before any weight is read. No torch here."""

import contextlib
import ctypes
from dataclasses import dataclass

from fireside.errors import DeviceError
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.model.config import ModelConfig
from fireside.model.options import ModelOptions

USUAL_CONTEXT = 8192  # the most that is taken unasked
SHORTEST_CONTEXT = 256  # worth loading a model for
# For scratch, logits and the copies made while loading, and on a GPU for compiled kernels and graphs.
HOST_WORKING_BYTES = 256 * 2**20
GPU_WORKING_BYTES = 2**30

_FOUR_BIT_PARAMETERS = 10**9  # smaller models lose too much at 4 bits


@dataclass(frozen=True)
class Budget:
    device: str
    free_bytes: int
    weight_bytes: int
    page_bytes: int  # in all layers

    @property
    def fixed_bytes(self) -> int:
        return self.weight_bytes + (HOST_WORKING_BYTES if self.device == "cpu" else GPU_WORKING_BYTES)

    @property
    def longest_context(self) -> int:
        return max(0, self.free_bytes - self.fixed_bytes) // self.page_bytes * PAGE_TOKENS

    def needed_bytes(self, context: int) -> int:
        return self.fixed_bytes + pages_for(context) * self.page_bytes


def narrowed_bits(options: ModelOptions, config: ModelConfig) -> int:
    """The width at which an unquantised checkpoint runs."""
    if options.bits == "auto":
        return 8 if config.parameters < _FOUR_BIT_PARAMETERS else 4
    return options.bits


def choose_context(budget: Budget, asked: int | None, own: int, can_narrow: bool) -> tuple[int, list[str]]:
    """The context, and a note if it is less than usual. `can_narrow` says that fewer bits would help."""
    wanted, longest = asked or min(own, USUAL_CONTEXT), budget.longest_context
    if wanted <= longest:
        return wanted, []
    free = f"{budget.device} has {_size(budget.free_bytes)} free"
    least = min(wanted, SHORTEST_CONTEXT)
    if longest < least:
        mend = "load it with --bits 4" if can_narrow else "choose a smaller model"
        raise DeviceError(
            f"The model needs {_size(budget.needed_bytes(least))} of memory, but {free}. "
            f"Close other programs, or {mend}."
        )
    if asked:
        raise DeviceError(
            f"A context of {asked} tokens needs {_size(budget.needed_bytes(asked))} with the model, but {free}. "
            f"The largest that fits is --context {longest}."
        )
    lowered = longest // SHORTEST_CONTEXT * SHORTEST_CONTEXT
    return lowered, [f"The context is {lowered} tokens, not {wanted}, because {free}."]


def return_freed_memory() -> None:
    """glibc keeps what loading has freed, which can come to a gigabyte, until it is told to let go."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # other C libraries
        ctypes.CDLL(None).malloc_trim(0)


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.0f} MB"
