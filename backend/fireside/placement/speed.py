"""How fast a model would write one reply. Each token reads its weights once, so memory sets the speed."""

import threading
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cachetools import TTLCache, cached

from fireside.cores import usable_cores
from fireside.gpus import visible_gpus
from fireside.model.layers.block import WeightId
from fireside.placement.estimate import MemoryEstimate
from fireside.placement.plan import Plan

Rates = Mapping[str, int | None]  # by device, the bytes that it reads in a second

# Both are fitted to the figures in docs/performance.md.
_SHARE_OF_RATE = 0.8
_STEP_SECONDS = 0.001

_PROBE_BYTES = 2**28  # well beyond a CPU's caches


def memory_rates() -> Rates:
    """The CPU's is measured, and a GPU's is as its driver rates it."""
    return {f"cuda:{index}": gpu.bandwidth for index, gpu in enumerate(visible_gpus())} | {"cpu": _host_rate()}


def tokens_per_second(reads: Mapping[str, float], rates: Rates) -> float | None:
    """`reads` has the bytes that a token reads on each device. None if the rate of one is unknown."""
    seconds = _STEP_SECONDS
    for device, nbytes in reads.items():
        if not (rate := rates[device]):
            return None
        seconds += nbytes / (_SHARE_OF_RATE * rate)
    return 1 / seconds


def reads_of(needs: MemoryEstimate, plan: Plan) -> dict[str, int]:
    """With a short context, whose KV cache adds little, and no favourite experts. Ranks read at the same time."""
    reads: Counter[str] = Counter()
    first_offloaded = len(needs.config.layers) if plan.offloaded_from is None else plan.offloaded_from
    for layer, linear in needs.config.linears():
        nbytes = sum(needs.matrix_bytes[WeightId(role, layer)] for role in linear.outputs)
        device = next(each.device for each in plan.placements if (layer or 0) in each.layer_range)
        if linear.experts and layer is not None:
            top_k = next(width for name, width, _ in needs.config.layers[layer].buffers() if name == "expert_ids")
            nbytes = nbytes * top_k // linear.experts
        if layer is not None and layer >= first_offloaded and needs.is_offloadable(linear) and device != "cpu":
            reads["cpu"] += (absent := round(nbytes * needs.absent_share(plan.hot_experts)))
            nbytes -= absent
        reads[device] += nbytes if device == "cpu" else nbytes // needs.ranks
    return reads


@cached(TTLCache(1, ttl=600), condition=threading.Condition())  # a busy moment is not held against it for good
def _host_rate() -> int:
    """The best of a few passes in which every core reads a part of one array."""
    parts = np.array_split(np.ones(_PROBE_BYTES // 4, np.int32), usable_cores())
    seconds = []
    with ThreadPoolExecutor(len(parts)) as pool:
        for _ in range(5):
            began = time.perf_counter()
            list(pool.map(np.max, parts))
            seconds.append(time.perf_counter() - began)
    return int(_PROBE_BYTES / min(seconds))
