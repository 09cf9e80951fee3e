"""From a model's name to a decoder that is ready to run: open, plan, and only then read."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec
import torch

from fireside.checkpoints.source import Synthetic
from fireside.cores import usable_cores
from fireside.distributed.driver import Driver
from fireside.distributed.group import TensorParallelGroup
from fireside.distributed.launching import Launcher, Subprocesses
from fireside.distributed.messages import Load, Loaded
from fireside.errors import FiresideError, OptionError
from fireside.host_memory import return_freed_memory
from fireside.kernels.interface import Kernels
from fireside.kernels.select import offload_kernels, select_kernels, unusable_card_note
from fireside.loader.device_memory import device_memory, free_for_each, measure, measure_all
from fireside.loader.info import ModelInfo
from fireside.loader.opening import OpenModel
from fireside.loader.weight_cache import evict_stale_weights
from fireside.model.decoder import Decoder, DecoderLayer, InputEmbedding, Stage, copies_arrive
from fireside.model.mtp import MultiTokenPredictor
from fireside.model.vision.config import Vision
from fireside.model.weight_loader import WeightLoader
from fireside.options import ModelOptions
from fireside.placement.devices import Candidate, candidate_devices
from fireside.placement.estimate import RESERVE_BYTES, DeviceMemory, MemoryEstimate
from fireside.placement.plan import Placement, Plan
from fireside.placement.planner import make_plan, resize_plan
from fireside.progress import OnProgress, Progress, ignore_progress

if TYPE_CHECKING:
    from fireside.kernels.offload.backend import OffloadKernels

Parts = Sequence[tuple[Kernels[Any], range]]  # the layers of each stage


@dataclass(frozen=True, kw_only=True)
class _PlannedDecoder(Decoder):
    estimate: MemoryEstimate  # for planning again


def load_model(
    model: str | Synthetic,
    options: ModelOptions,
    on_progress: OnProgress = ignore_progress,
    launcher: Launcher | None = None,
) -> tuple[Decoder, ModelInfo]:
    """`model` is a folder, a file or a Hugging Face id. Closing the decoder ends its workers, if it has any."""
    evict_stale_weights()
    loader = _Loader(model, options, on_progress, launcher or Subprocesses())
    try:
        return loader.load(loader.plan())
    except BaseException:
        loader.close()
        raise


def plan_model(model: str | Synthetic, options: ModelOptions, on_progress: OnProgress = ignore_progress) -> Plan:
    """What `load_model` would do now."""
    if options.ray:
        raise OptionError("A plan is for this computer's devices. Ask on a machine of the cluster, without --ray.")
    with closing(_Loader(model, options, on_progress, Subprocesses())) as loader:
        return loader.plan()


def check_model(model: str, options: ModelOptions, on_progress: OnProgress) -> Vision | None:
    """The first step of loading, which takes none of a device's memory."""
    return _Loader(model, options, on_progress, Subprocesses()).estimate.vision


def load_shard(model: str | Synthetic, options: ModelOptions, device: str, group: TensorParallelGroup) -> Decoder:
    """A worker's part."""
    assert options.context
    kernels, _ = select_kernels(device, options.kernels, options.threads)
    opened = OpenModel(model, options, ignore_progress)
    opened.prepare(kernels.device, ignore_progress)
    return _assemble(opened, [(kernels, range(len(opened.config.layers)))], options.context, group, lambda *_: None, {})


def replan(decoder: Decoder, plan: Plan, options: ModelOptions) -> Plan:
    """For another context or chunk, in the memory that `plan` holds and what is free beside it."""
    assert isinstance(decoder, _PlannedDecoder)
    devices = [placement.device for placement in plan.placements]
    kernels = [stage.kernels for stage in decoder.stages] * decoder.config.ranks
    if not plan.placements[-1].layers:
        kernels.append(decoder.offloading[0].host)
    memories = []
    for placement, own, free in zip(
        plan.placements, kernels, free_for_each(measure_all(devices, decoder.driver)), strict=True
    ):
        free = max(free, RESERVE_BYTES[own.device.type]) + placement.total_bytes
        memories.append(device_memory(Candidate(placement.device, placement.budget_bytes), free, own))
    return resize_plan(decoder.estimate, options, plan, memories)


class _Loader:
    def __init__(
        self, model: str | Synthetic, options: ModelOptions, on_progress: OnProgress, launcher: Launcher
    ) -> None:
        # A wrong device should be found out before a long download.
        self._candidates = _candidates(options, launcher)
        ranks = options.tensor_parallel
        if ranks > 1 and launcher.shares_devices and not options.threads:
            options = msgspec.structs.replace(options, threads=max(usable_cores() // ranks, 1))
        self._model, self._options, self._on_progress, self._launcher = model, options, on_progress, launcher
        self._opened = OpenModel(model, options, on_progress)
        self.estimate = self._opened.estimate
        if (draft := options.draft_in_use) and not self._opened.mtp:
            drafter = OpenModel(draft, ModelOptions(vision=False, speculate=False), on_progress)
            self.estimate = replace(self.estimate, draft=drafter.estimate)
        self._select = cache(lambda device: select_kernels(device, options.kernels, options.threads))
        self._driver: Driver | None = None
        self._nccl = False

    def plan(self) -> Plan:
        memories = self._rank_memories() if self._options.tensor_parallel > 1 else self._device_memories()
        if not (mtp := self.estimate.config.mtp):
            return make_plan(self.estimate, self._options, memories)
        plain = replace(self.estimate, config=msgspec.structs.replace(self.estimate.config, mtp=None))
        without = make_plan(plain, self._options, memories)
        with suppress(FiresideError):
            plan = make_plan(self.estimate, self._options, self._device_memories())
            is_reachable = plan.placements[0].layers == len(plain.config.layers) or not mtp.shares_cache
            # With experts on the CPU, each draft token costs nearly a whole step.
            is_as_fast = plan.slowest_device == without.slowest_device and (
                plan.offloaded_from is None or not plain.config.experts
            )
            if is_reachable and is_as_fast and 2 * plan.context >= without.context:
                return plan
        if self._options.draft:
            raise OptionError(f"There is no room for {self._options.draft} on the model's device. Leave out --draft.")
        self.estimate = plain
        self._opened.set_mtp(None, "Multi-token prediction is off, because it needs more room on the model's device.")
        return without

    def load(self, plan: Plan) -> tuple[Decoder, ModelInfo]:
        opened, driver, shown = self._opened, self._driver, f"{self._opened.name}\n{plan}"
        placements = plan.placements[:1] if driver else plan.placements
        parts, offloading = self._stages(plan, placements)
        home = parts[0][0]
        notes = [note for placement in placements for note in self._select(placement.device)[1]]
        if self._options.device == "auto" and (note := unusable_card_note()):
            notes.append(note)

        def report(progress: Progress) -> None:
            if driver:
                driver.check()
            self._on_progress(msgspec.structs.replace(progress, plan=shown))

        stage: Any = "quantizing" if opened.prepare(home.device, report) else "loading"
        group = None
        if driver:
            order = Load(self._model, msgspec.structs.replace(self._options, context=plan.context), self._nccl)
            group = driver.form_group(home.device, order)
        decoder = _assemble(
            opened, parts, plan.context, group, lambda *done: report(Progress(stage, *done)), offloading
        )
        workers = driver.receive(Loaded) if driver else []
        decoder = replace(
            _PlannedDecoder(**vars(decoder), estimate=self.estimate),
            identity=" ".join([decoder.identity, *(worker.identity for worker in workers)]),
            through_host=len(parts) > 1 and not copies_arrive([kernels.device for kernels, _ in parts]),
            driver=driver,
        )
        if decoder.through_host or (group and self._nccl and not group.uses_nccl):
            notes.append("What these GPUs copy to each other arrives damaged, so it goes through host memory.")
        if not all(kernels.is_pinned for kernels in decoder.offloading):
            notes.append("The system would not pin all the weights that stay in RAM, so prompts are read more slowly.")
        return decoder, ModelInfo(
            name=opened.name,
            path=opened.path,
            family=opened.config.family,
            parameters=opened.config.parameters,
            format=opened.checkpoint.format,
            bits=opened.typical.bits,
            group_size=opened.typical.group_size,
            act_order=opened.act_order,
            devices=tuple(dict.fromkeys(placement.device for placement in plan.placements)),
            kernels=home.name,
            kernels_description="; ".join(dict.fromkeys(self._kernels(each.device).description for each in placements)),
            context=plan.context,
            vocabulary=opened.config.vocabulary,
            weight_bytes=decoder.weight_bytes + sum(worker.weight_bytes for worker in workers),
            plan=plan,
            adapters=tuple(opened.adapters),
            sampling_defaults=opened.checkpoint.sampling_defaults,
            notes=tuple(dict.fromkeys([*notes, *plan.notes, *opened.notes()])),
            trained_context=opened.trained_context,
            vision=opened.tower.vision if opened.tower else None,
        ).with_context(plan.context)

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    def _stages(self, plan: Plan, placements: Sequence[Placement]) -> tuple[Parts, dict[int, "OffloadKernels"]]:
        """Also the layers that keep weights in RAM, each with its stage's kernels."""
        layers, parts = self._opened.config.layers, []
        offloading: dict[int, OffloadKernels] = {}
        offloaded = range(len(layers) if plan.offloaded_from is None else plan.offloaded_from, len(layers))
        held = {index for index in offloaded if any(map(self.estimate.is_offloadable, layers[index].linears()))}
        for placement in filter(lambda each: each.layers, placements):
            kernels = self._kernels(placement.device)
            if placement.device != "cpu" and (own := held.intersection(placement.layer_range)):
                kernels = offload_kernels(kernels.device, self._kernels("cpu"), plan.hot_experts)
                offloading |= dict.fromkeys(own, kernels)
            parts.append((kernels, placement.layer_range))
        return parts, offloading

    def _kernels(self, device: str) -> Kernels[Any]:
        return self._select(device)[0]

    def _device_memories(self) -> Iterator[DeviceMemory]:
        sharers = Counter(candidate.device for candidate in self._candidates)
        for candidate in self._candidates:
            free_bytes = measure(candidate.device).free_bytes // sharers[candidate.device]
            bare = DeviceMemory(candidate.device, free_bytes, candidate.budget_bytes, candidate.optional)
            # A GPU that is full could not even load the kernels.
            yield device_memory(candidate, free_bytes, self._kernels(candidate.device)) if bare.usable_bytes else bare

    def _rank_memories(self) -> list[DeviceMemory]:
        self._opened.config.shard(0, len(self._candidates))  # refuses too many ranks before any is started
        self._driver = Driver(self._launcher, len(self._candidates))
        usages = measure_all([candidate.device for candidate in self._candidates], self._driver)
        kernels = self._kernels(self._candidates[0].device)
        apart = len({usage.place for usage in usages}) == len(usages)
        self._nccl = kernels.device.type == "cuda" and apart and torch.distributed.is_nccl_available()
        return [device_memory(*pair, kernels) for pair in zip(self._candidates, free_for_each(usages), strict=True)]


def _candidates(options: ModelOptions, launcher: Launcher) -> list[Candidate]:
    gpus = 0 if options.device == "cpu" else torch.cuda.device_count()
    if launcher.shares_devices or options.tensor_parallel == 1:
        return candidate_devices(options, gpus)
    alone = msgspec.structs.replace(options, tensor_parallel=1, gpu_split=options.gpu_split[:1])
    return [candidate_devices(alone, gpus)[0]._replace(optional=False)] * options.tensor_parallel


def _assemble(
    opened: OpenModel,
    parts: Parts,
    context: int,
    group: TensorParallelGroup | None,
    on_part: Callable[[int, int], None],
    offloading: Mapping[int, "OffloadKernels"],
) -> Decoder:
    """`on_part` hears how many parts are done, and of how many. `offloading` has the layers with weights in RAM."""
    checkpoint, adapters = opened.checkpoint, list(opened.adapters.values())
    config = opened.config.shard(group.rank, group.ranks) if group else opened.config
    total, outer = len(config.layers) + 1, WeightLoader(checkpoint, None, parts[0][0], group=group)
    on_part(0, total)
    # The head is the largest matrix, so its passing copies are best made while little else is held.
    head, stages = outer.linear(config.head), []
    for kernels, indices in parts:
        stages.append(Stage(config, kernels, indices, [], {}))
        for index in indices:
            on_part(index + 1, total)
            loader = WeightLoader(checkpoint, index, kernels, offloading.get(index), group, adapters)
            stages[-1].layers.append(DecoderLayer(config.layers[index], loader))
    for own in set(offloading.values()):
        own.finish_loading()
    embed = None if config.rank else InputEmbedding(config, outer)
    tower = opened.tower.load(parts[0][0]) if opened.tower and not config.rank else None
    mtp = MultiTokenPredictor(opened.mtp, head, embed.table) if opened.mtp and embed else None
    on_part(total, total)
    return_freed_memory()
    torch.cuda.empty_cache()  # kernels and graphs cannot use what PyTorch keeps
    loaded = [outer.packed, *(mtp.packed if mtp else ())]
    packed = [matrix for by_name in loaded for matrices in by_name.values() for matrix in matrices]
    identity = f"{checkpoint.identity} {opened.mtp.identity}" if opened.mtp else checkpoint.identity
    identities = identity, tuple(adapter.identity for adapter in adapters)
    decoder = Decoder(config, context, embed, stages, head, packed, *identities, mtp, group=group, tower=tower)
    return replace(decoder, vision=opened.tower.vision if opened.tower else None).with_context(context)
