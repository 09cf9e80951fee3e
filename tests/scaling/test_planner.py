"""Choosing devices and placing layers, with no hardware."""

import math
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fireside.errors import DeviceError, FiresideError, OptionError
from fireside.model.config import ModelConfig
from fireside.model.shards import Shard
from fireside.options import ModelOptions
from fireside.placement.devices import GB, candidate_devices
from fireside.placement.estimate import RESERVE_BYTES, DeviceMemory, MemoryEstimate
from fireside.placement.planner import make_plan, resize_plan

LLAMA_13B = ModelConfig(40, 5120, 13824, 40, 40, 128, 32000, 4096)
LLAMA_33B = ModelConfig(60, 6656, 17920, 52, 52, 128, 32001, 2048)
LLAMA_70B = ModelConfig(80, 8192, 28672, 64, 8, 128, 32000, 4096)


def needs_of(config, ranks=1):
    """At 4 bits in groups of 128."""
    shapes = {
        f"model.layers.{layer}.{name}": shape
        for layer in range(config.layers)
        for name, shape in config.layer_shapes(layer).items()
    }
    sizes = {name: math.prod(shape) * 17 // 32 for name, shape in shapes.items()}
    return MemoryEstimate(config, sizes, 2 * config.vocabulary * config.hidden_size, ranks=ranks)


def rooms_of(cards, options, host=64):
    free = {"cpu": host} | {f"cuda:{index}": size for index, size in enumerate(cards)}
    return (DeviceMemory(name, int(free[name] * GB), *terms) for name, *terms in candidate_devices(options, len(cards)))


def plan(config, cards, host=64, **options):
    options = ModelOptions(**options)
    return make_plan(needs_of(config, options.tensor_parallel), options, rooms_of(cards, options, host))


def layers(found):
    return {share.device: share.layers for share in found.placements}


@pytest.mark.parametrize(
    ("options", "gpus", "devices"),
    [
        ({}, 0, "cpu"),
        ({}, 2, "cuda:0 cuda:1 cpu"),
        ({"device": "cpu"}, 2, "cpu"),
        ({"device": "cuda:2"}, 3, "cuda:2 cpu"),
        ({"device": "CUDA:2, cuda:0,cpu"}, 3, "cuda:2 cuda:0 cpu"),
        ({"gpu_split": (20, 7)}, 3, "cuda:0 cuda:1 cpu"),
        ({"tensor_parallel": 3}, 0, "cpu cpu cpu"),
        ({"tensor_parallel": 2}, 4, "cuda:0 cuda:1"),
        ({"tensor_parallel": 2, "device": "cuda:3,cuda:1"}, 4, "cuda:3 cuda:1"),
    ],
)
def test_the_devices_that_options_name(options, gpus, devices):
    assert [offer.device for offer in candidate_devices(ModelOptions(**options), gpus)] == devices.split()


@pytest.mark.parametrize(
    ("options", "gpus", "words"),
    [
        ({"device": "cuda:2"}, 2, "no device cuda:2 here. Choose from cpu, cuda:0, cuda:1"),
        ({"device": "cuda"}, 0, "no device cuda here. Choose from cpu."),
        ({"device": "cuda:0,gpu"}, 1, "Unknown device 'gpu'. Choose from auto, cpu, cuda:0"),
        ({"device": "cuda:0,"}, 1, "Unknown device ''"),
        ({"gpu_split": (20, 7, 7)}, 2, "has 3 sizes, but the GPUs to use are cuda:0, cuda:1."),
        ({"gpu_split": (20,), "device": "cpu"}, 2, "has 1 size, but the GPUs to use are none."),
        ({"tensor_parallel": 4}, 2, "needs 4 GPUs, but the devices to use are cuda:0, cuda:1."),
        ({"tensor_parallel": 2, "device": "cuda:0,cpu"}, 2, "needs 2 GPUs"),
    ],
)
def test_devices_that_cannot_be_had(options, gpus, words):
    with pytest.raises(FiresideError, match=re.escape(words)):
        candidate_devices(ModelOptions(**options), gpus)


def test_as_few_gpus_as_will_do_are_used_or_even_looked_at():
    options = ModelOptions()
    rooms = rooms_of([24, 24, 24, 24], options)
    assert layers(make_plan(needs_of(LLAMA_70B), options, rooms)) == {"cuda:0": 40, "cuda:1": 40}
    assert next(rooms).device == "cuda:2"
    assert layers(plan(LLAMA_13B, [24, 24])) == {"cuda:0": 40}
    assert layers(plan(LLAMA_13B, [0.5, 24])) == {"cuda:1": 40}


def test_a_card_that_holds_the_weights_but_not_their_cache_does_not_get_them_all():
    found = plan(LLAMA_33B, [24] * 4, gpu_split=(20, 20, 20, 20), context=8192)
    assert sum(share.weight_bytes for share in found.placements) < 20 * GB
    assert len(found.placements) == 4
    assert all(14 <= share.layers <= 16 and share.total_bytes <= 20 * GB for share in found.placements)
    assert sum(share.cache_bytes for share in found.placements) == found.cache_tokens * 60 * 2 * 6656 * 2


def test_layers_are_dealt_in_proportion_to_the_budgets():
    first, second, third = plan(LLAMA_33B, [24, 8, 8], gpu_split=(20, 7, 7)).placements
    assert (first.layers, second.layers, third.layers) == pytest.approx((35, 12.5, 12.5), abs=1)
    assert layers(plan(LLAMA_13B, [24, 24], gpu_split=(0, 20))) == {"cuda:1": 40}


def test_the_usual_context_gives_way_before_layers_go_to_the_cpu():
    found = plan(LLAMA_13B, [10.5])
    assert (layers(found), found.context) == ({"cuda:0": 40}, 3072)
    assert found.notes == ("The context is 3072 tokens, not 4096, because there is room for 9.8 GB on cuda:0.",)


def test_layers_that_fit_no_gpu_go_to_the_cpu():
    found = plan(LLAMA_13B, [10.5], context=4096)
    assert (list(layers(found)), found.pace) == (["cuda:0", "cpu"], "cpu")
    on_gpu = found.placements[0]
    assert on_gpu.total_bytes * (1 + 1 / on_gpu.layers) > on_gpu.usable_bytes
    shorter = int(re.search(r"The CPU runs \d of the 40 layers.* With --context (\d+), none", found.notes[0])[1])
    assert layers(plan(LLAMA_13B, [10.5], context=shorter)) == {"cuda:0": 40}
    assert layers(plan(LLAMA_13B, [0.1])) == {"cpu": 40}


@pytest.mark.parametrize(("cards", "ranks"), [([], 1), ([8, 8], 1), ([12, 12], 2)])
@pytest.mark.parametrize("option", ["context", "cache_tokens"])
def test_a_refusal_names_the_largest_context_that_fits(cards, ranks, option):
    with pytest.raises(DeviceError, match=f"The largest that fits is --{option.replace('_', '-')}") as caught:
        plan(LLAMA_13B, cards, host=12, tensor_parallel=ranks, **{option: 100_000})
    largest = int(re.search(r"(\d+)\.$", str(caught.value))[1])
    assert plan(LLAMA_13B, cards, host=12, tensor_parallel=ranks, **{option: largest}).cache_tokens == largest
    with pytest.raises(DeviceError):
        plan(LLAMA_13B, cards, host=12, tensor_parallel=ranks, **{option: largest + 1})


def test_a_model_that_fits_nowhere():
    with pytest.raises(
        DeviceError, match=r"needs 3\d.\d GB of memory, but there is room for 7.3 GB on cuda:0 and .* on cpu"
    ):
        plan(LLAMA_70B, [8], host=16)


def test_room_is_left_for_a_draft_model():
    options, small = ModelOptions(context=2048), needs_of(replace(LLAMA_13B, layers=4))
    alone, drafted = (
        make_plan(replace(needs_of(LLAMA_13B), draft=draft), options, rooms_of([24], options)).placements[0]
        for draft in (None, small)
    )
    assert drafted.weight_bytes - alone.weight_bytes > sum(small.matrix_bytes.values()) + 4096 * 4 * 2 * 5120 * 2


def test_resizing_leaves_the_layers_where_they_are():
    options = ModelOptions(gpu_split=(8, 6), context=2048)
    before, rooms = plan(LLAMA_13B, [24, 24], gpu_split=(8, 6), context=2048), list(rooms_of([24, 24], options))[:2]
    after = resize_plan(needs_of(LLAMA_13B), ModelOptions(context=6000), before, rooms)
    assert (layers(after), after.context) == (layers(before), 6000)
    with pytest.raises(DeviceError, match=r"largest that fits is --context 7\d\d\d\. Loading the model again"):
        resize_plan(needs_of(LLAMA_13B), ModelOptions(context=9000), before, rooms)


@given(st.lists(st.floats(0, 30), max_size=4), st.floats(0, 30), st.none() | st.integers(1, 30_000))
def test_every_plan_places_each_layer_once_and_fits(cards, host, context):
    try:
        found = plan(replace(LLAMA_70B, layers=12), cards, host, context=context)
    except DeviceError:
        assert max([host, *cards]) < 12
        return
    assert [layer for share in found.placements for layer in share.layer_range] == list(range(12))
    assert found.cache_tokens >= found.context == (context or found.context)
    for share in found.placements:
        kind, _, index = share.device.partition(":")
        assert share.total_bytes + RESERVE_BYTES[kind] <= (cards[int(index)] if index else host) * GB


def test_ranks_share_the_weights_and_the_cache():
    (whole,) = plan(LLAMA_70B, [80], cache_tokens=4096).placements
    shares = plan(LLAMA_70B, [24] * 4, tensor_parallel=4, cache_tokens=4096).placements
    assert [(4 * share.weight_bytes, 4 * share.cache_bytes) for share in shares] == [
        (whole.weight_bytes, whole.cache_bytes)
    ] * 4


@given(st.integers(1, 9), st.integers(1, 8), st.integers(16, 3000), st.integers(259, 400), st.integers(1, 16))
def test_shards_cover_the_model_whatever_its_sizes(kv_heads, readers, inner, vocabulary, ranks):
    config = ModelConfig(1, 64, inner, kv_heads * readers, kv_heads, 32, vocabulary, 64)
    if ranks > config.heads:
        with pytest.raises(OptionError, match="Lower --tensor-parallel"):
            Shard(config, 0, ranks)
        return
    shards = [Shard(config, rank, ranks) for rank in range(ranks)]
    assert [head for shard in shards for head in shard.heads] == list(range(config.heads))
    assert [value for shard in shards for value in shard.inner(inner)] == list(range(inner))
    assert [token for shard in shards for token in shard.tokens][:vocabulary] == list(range(vocabulary))
    for shard in shards:
        assert shard.config.inner_size > 0
        assert shard.config.heads % shard.config.kv_heads == 0
        assert {head // readers for head in shard.heads} == set(shard.kv_heads)


def test_planning_needs_no_torch():
    script = "import sys, fireside.placement.planner, fireside.placement.devices; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
