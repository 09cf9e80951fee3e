"""Where along a prompt its recurrent state and sliding windows are kept, so that a later prompt can resume there."""

from collections.abc import Sequence

from fireside.engine.kv_cache.block_table import CachedSequence
from fireside.kernels.paging import PAGE_TOKENS

RECENT = 6  # the last few are all kept
SPARSENESS = 3  # before those, an edit prefills again at most this many times the tokens that follow it
UNMARKED_SPACING = 512  # of the candidates in a prompt that names no restore points


def latest_restorable(restorable: Sequence[range], limit: int) -> int:
    return max((min(lengths[-1], limit) for lengths in restorable if lengths.start <= limit), default=0)


def choose_restore_points(sequence: CachedSequence, restorable: Sequence[range], fork: int) -> set[int]:
    """`fork` is where the sequence parts from all that is cached, as another may well do again.

    Their number grows with the logarithm of the prompt's length.
    """
    end, cached = sequence.prompt_tokens, latest_restorable(restorable, fork)
    wanted = sequence.restore_points or [*range(0, end, UNMARKED_SPACING), *(lengths[-1] for lengths in restorable)]
    points: list[int] = []
    for point in sorted({*wanted, cached, fork}):
        # One that the prefill will not pass is served by what is left of earlier requests, or not at all.
        served = point if point > cached else latest_restorable(restorable, point)
        if point < end and point - served < PAGE_TOKENS <= served - (points[-1] if points else 0):
            points.append(served)

    kept = points[-RECENT:]
    for index in reversed(range(len(points) - RECENT)):
        is_pinned = index == 0 or points[index] <= fork < points[index + 1]  # the first ends the system prompt
        if is_pinned or kept[0] - points[index - 1] > SPARSENESS * (end - kept[0]):
            kept.insert(0, points[index])
    return {*kept, end - 1} - {0}  # the same prompt may come again, for another reply
