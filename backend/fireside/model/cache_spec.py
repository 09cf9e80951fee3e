"""What each layer keeps of the tokens that it has seen, and how much room that gets. No torch here."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import count

from fireside.kernels.paging import PAGE_TOKENS, SLOTS, pages_for

ROLLBACK_TOKENS = PAGE_TOKENS  # how far back a sequence can go cheaply, as for a stop string or a banned phrase
WINDOW_CHUNK = 512  # the prefill chunk that the smallest pool of a sliding window has room for

_STATES_PER_SEQUENCE = 4  # beside those of draft tokens: its own, two to roll back to, and one for a newcomer
_MOST_STATES = 4 * SLOTS
_RESTORE_SHARE = 0.25  # windows and states may each grow to this share of the bytes of full attention


@dataclass(frozen=True)
class AttentionSpec:
    """Keys and values of every token, or only of the last `window`."""

    kv_heads: int
    head_size: int
    window: int | None = None


@dataclass(frozen=True)
class RecurrentSpec:
    """A float32 state for each sequence, which every token overwrites."""

    floats: int
    draft_tokens: int = 1  # each needs a state of its own


@dataclass(frozen=True)
class SharedSpec:
    """Reads the KV cache of an earlier layer on the same device."""

    layer: int


CacheSpec = AttentionSpec | RecurrentSpec | SharedSpec
PageBytes = Callable[[int, int, int], int]  # as `Kernels.page_bytes`


@dataclass(frozen=True)
class CacheGroup:
    """Layers that keep the same tokens, and so share a pool of blocks and a block table.

    A block holds a page of keys and values in each of them, or one sequence's recurrent state.
    """

    layers: list[int]  # without those that read another's cache
    blocks: int
    blocks_per_sequence: int
    window: int | None = None
    recurrent: bool = False


def plan_groups(specs: Sequence[CacheSpec], context: int, chunk: int, pages: int) -> list[CacheGroup]:
    """Full attention first, with `pages` blocks, and recurrent state last.

    `specs` are the whole model's, so that a block has the same number on every device and rank.
    """
    by_window = defaultdict[int, list[int]](list)
    for layer, spec in enumerate(specs):
        if isinstance(spec, AttentionSpec):
            by_window[spec.window or 0].append(layer)
    full, context_pages = by_window.pop(0, []), pages_for(context)
    spare_bytes = _RESTORE_SHARE * pages * _block_bytes(specs, full, plain_page_bytes, 16)

    def pool(layers: list[int], per_sequence: int, most: int) -> tuple[list[int], int, int]:
        spare = int(spare_bytes / _block_bytes(specs, layers, plain_page_bytes, 16))
        return layers, min(max(per_sequence, per_sequence * (pages // context_pages), spare), most), per_sequence

    groups = [CacheGroup(full, pages, context_pages)] if full else []
    for window, layers in by_window.items():
        span = pages_for(window + ROLLBACK_TOKENS + min(chunk, WINDOW_CHUNK)) + 1  # it may start mid-page
        groups.append(CacheGroup(*pool(layers, min(span, context_pages), pages), window=window))
    if layers := [layer for layer, spec in enumerate(specs) if isinstance(spec, RecurrentSpec)]:
        drafts = max(spec.draft_tokens for spec in specs if isinstance(spec, RecurrentSpec))
        groups.append(CacheGroup(*pool(layers, _STATES_PER_SEQUENCE + drafts, _MOST_STATES), recurrent=True))
    return groups


def pages_to_run(specs: Sequence[CacheSpec], context: int, sequences: int, tokens: int) -> int:
    """Enough pages for every pool to run so many sequences of that length at once, and to keep their prompts."""

    def has_room(group: CacheGroup) -> bool:
        each = 2 if group.recurrent else min(pages_for(tokens) + 1, group.blocks_per_sequence)
        return group.blocks >= min(sequences, SLOTS) * each

    least = max(pages_for(context), sequences * (pages_for(tokens) + 1))
    sizes = count(least, pages_for(context))
    return next(pages for pages in sizes if all(map(has_room, plan_groups(specs, context, 1, pages))))


def cache_bytes(
    groups: list[CacheGroup], specs: Sequence[CacheSpec], layers: Container[int], page_bytes: PageBytes, bits: int
) -> int:
    """What `layers` take on a device. `specs` are those of its rank."""
    return sum(
        group.blocks * _block_bytes(specs, [layer for layer in group.layers if layer in layers], page_bytes, bits)
        for group in groups
    )


def plain_page_bytes(kv_heads: int, head_size: int, bits: int) -> int:
    return PAGE_TOKENS * 2 * kv_heads * head_size * bits // 8


def _block_bytes(specs: Sequence[CacheSpec], layers: list[int], page_bytes: PageBytes, bits: int) -> int:
    total = 0
    for layer in layers:
        match specs[layer]:
            case AttentionSpec(kv_heads, head_size):
                total += page_bytes(kv_heads, head_size, bits)
            case RecurrentSpec(floats):
                total += 4 * floats
    return total
