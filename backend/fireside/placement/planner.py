"""Decides which device takes which tensors, and how long the context and the KV cache are."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from fireside.errors import DeviceError, OptionError
from fireside.kernels.paging import PAGE_TOKENS, Sizes, pages_for
from fireside.options import ModelOptions
from fireside.placement.estimate import Assignment, DeviceMemory, MemoryEstimate, Offload
from fireside.placement.plan import Placement, Plan, spell_bytes

BASE_CONTEXT = 8192  # unasked, tensors are placed for this much, and the context then grows into spare memory
SHORTEST_CONTEXT = 256  # worth loading a model for
SHORTEST_GPU_CONTEXT = 2048  # unasked, the context gives way down to this before any tensor goes to the CPU

CHUNK = {"cuda": 2048, "cpu": 256}
STREAMED_DENSE_CHUNK = 1024  # takes about as long as sending the matrices, and leaves more of them on the GPU
POOL_CONTEXTS = 16  # more would rarely be in use at once, and the lower tiers keep the rest
POOL_SHARE = {"cuda": 0.8, "cpu": 0.25}  # of the memory that weights and scratch leave

# For a context beyond the base one: of GPUs that are too small or, if that is less, of the weights that they leave out.
OFFLOADED_CACHE_SHARE = 1 / 8
PINNED_SHARE = 0.8  # of the host's room. Beyond it, the first layers' experts are kept on the GPU alone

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
        if planner.can_offload and (streaming := replace(planner, streams=True)).fits(planner.tokens):
            planner = streaming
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
    planner = replace(planner, streams=plan.offloaded_from is not None and plan.prefill_chunk > CHUNK["cpu"])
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
    streams: bool = False  # the host has no layer, so prompts are read on the GPUs alone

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

    @property
    def experts(self) -> int:
        return self.estimate.experts

    @property
    def can_offload(self) -> bool:
        return self.estimate.can_offload and not any(memory.reference for memory in self.devices)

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
            left_out = self.estimate.placement(assignments[-1], base).weight_bytes
            allowed = OFFLOADED_CACHE_SHARE * min(sum(memory.usable_bytes for memory in gpus), left_out)
            return after.total_bytes - before.total_bytes <= allowed and longer.fits(longer.tokens)

        return with_steps(_most(is_spare, -(-(trained - self.context) // SHORTEST_CONTEXT)))

    def plan(self, *notes: str) -> Plan:
        sizes = self._sizes(self.tokens)
        assignments = self._balanced(sizes)
        if not self.options.cache_tokens:
            most = POOL_CONTEXTS * sizes.pages
            pages = _most(lambda pages: self._is_modest(assignments, sizes._replace(pages=pages)), most)
            sizes = sizes._replace(pages=max(pages, sizes.pages))
        last, offload = assignments[-1], assignments[0].offload
        return Plan(
            context=sizes.context,
            prefill_chunk=sizes.chunk,
            cache_tokens=sizes.pages * PAGE_TOKENS,
            cache_bits=sizes.cache_bits,
            placements=tuple(self._placements(assignments, sizes)),
            offloaded_from=offload.first_layer if offload else None,
            hot_experts=offload.hot_experts if offload else 0,
            notes=(*notes, *self._host_notes(last)),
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
        chunk = min(CHUNK[memory.kind] for memory in self.devices)
        if self.streams:
            chunk = CHUNK["cuda"] if self.experts else STREAMED_DENSE_CHUNK
        chunk = self.options.prefill_chunk or chunk
        if (vision := self.estimate.vision) and vision.bidirectional:
            chunk = max(chunk, vision.longest_run)
        return Sizes(context, min(chunk, context), pages_for(tokens), self.options.cache_bits)

    def _balanced(self, sizes: Sizes) -> list[Assignment]:
        """For the largest cache. Filled in turn, the first GPU would cap it while the last stood half empty."""
        if self.streams and self.experts and not self.loaded:
            return self._with_hot_experts(sizes)
        even = self.longest_on_gpus is None and len(self.devices) > 1
        pages = _most(lambda pages: bool(self._assign(sizes._replace(pages=pages))), _MOST_PAGES) if even else 0
        return self._assign(sizes._replace(pages=max(pages, sizes.pages)))

    def _assign(self, sizes: Sizes) -> list[Assignment]:
        """Empty if the model does not fit."""
        if self.estimate.ranks > 1:
            assignments = [self.estimate.whole(memory, rank) for rank, memory in enumerate(self.devices)]
        elif self.loaded:
            first = self.loaded.offloaded_from
            offload = None if first is None else Offload(first, self.loaded.hot_experts)
            pairs = zip(self.devices, self.loaded.placements, strict=True)
            assignments = [Assignment(memory, own.layer_range, offload) for memory, own in pairs]
        elif self.longest_on_gpus is None:
            assignments = self._fill(self.devices, sizes, None)
        elif self.streams:
            first = _most(lambda first: self._gpus_suffice(sizes, Offload(first)), self.layers)
            assignments = self._fill_with_host(sizes, Offload(first) if first < self.layers else None)
            assignments = [] if assignments[-1].memory.kind == "cpu" and assignments[-1].layers else assignments
        else:
            # A token reads few of the experts, so the GPUs are of more use to attention, if the host has room for that.
            assignments = self._fill_with_host(sizes, Offload(0)) if self.can_offload and self.experts else []
            assignments = self._checked(assignments, sizes) or self._fill_with_host(sizes, None)
        return self._checked(assignments, sizes)

    def _checked(self, assignments: list[Assignment], sizes: Sizes) -> list[Assignment]:
        is_whole = assignments and assignments[-1].layers.stop == self.layers
        return assignments if is_whole and all(map(_fits, self._placements(assignments, sizes))) else []

    def _with_hot_experts(self, sizes: Sizes) -> list[Assignment]:
        """Some experts of every layer are worth more than all of a few, but RAM must then hold every layer's."""
        fewest = self._assign(sizes)
        if not (offload := fewest[0].offload):
            return fewest

        def takes_too_much(first: int) -> bool:
            host = self.estimate.placement(fewest[-1]._replace(offload=Offload(first)), sizes)
            return host.total_bytes > PINNED_SHARE * host.usable_bytes

        first = _most(lambda first: takes_too_much(first - 1), offload.first_layer)
        hot = _most(lambda hot: self._gpus_suffice(sizes, Offload(first, hot)), self.experts - 1)
        return self._checked(self._fill_with_host(sizes, Offload(first, hot)), sizes) or fewest

    def _gpus_suffice(self, sizes: Sizes, offload: Offload) -> bool:
        *others, last, _ = self.devices
        first = sum(len(each.layers) for each in self._fill(others, sizes, offload))
        rest = Assignment(last, range(first, self.layers), offload)
        return not rest.layers or _fits(self.estimate.placement(rest, sizes))

    def _fill_with_host(self, sizes: Sizes, offload: Offload | None) -> list[Assignment]:
        on_gpus = self._fill(self.devices[:-1], sizes, offload)
        if not on_gpus:
            return [self.estimate.whole(self.devices[-1])]
        rest = range(on_gpus[-1].layers.stop, self.layers)
        return [*on_gpus, Assignment(self.devices[-1], rest, offload)] if rest or offload else on_gpus

    def _fill(self, devices: Sequence[DeviceMemory], sizes: Sizes, offload: Offload | None) -> list[Assignment]:
        """Each device in turn takes as many layers as it can."""
        assignments, first = [], 0
        for memory in devices:
            if count := self._most_layers(memory, first, sizes, offload):
                assignments.append(Assignment(memory, range(first, first + count), offload))
                first += count
        return assignments

    def _most_layers(self, memory: DeviceMemory, first: int, sizes: Sizes, offload: Offload | None) -> int:
        def fits(count: int) -> bool:
            return _fits(self.estimate.placement(Assignment(memory, range(first, first + count), offload), sizes))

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

    def _host_notes(self, last: Assignment) -> list[str]:
        if self.longest_on_gpus is None or last.memory.kind != "cpu":
            return []
        flag = "--cache-tokens" if self.options.cache_tokens else "--context"
        mend = f" With {flag} {self.longest_on_gpus}, none would." if self.longest_on_gpus >= SHORTEST_CONTEXT else ""
        if last.layers or not last.offload:
            count = len(last.layers)
            return [f"The CPU runs {count} of the {self.layers} layers, slowly, because no GPU has room.{mend}"]
        first, hot = last.offload
        what = f"The {'experts' if self.experts else 'weights'} of {self.layers - first} of the {self.layers} layers"
        kept = f" The GPU also holds the {hot} most used of each layer's {self.experts}." if hot else ""
        return [f"{what} stay in RAM, as no GPU has room.{mend}{kept}"]


def _fits(placement: Placement) -> bool:
    return placement.total_bytes <= placement.usable_bytes


def _most(holds: Callable[[int], bool], limit: int) -> int:
    """The largest count from 1 to `limit` that `holds`, which all below it must too, or else 0."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not holds(count))
