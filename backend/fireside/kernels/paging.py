"""The units that the scheduler and the kernels share. No torch here, so that decisions test quickly."""

from typing import NamedTuple

PAGE_TOKENS = 32
SLOTS = 64  # sequences that run at once, and also the most rows in a decode step
STAGING_BYTES = 2**24  # of weights that are sent to a GPU at once, in each of two streams


class Span(NamedTuple):
    """Consecutive rows of a batch that hold consecutive positions of one sequence."""

    slot: int
    start: int  # the first position
    length: int


class Sizes(NamedTuple):
    """What a model's cache and buffers are allocated for."""

    context: int
    chunk: int
    pages: int
    cache_bits: int


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)
