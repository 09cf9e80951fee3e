"""From a model's name to a decoder that is ready to run: open, plan, and only then read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import msgspec
import torch

from fireside.checkpoints.source import Synthetic
from fireside.distributed.driver import Driver
from fireside.distributed.group import TensorParallelGroup
from fireside.distributed.launching import Launcher, Subprocesses
from fireside.distributed.messages import Load, Loaded
from fireside.errors import OptionError
from fireside.host_memory import return_freed_memory
from fireside.kernels.cpu.cores import usable_cores
from fireside.kernels.interface import Kernels
from fireside.kernels.select import select_kernels
from fireside.loader.device_memory import free_for_each, measure, measure_all, room_of
from fireside.loader.info import ModelInfo
from fireside.loader.opening import OpenModel
from fireside.loader.weight_cache import evict_stale_weights
from fireside.model.assembly import Assembler
from fireside.model.decoder import Decoder, Stage, copies_arrive
from fireside.model.shards import Shard
from fireside.options import ModelOptions
from fireside.placement.devices import Candidate, candidate_devices
from fireside.placement.estimate import RESERVE_BYTES, DeviceMemory
from fireside.placement.plan import Plan
from fireside.placement.planner import make_plan, resize_plan
from fireside.progress import OnProgress, Progress, ignore_progress

Parts = Sequence[tuple[Kernels[Any], range]]  # the layers of each stage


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


def load_shard(model: str | Synthetic, options: ModelOptions, device: str, group: TensorParallelGroup) -> Decoder:
    """A worker's part."""
    assert options.context
    kernels, _ = select_kernels(device, options.kernels, options.threads)
    opened = OpenModel(model, options, ignore_progress)
    opened.prepare(kernels.device, ignore_progress)
    return _assemble(opened, [(kernels, range(opened.config.layers))], options.context, group, lambda *_: None)


def replan(decoder: Decoder, plan: Plan, options: ModelOptions) -> Plan:
    """For another context or chunk, in the memory that `plan` holds and what is free beside it."""
    assert decoder.needs
    devices = [share.device for share in plan.placements]
    kernels = [stage.kernels for stage in decoder.stages] * decoder.shard.ranks
    rooms = []
    for share, own, free in zip(
        plan.placements, kernels, free_for_each(measure_all(devices, decoder.driver)), strict=True
    ):
        free = max(free, RESERVE_BYTES[own.device.type]) + share.total_bytes
        rooms.append(room_of(Candidate(share.device, share.budget_bytes), free, own))
    return resize_plan(decoder.needs, options, plan, rooms)


class _Loader:
    def __init__(
        self, model: str | Synthetic, options: ModelOptions, on_progress: OnProgress, launcher: Launcher
    ) -> None:
        # A wrong device should be found out before a long download.
        self._offers = _offers(options, launcher)
        ranks = options.tensor_parallel
        if ranks > 1 and launcher.shares_devices and not options.threads:
            options = msgspec.structs.replace(options, threads=max(usable_cores() // ranks, 1))
        self._model, self._options, self._on_progress, self._launcher = model, options, on_progress, launcher
        self._opened = OpenModel(model, options, on_progress)
        self._needs = self._opened.needs
        if draft := options.draft_in_use:
            self._needs = replace(self._needs, draft=OpenModel(draft, ModelOptions(), on_progress).needs)
        self._chosen: dict[str, tuple[Kernels[Any], tuple[str, ...]]] = {}  # kernels and their notes, by device
        self._driver: Driver | None = None
        self._nccl = False

    def plan(self) -> Plan:
        rooms = self._rank_rooms() if self._options.tensor_parallel > 1 else self._device_rooms()
        return make_plan(self._needs, self._options, rooms)

    def load(self, plan: Plan) -> tuple[Decoder, ModelInfo]:
        opened, driver, shown = self._opened, self._driver, f"{self._opened.name}\n{plan}"
        shares = plan.placements[:1] if driver else plan.placements
        parts = [(self._kernels(share.device), share.layer_range) for share in shares]
        home = parts[0][0]
        notes = [note for share in shares for note in self._chosen[share.device][1]]

        def report(progress: Progress) -> None:
            if driver:
                driver.check()
            self._on_progress(msgspec.structs.replace(progress, plan=shown))

        stage: Any = "quantizing" if opened.prepare(home.device, report) else "loading"
        group = None
        if driver:
            order = Load(self._model, msgspec.structs.replace(self._options, context=plan.context), self._nccl)
            group = driver.form_group(home.device, order)
        decoder = _assemble(opened, parts, plan.context, group, lambda *done: report(Progress(stage, *done)))
        workers = driver.receive(Loaded) if driver else []
        decoder = replace(
            decoder,
            identity=" ".join([decoder.identity, *(worker.identity for worker in workers)]),
            through_host=len(parts) > 1 and not copies_arrive([kernels.device for kernels, _ in parts]),
            driver=driver,
            needs=self._needs,
        )
        if decoder.through_host or (group and self._nccl and not group.uses_nccl):
            notes.append("What these GPUs copy to each other arrives damaged, so it goes through host memory.")
        return decoder, ModelInfo(
            name=opened.name,
            path=opened.path,
            family=opened.config.family,
            parameters=opened.config.parameters,
            format=opened.checkpoint.format,
            bits=opened.typical.bits,
            group_size=opened.typical.group_size,
            act_order=opened.act_order,
            devices=tuple(dict.fromkeys(share.device for share in plan.placements)),
            kernels=home.name,
            kernels_description="; ".join(dict.fromkeys(kernels.description for kernels, _ in parts)),
            context=plan.context,
            vocabulary=opened.config.vocabulary,
            weight_bytes=decoder.weight_bytes + sum(worker.weight_bytes for worker in workers),
            plan=plan,
            adapters=tuple(opened.adapters),
            sampling_defaults=opened.sampling_defaults,
            notes=tuple(dict.fromkeys([*notes, *plan.notes, *opened.notes(plan.context)])),
        )

    def close(self) -> None:
        if self._driver:
            self._driver.close()

    def _kernels(self, device: str) -> Kernels[Any]:
        if device not in self._chosen:
            self._chosen[device] = select_kernels(device, self._options.kernels, self._options.threads)
        return self._chosen[device][0]

    def _device_rooms(self) -> Iterator[DeviceMemory]:
        for offer in self._offers:
            free_bytes = measure(offer.device).free_bytes // sum(each.device == offer.device for each in self._offers)
            bare = DeviceMemory(offer.device, free_bytes, offer.budget_bytes, offer.optional)
            # A GPU that is full could not even load the kernels.
            yield room_of(offer, free_bytes, self._kernels(offer.device)) if bare.usable_bytes else bare

    def _rank_rooms(self) -> list[DeviceMemory]:
        Shard(self._opened.config, 0, len(self._offers))  # refuses too many ranks before any is started
        self._driver = Driver(self._launcher, len(self._offers))
        usages = measure_all([offer.device for offer in self._offers], self._driver)
        kernels = self._kernels(self._offers[0].device)
        apart = len({usage.place for usage in usages}) == len(usages)
        self._nccl = kernels.device.type == "cuda" and apart and torch.distributed.is_nccl_available()
        return [room_of(*pair, kernels) for pair in zip(self._offers, free_for_each(usages), strict=True)]


def _offers(options: ModelOptions, launcher: Launcher) -> list[Candidate]:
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
) -> Decoder:
    """`on_part` hears how many parts are done, and of how many."""
    config, checkpoint, adapters = opened.config, opened.checkpoint, list(opened.adapters.values())
    shard = Shard(config, group.rank, group.ranks) if group else Shard(config)
    assemblers = [Assembler(checkpoint, shard, opened.matrices, kernels, context, adapters) for kernels, _ in parts]
    total = config.layers + 1
    on_part(0, total)
    # The head is the largest matrix, so its passing copies are best made while little else is held.
    final_norm, head = assemblers[0].head()
    stages = []
    for assembler, (kernels, indices) in zip(assemblers, parts, strict=True):
        stages.append(Stage(kernels, indices, []))
        for index in indices:
            on_part(index + 1, total)
            stages[-1].layers.append(assembler.layer(index))
    home = stages[0].kernels
    embedding = None if shard.rank else home.place_embedding(checkpoint.embedding())
    on_part(total, total)
    return_freed_memory()
    torch.cuda.empty_cache()  # kernels and graphs cannot use what PyTorch keeps
    identities = checkpoint.identity, tuple(adapter.identity for adapter in adapters)
    return Decoder(shard, home, embedding, stages, final_norm, head, *identities, group=group)
