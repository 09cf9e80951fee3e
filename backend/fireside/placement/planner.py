"""Decides which device takes which tensors, and how long the context and the KV cache are."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from fireside.errors import DeviceError, OptionError
from fireside.kernels.paging import PAGE_TOKENS, Sizes, pages_for
from fireside.options import ModelOptions
from fireside.placement.estimate import Assignment, DeviceMemory, MemoryEstimate
from fireside.placement.plan import Placement, Plan, spell_bytes

BASE_CONTEXT = 8192  # unasked, tensors are placed for this much, and the context then grows into spare memory
SHORTEST_CONTEXT = 256  # worth loading a model for
SHORTEST_GPU_CONTEXT = 2048  # unasked, the context gives way down to this before any tensor goes to the CPU

CHUNK = {"cuda": 2048, "cpu": 256}
POOL_CONTEXTS = 16  # more would rarely be in use at once, and the lower tiers keep the rest
POOL_SHARE = {"cuda": 0.8, "cpu": 0.25}  # of the memory that weights and scratch leave

OFFLOADED_CACHE_SHARE = 1 / 8  # of GPUs that are too small, for a context beyond the base one

_MOST_PAGES = 2**32


def make_plan(estimate: MemoryEstimate, options: ModelOptions, devices: Iterable[DeviceMemory]) -> Plan:
    """`devices` are those of `candidate_devices`. Looking at a GPU takes memory, so they are read lazily."""
    context = wanted_context(estimate, options)
    planner, host = _Planner(estimate, options, context, []), None
    for memory in devices:
        if planner.devices and memory.kind != planner.devices[0].kind:
            host = replace(memory, free_bytes=memory.free_bytes - estimate.table_bytes)
            break
        planner.devices.append(memory)
        if memory.optional and planner.fits(planner.tokens):
            break

    insisted = bool(options.context or options.cache_tokens)
    if host and not planner.fits(planner.tokens if insisted else min(context, SHORTEST_GPU_CONTEXT)):
        planner = replace(planner, devices=[*planner.devices, host], longest_on_gpus=planner.longest())
    if planner.fits(planner.tokens):
        return (planner if insisted else planner.lengthened()).plan()
    lowered = planner.longest() // SHORTEST_CONTEXT * SHORTEST_CONTEXT
    if insisted or not lowered:
        raise planner.refusal()
    note = f"The context is {lowered} tokens, not {context}, because {planner.describe_devices()}."
    return replace(planner, context=lowered).plan(note)


def wanted_context(estimate: MemoryEstimate, options: ModelOptions) -> int:
    trained = estimate.config.trained_context
    return options.context or min(trained, options.cache_tokens or trained, BASE_CONTEXT)


def resize_plan(estimate: MemoryEstimate, options: ModelOptions, plan: Plan, devices: Sequence[DeviceMemory]) -> Plan:
    """For `options.context`, with the tensors where they are. Each device counts what it holds of them as free."""
    planner = _Planner(estimate, options, options.context or plan.context, list(devices), plan)
    if not planner.fits(planner.tokens):
        raise planner.refusal()
    return planner.plan()


@dataclass(frozen=True)
class _Planner:
    estimate: MemoryEstimate
    options: ModelOptions
    context: int
    devices: list[DeviceMemory]
    loaded: Plan | None = None
    longest_on_gpus: int | None = None  # set if the last device is the host, for what the others cannot hold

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

    @property
    def layers(self) -> int:
        return len(self.estimate.config.layers)

    def fits(self, tokens: int) -> bool:
        return bool(self._assign(self._sizes(tokens)))

    def longest(self) -> int:
        return PAGE_TOKENS * _most(lambda pages: self.fits(pages * PAGE_TOKENS), pages_for(self.tokens))

    def lengthened(self) -> "_Planner":
        """With as much more of the model's own context as the devices can spare."""
        base, trained = self._sizes(self.tokens), self.estimate.config.trained_context
        assignments, gpus = self._balanced(base), [memory for memory in self.devices if memory.kind != "cpu"]

        def with_steps(steps: int) -> "_Planner":
            return replace(self, context=min(self.context + steps * SHORTEST_CONTEXT, trained))

        def is_spare(steps: int) -> bool:
            longer = with_steps(steps)
            sizes = longer._sizes(longer.tokens)
            if self.longest_on_gpus is None:
                return self._is_modest(assignments, sizes)
            before, after = (self.estimate.placement(self.estimate.whole(gpus[0]), each) for each in (base, sizes))
            allowed = OFFLOADED_CACHE_SHARE * sum(memory.usable_bytes for memory in gpus)
            return after.total_bytes - before.total_bytes <= allowed and longer.fits(longer.tokens)

        return with_steps(_most(is_spare, -(-(trained - self.context) // SHORTEST_CONTEXT)))

    def plan(self, *notes: str) -> Plan:
        sizes = self._sizes(self.tokens)
        assignments = self._balanced(sizes)
        if not self.options.cache_tokens:
            most = POOL_CONTEXTS * sizes.pages
            pages = _most(lambda pages: self._is_modest(assignments, sizes._replace(pages=pages)), most)
            sizes = sizes._replace(pages=max(pages, sizes.pages))
        last = assignments[-1]
        offloaded = range(last.experts.start, last.layers.start)
        return Plan(
            context=sizes.context,
            prefill_chunk=sizes.chunk,
            cache_tokens=sizes.pages * PAGE_TOKENS,
            cache_bits=sizes.cache_bits,
            placements=tuple(self._placements(assignments, sizes)),
            cpu_experts_from=offloaded.start if offloaded else None,
            notes=(*notes, *self._offload_notes(last, offloaded)),
        )

    def refusal(self) -> DeviceError:
        longest, least = self.longest(), min(self.tokens, SHORTEST_CONTEXT)
        if longest < least:
            mend = "load it with --bits 4" if self.estimate.can_quantize else "choose a smaller model"
            problem = f"The model needs {self._needed(least)} of memory"
            return DeviceError(f"{problem}, but {self.describe_devices()}. Close other programs, or {mend}.")
        what, flag = ("cache", "--cache-tokens") if self.options.cache_tokens else ("context", "--context")
        moving = " Loading the model again may fit more." if self.loaded and self.devices[0].kind == "cuda" else ""
        return DeviceError(
            f"A {what} of {self.tokens} tokens needs {self._needed(self.tokens)} with the model, "
            f"but {self.describe_devices()}. The largest that fits is {flag} {longest}.{moving}"
        )

    def describe_devices(self) -> str:
        return "there is room for " + " and ".join(
            f"{spell_bytes(memory.usable_bytes)} on {memory.device}" for memory in self.devices
        )

    def _sizes(self, tokens: int) -> Sizes:
        context = min(tokens, self.context)
        chunk = self.options.prefill_chunk or min(CHUNK[memory.kind] for memory in self.devices)
        if (vision := self.estimate.vision) and vision.bidirectional:
            chunk = max(chunk, vision.longest_run)
        return Sizes(context, min(chunk, context), pages_for(tokens), self.options.cache_bits)

    def _balanced(self, sizes: Sizes) -> list[Assignment]:
        """For the largest cache. Filled in turn, the first GPU would cap it while the last stood half empty."""
        even = self.longest_on_gpus is None and len(self.devices) > 1
        pages = _most(lambda pages: bool(self._assign(sizes._replace(pages=pages))), _MOST_PAGES) if even else 0
        return self._assign(sizes._replace(pages=max(pages, sizes.pages)))

    def _assign(self, sizes: Sizes) -> list[Assignment]:
        """Empty if the model does not fit."""
        if self.estimate.ranks > 1:
            assignments = [self.estimate.whole(memory, rank) for rank, memory in enumerate(self.devices)]
        elif self.loaded:
            offload_from = self.layers if self.loaded.cpu_experts_from is None else self.loaded.cpu_experts_from
            pairs = zip(self.devices, self.loaded.placements, strict=True)
            assignments = [_assignment(memory, own.layer_range, offload_from) for memory, own in pairs]
        elif self.longest_on_gpus is None:
            assignments = self._fill(self.devices, sizes, self.layers)
        else:
            assignments = self._fill_with_host(sizes)
        is_whole = assignments and assignments[-1].layers.stop == self.layers
        return assignments if is_whole and all(map(_fits, self._placements(assignments, sizes))) else []

    def _fill_with_host(self, sizes: Sizes) -> list[Assignment]:
        """A token reads few of the experts, so they leave the GPUs first, and whole layers only after all of those."""
        *gpus, host = self.devices

        def on_gpus(offload_from: int) -> int:
            return sum(len(each.layers) for each in self._fill(gpus, sizes, offload_from))

        offload_from = self.layers
        if any(linear.experts for linear in self.estimate.config.layers[-1].linears()):
            offload_from = _most(lambda first: on_gpus(first) == self.layers, self.layers)
        rest = _assignment(host, range(on_gpus(offload_from), self.layers), offload_from)
        return [*self._fill(gpus, sizes, offload_from), *([rest] if rest.experts else [])]

    def _fill(self, devices: Sequence[DeviceMemory], sizes: Sizes, offload_from: int) -> list[Assignment]:
        """Each device in turn takes as many layers as it can."""
        assignments, first = [], 0
        for memory in devices:
            if count := self._most_layers(memory, first, sizes, offload_from):
                assignments.append(_assignment(memory, range(first, first + count), offload_from))
                first += count
        return assignments

    def _most_layers(self, memory: DeviceMemory, first: int, sizes: Sizes, offload_from: int) -> int:
        def fits(count: int) -> bool:
            return _fits(self.estimate.placement(_assignment(memory, range(first, first + count), offload_from), sizes))

        counts = range(_most(fits, self.layers - first), 0, -1)
        return next((count for count in counts if self.estimate.config.can_split_before(first + count)), 0)

    def _placements(self, assignments: Iterable[Assignment], sizes: Sizes) -> list[Placement]:
        return [self.estimate.placement(assignment, sizes) for assignment in assignments]

    def _is_modest(self, assignments: list[Assignment], sizes: Sizes) -> bool:
        """Whether the cache leaves each device some memory for other programs."""
        return all(
            own.cache_bytes <= POOL_SHARE[each.memory.kind] * (own.usable_bytes - own.weight_bytes - own.scratch_bytes)
            for each, own in zip(assignments, self._placements(assignments, sizes), strict=True)
        )

    def _needed(self, tokens: int) -> str:
        whole = [self.estimate.whole(self.devices[0], rank) for rank in range(self.estimate.ranks)]
        return spell_bytes(sum(own.total_bytes for own in self._placements(whole, self._sizes(tokens))))

    def _offload_notes(self, last: Assignment, offloaded: range) -> list[str]:
        if self.longest_on_gpus is None or last.memory.kind != "cpu":
            return []
        flag = "--cache-tokens" if self.options.cache_tokens else "--context"
        mend = f" With {flag} {self.longest_on_gpus}, none would." if self.longest_on_gpus >= SHORTEST_CONTEXT else ""
        if not last.layers:
            return [
                f"The CPU runs the experts of {len(offloaded)} of the {self.layers} layers, as no GPU has room.{mend}"
            ]
        return [f"The CPU runs {len(last.layers)} of the {self.layers} layers, slowly, because no GPU has room.{mend}"]


def _assignment(memory: DeviceMemory, layers: range, offload_from: int) -> Assignment:
    """The experts of the layers from `offload_from` on are the CPU's."""
    if memory.kind == "cpu":
        return Assignment(memory, layers, range(min(layers.start, offload_from), layers.stop))
    return Assignment(memory, layers, range(layers.start, min(layers.stop, offload_from)))


def _fits(placement: Placement) -> bool:
    return placement.total_bytes <= placement.usable_bytes


def _most(holds: Callable[[int], bool], limit: int) -> int:
    """The largest count from 1 to `limit` that `holds`, which all below it must too, or else 0."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not holds(count))
