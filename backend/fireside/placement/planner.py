"""Decides which device takes which layers, and how long the context and the cache are. No torch here."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from fireside.errors import DeviceError, OptionError
from fireside.kernels.paging import PAGE_TOKENS, pages_for
from fireside.options import ModelOptions
from fireside.placement.estimate import DeviceMemory, MemoryEstimate, Sizes
from fireside.placement.plan import Placement, Plan, spell_bytes

USUAL_CONTEXT = 8192  # the most that is taken unasked
SHORTEST_CONTEXT = 256  # worth loading a model for
SHORTEST_GPU_CONTEXT = 2048  # unasked, the context gives way down to this before any layer goes to the CPU

CHUNK = {"cuda": 2048, "cpu": 256}
POOL_CONTEXTS = 16  # more would rarely be in use at once, and the lower tiers keep the rest
POOL_SHARE = {"cuda": 0.8, "cpu": 0.25}  # of the memory that weights and scratch leave

_MOST_PAGES = 2**32

Assignment = list[tuple[DeviceMemory, range]]  # the layers of each device or rank


def make_plan(needs: MemoryEstimate, options: ModelOptions, rooms: Iterable[DeviceMemory]) -> Plan:
    """`rooms` are those of `candidate_devices`. Looking at a GPU takes some of its memory, so they are read lazily."""
    context = wanted_context(needs, options)
    planner, host = _Planner(needs, options, context, []), None
    for room in rooms:
        if planner.rooms and room.kind != planner.rooms[0].kind:
            host = replace(room, free_bytes=room.free_bytes - needs.embedding_bytes)
            break
        planner.rooms.append(room)
        if room.optional and planner.fits(planner.tokens):
            break

    insisted = bool(options.context or options.cache_tokens)
    if host and not planner.fits(planner.tokens if insisted else min(context, SHORTEST_GPU_CONTEXT)):
        planner = replace(planner, rooms=[*planner.rooms, host], longest_on_gpus=planner.longest())
    if planner.fits(planner.tokens):
        return planner.plan()
    lowered = planner.longest() // SHORTEST_CONTEXT * SHORTEST_CONTEXT
    if insisted or not lowered:
        raise planner.refusal()
    note = f"The context is {lowered} tokens, not {context}, because {planner.describe_rooms()}."
    return replace(planner, context=lowered).plan(note)


def wanted_context(needs: MemoryEstimate, options: ModelOptions) -> int:
    trained = needs.config.trained_context
    return options.context or min(trained, options.cache_tokens or trained, USUAL_CONTEXT)


def resize_plan(needs: MemoryEstimate, options: ModelOptions, plan: Plan, rooms: Sequence[DeviceMemory]) -> Plan:
    """For `options.context`, with the layers where they are. Each room counts what its share holds as free."""
    layers = [share.layer_range for share in plan.placements]
    planner = _Planner(needs, options, options.context or plan.context, list(rooms), layers)
    if not planner.fits(planner.tokens):
        raise planner.refusal()
    return planner.plan()


@dataclass(frozen=True)
class _Planner:
    needs: MemoryEstimate
    options: ModelOptions
    context: int
    rooms: list[DeviceMemory]
    settled: list[range] | None = None  # each room's layers, once they are loaded
    longest_on_gpus: int | None = None  # set if the last room is the host, for what the others cannot hold

    def __post_init__(self) -> None:
        if self.tokens < self.context:
            raise OptionError(
                f"A cache of {self.tokens:,} tokens cannot hold a context of {self.context:,}. "
                "Raise --cache-tokens or lower --context."
            )

    @property
    def tokens(self) -> int:
        """That the cache must hold."""
        return self.options.cache_tokens or self.context

    def fits(self, tokens: int) -> bool:
        return bool(self._place(self._sizes(tokens)))

    def longest(self) -> int:
        return PAGE_TOKENS * _most(lambda pages: self.fits(pages * PAGE_TOKENS), pages_for(self.tokens))

    def plan(self, *notes: str) -> Plan:
        sizes = self._sizes(self.tokens)
        # Filled in turn, the first GPU would cap the cache while the last stood half empty.
        even = self.longest_on_gpus is None and len(self.rooms) > 1
        pages = _most(lambda pages: bool(self._place(sizes._replace(pages=pages))), _MOST_PAGES) if even else 0
        assignment = self._place(sizes._replace(pages=max(pages, sizes.pages)))
        if not self.options.cache_tokens:
            generous = min(map(_generous_pages, assignment, self._shares(assignment, sizes._replace(pages=1))))
            sizes = sizes._replace(pages=min(max(generous, sizes.pages), POOL_CONTEXTS * sizes.pages))
        return Plan(
            context=sizes.context,
            prefill_chunk=sizes.chunk,
            cache_tokens=sizes.pages * PAGE_TOKENS,
            cache_bits=sizes.cache_bits,
            placements=tuple(self._shares(assignment, sizes)),
            notes=(*notes, *self._spill_notes(assignment)),
        )

    def refusal(self) -> DeviceError:
        longest, least = self.longest(), min(self.tokens, SHORTEST_CONTEXT)
        if longest < least:
            mend = "load it with --bits 4" if self.needs.can_narrow else "choose a smaller model"
            problem = f"The model needs {self._needed(least)} of memory"
            return DeviceError(f"{problem}, but {self.describe_rooms()}. Close other programs, or {mend}.")
        what, flag = ("cache", "--cache-tokens") if self.options.cache_tokens else ("context", "--context")
        moving = " Loading the model again may fit more." if self.settled and self.rooms[0].kind == "cuda" else ""
        return DeviceError(
            f"A {what} of {self.tokens} tokens needs {self._needed(self.tokens)} with the model, "
            f"but {self.describe_rooms()}. The largest that fits is {flag} {longest}.{moving}"
        )

    def describe_rooms(self) -> str:
        return "there is room for " + " and ".join(
            f"{spell_bytes(room.usable_bytes)} on {room.device}" for room in self.rooms
        )

    def _sizes(self, tokens: int) -> Sizes:
        context = min(tokens, self.context)
        chunk = self.options.prefill_chunk or min(CHUNK[room.kind] for room in self.rooms)
        return Sizes(context, min(chunk, context), pages_for(tokens), self.options.cache_bits)

    def _place(self, sizes: Sizes) -> Assignment:
        """Empty if the model does not fit."""
        layers = self.needs.config.layers
        if self.settled or self.needs.ranks > 1:
            assignment = list(zip(self.rooms, self.settled or [range(layers)] * self.needs.ranks, strict=True))
            return assignment if all(map(_fits, self._shares(assignment, sizes))) else []
        assignment, first = [], 0
        for room in self.rooms:
            if count := self._most_layers(room, first, sizes):
                assignment.append((room, range(first, first + count)))
                first += count
        return assignment if first == layers else []

    def _most_layers(self, room: DeviceMemory, first: int, sizes: Sizes) -> int:
        left = self.needs.config.layers - first
        return _most(lambda count: _fits(self.needs.share(room, range(first, first + count), sizes)), left)

    def _shares(self, assignment: Assignment, sizes: Sizes) -> list[Placement]:
        return [
            self.needs.share(room, layers, sizes, rank=place if self.needs.ranks > 1 else 0)
            for place, (room, layers) in enumerate(assignment)
        ]

    def _needed(self, tokens: int) -> str:
        whole = [(self.rooms[0], range(self.needs.config.layers))] * self.needs.ranks
        return spell_bytes(sum(share.total_bytes for share in self._shares(whole, self._sizes(tokens))))

    def _spill_notes(self, assignment: Assignment) -> list[str]:
        room, layers = assignment[-1]
        if self.longest_on_gpus is None or room.kind != "cpu":
            return []
        flag = "--cache-tokens" if self.options.cache_tokens else "--context"
        mend = f" With {flag} {self.longest_on_gpus}, none would." if self.longest_on_gpus >= SHORTEST_CONTEXT else ""
        return [f"The CPU runs {len(layers)} of the {layers.stop} layers, slowly, because no GPU has room.{mend}"]


def _fits(share: Placement) -> bool:
    return share.total_bytes <= share.usable_bytes


def _generous_pages(place: tuple[DeviceMemory, range], with_one_page: Placement) -> int:
    left = with_one_page.usable_bytes - with_one_page.weight_bytes - with_one_page.scratch_bytes
    return int(left * POOL_SHARE[place[0].kind]) // with_one_page.cache_bytes


def _most(holds: Callable[[int], bool], limit: int) -> int:
    """The largest count from 1 to `limit` that `holds`, which all below it must too, or else 0."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not holds(count))
