"""Choosing devices and placing layers, with no hardware."""

import re
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fireside.errors import DeviceError, FiresideError, OptionError
from fireside.kernels.paging import STAGING_BYTES
from fireside.loader.shapes import shape
from fireside.model.families.gemma4 import Gemma4
from fireside.model.families.qwen3 import Qwen3MoE
from fireside.model.layers.block import WeightId
from fireside.options import ModelOptions
from fireside.placement.devices import GB, candidate_devices
from fireside.placement.estimate import RESERVE_BYTES, DeviceMemory, MemoryEstimate
from fireside.placement.planner import make_plan, resize_plan

LLAMA_13B = shape(40, 5120, 13824, 40, 40, vocabulary=32000).config()
LLAMA_33B = shape(60, 6656, 17920, 52, 52, vocabulary=32001, context=2048).config()
LLAMA_70B = shape(80, 8192, 28672, 64, 8, vocabulary=32000).config()
QWEN_30B = Qwen3MoE(
    num_hidden_layers=48,
    hidden_size=2048,
    intermediate_size=6144,
    num_attention_heads=32,
    num_key_value_heads=4,
    head_dim=128,
    vocab_size=151936,
    max_position_embeddings=8192,
).config()


def first_layers(config, count):
    return msgspec.structs.replace(config, layers=config.layers[:count])


def estimate_of(config, ranks=1):
    """At 4 bits in groups of 128, with a 16-bit head."""
    sizes = {
        WeightId(role, layer): outputs * linear.inputs * (linear.experts or 1) * (64 if layer is None else 17) // 32
        for layer, linear in config.linears()
        for role, outputs in linear.outputs.items()
    }
    return MemoryEstimate(config, sizes, 2 * config.vocabulary * config.hidden_size, ranks=ranks)


def devices_of(cards, options, host=64):
    free = {"cpu": host} | {f"cuda:{index}": size for index, size in enumerate(cards)}
    return (DeviceMemory(name, int(free[name] * GB), *terms) for name, *terms in candidate_devices(options, len(cards)))


def plan(config, cards, host=64, **options):
    options = ModelOptions(**options)
    return make_plan(estimate_of(config, options.tensor_parallel), options, devices_of(cards, options, host))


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
    devices = devices_of([24, 24, 24, 24], options)
    assert layers(make_plan(estimate_of(LLAMA_70B), options, devices)) == {"cuda:0": 40, "cuda:1": 40}
    assert next(devices).device == "cuda:2"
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


def test_the_default_context_grows_into_spare_memory():
    llama3 = shape(32, 4096, 14336, 32, 8, vocabulary=128256, context=131_072).config()
    assert plan(llama3, [80]).context == 131_072
    for cards, host, share in ([12], 64, 0.8), ([], 16, 0.25):
        found = plan(llama3, cards, host)
        (own,) = found.placements
        spare = own.usable_bytes - own.weight_bytes - own.scratch_bytes
        assert (8192 < found.context < 131_072, found.notes) == (True, ())
        assert own.cache_bytes == pytest.approx(share * spare, rel=0.02)
    assert plan(llama3, [], 8).context == 8192

    offloaded = plan(msgspec.structs.replace(QWEN_30B, trained_context=131_072), [8])
    assert offloaded.context - 8192 == pytest.approx((8 * GB - RESERVE_BYTES["cuda"]) / 8 / (48 * 2048), rel=0.05)
    base, longer = (plan(llama3, [5], context=context).placements[1].weight_bytes for context in (8192, None))
    assert base < longer < 1.2 * base


def test_layers_that_share_a_kv_cache_stay_on_one_device():
    sizes = {"num_hidden_layers": 35, "hidden_size": 1536, "intermediate_size": 6144, "num_kv_shared_layers": 20}
    config = Gemma4(**sizes, sliding_window_pattern=5).config()
    needs, options = replace(estimate_of(config), can_offload=False), ModelOptions(context=2048)
    plans = (make_plan(needs, options, devices_of([size / 10], options)) for size in range(22, 40))
    on_gpu = {found.placements[0].layers for found in plans}
    assert {13, 35} <= on_gpu <= {*range(14), 35}


def test_dense_layers_that_fit_no_gpu_leave_their_weights_in_ram():
    found = plan(LLAMA_13B, [10.5], context=4096)
    on_gpu, in_ram = found.placements
    assert (layers(found), found.slowest_device, found.prefill_chunk) == ({"cuda:0": 40, "cpu": 0}, "cpu", 1024)
    one_layer, gate_up = (5120 * width * 17 // 32 for width in (4 * 5120 + 3 * 13824, 2 * 13824))
    assert (in_ram.weight_bytes, in_ram.cache_bytes) == ((40 - found.offloaded_from) * one_layer, 0)
    assert on_gpu.usable_bytes - one_layer < on_gpu.total_bytes <= on_gpu.usable_bytes
    (whole,) = plan(LLAMA_13B, [24], context=4096, prefill_chunk=1024).placements
    assert on_gpu.weight_bytes + in_ram.weight_bytes == whole.weight_bytes
    assert on_gpu.scratch_bytes == whole.scratch_bytes + 2 * gate_up + 2 * STAGING_BYTES
    shorter = int(re.search(r"The weights of \d of the 40 layers.* With --context (\d+), none", found.notes[0])[1])
    assert layers(plan(LLAMA_13B, [10.5], context=shorter)) == {"cuda:0": 40}


def test_layers_go_to_the_cpu_whole_where_that_is_the_only_way():
    found = plan(LLAMA_13B, [10.5], context=16384)  # the cache alone is too large
    assert (found.offloaded_from, found.prefill_chunk, list(layers(found))) == (None, 256, ["cuda:0", "cpu"])
    assert found.notes[0].startswith(f"The CPU runs {layers(found)['cpu']} of the 40 layers, slowly")
    assert layers(plan(LLAMA_13B, [0.1])) == {"cpu": 40}

    options, estimate = ModelOptions(context=4096), estimate_of(QWEN_30B)
    card, host = devices_of([8], options)
    for needs, own in (replace(estimate, can_offload=False), host), (estimate, replace(host, reference=True)):
        found = make_plan(needs, options, [card, own])
        assert (found.offloaded_from, layers(found)["cpu"] > 0) == (None, True)

    cramped = plan(QWEN_30B, [2.2])
    assert cramped.offloaded_from == cramped.hot_experts == 0 < cramped.placements[1].layers < 48


def test_the_gpu_holds_some_experts_of_every_layer():
    found, expert = plan(QWEN_30B, [8]), 3 * 768 * 2048 * 17 // 32
    on_gpu, in_ram = found.placements
    assert (layers(found), found.offloaded_from, found.prefill_chunk) == ({"cuda:0": 48, "cpu": 0}, 0, 2048)
    assert in_ram.weight_bytes == 48 * 128 * expert
    assert on_gpu.usable_bytes - 48 * expert < on_gpu.total_bytes <= on_gpu.usable_bytes
    roomy, absent = plan(QWEN_30B, [24]), 128 - found.hot_experts
    assert roomy.offloaded_from is None
    assert on_gpu.weight_bytes == roomy.placements[0].weight_bytes - 48 * absent * expert
    assert on_gpu.scratch_bytes == roomy.placements[0].scratch_bytes + absent * expert + 2 * STAGING_BYTES
    assert found.notes[0].startswith("The experts of 48 of the 48 layers stay in RAM")
    assert f"holds the {found.hot_experts} most used of each layer's 128" in found.notes[0]

    options = ModelOptions(context=4096)
    resized = resize_plan(estimate_of(QWEN_30B), options, found, list(devices_of([8], options)))
    assert (resized.hot_experts, resized.context, resized.prefill_chunk) == (found.hot_experts, 4096, 2048)


def test_every_gpu_holds_its_share_of_the_most_used_experts():
    one, two = plan(QWEN_30B, [8]), plan(QWEN_30B, [8, 8])
    assert list(layers(two)) == ["cuda:0", "cuda:1", "cpu"]
    assert two.hot_experts > 2 * one.hot_experts


def test_where_ram_is_short_the_first_layers_have_their_experts_on_the_gpu_alone():
    roomy, short, shortest = (plan(QWEN_30B, [12], host) for host in (32, 16, 9.5))
    assert 0 == roomy.offloaded_from < short.offloaded_from < shortest.offloaded_from
    assert roomy.hot_experts > short.hot_experts > shortest.hot_experts
    assert short.placements[1].total_bytes <= 0.8 * short.placements[1].usable_bytes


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
    options, small = ModelOptions(context=2048), estimate_of(first_layers(LLAMA_13B, 4))
    alone, drafted = (
        make_plan(replace(estimate_of(LLAMA_13B), draft=draft), options, devices_of([24], options)).placements[0]
        for draft in (None, small)
    )
    assert drafted.weight_bytes - alone.weight_bytes > sum(small.matrix_bytes.values()) + 4096 * 4 * 2 * 5120 * 2


def test_resizing_leaves_the_layers_where_they_are():
    options = ModelOptions(gpu_split=(8, 6), context=2048)
    before, devices = plan(LLAMA_13B, [24, 24], gpu_split=(8, 6), context=2048), list(devices_of([24, 24], options))[:2]
    after = resize_plan(estimate_of(LLAMA_13B), ModelOptions(context=6000), before, devices)
    assert (layers(after), after.context) == (layers(before), 6000)
    with pytest.raises(DeviceError, match=r"largest that fits is --context 7\d\d\d\. Loading the model again"):
        resize_plan(estimate_of(LLAMA_13B), ModelOptions(context=9000), before, devices)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.booleans(), st.lists(st.floats(0, 30), max_size=4), st.floats(0, 30), st.none() | st.integers(1, 30_000))
def test_every_plan_places_each_layer_once_and_fits(has_experts, cards, host, context):
    config, cards = (QWEN_30B, [size / 6 for size in cards]) if has_experts else (LLAMA_70B, cards)
    try:
        found = plan(first_layers(config, 12), cards, host, context=context)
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
    heads = kv_heads * readers
    config = shape(1, 32 * heads, inner, heads, kv_heads, vocabulary=vocabulary).config()
    if ranks > heads:
        with pytest.raises(OptionError, match="Lower --tensor-parallel"):
            config.shard(0, ranks)
        return
    shards = [config.shard(rank, ranks) for rank in range(ranks)]
    attentions, mlps = zip(*(shard.layers[0].blocks for shard in shards), strict=True)
    assert [head for own in attentions for head in own.own_heads] == list(range(heads))
    assert [channel for own in mlps for channel in own.own_channels(inner)] == list(range(inner))
    assert [token for shard in shards for token in shard.head.rows[0][1]][:vocabulary] == list(range(vocabulary))
    for attention, mlp in zip(attentions, mlps, strict=True):
        assert mlp.own_channels(inner)
        assert len(attention.own_heads) % attention.cache.kv_heads == 0
        assert {head // readers for head in attention.own_heads} == set(attention.own_kv_heads)


def test_planning_needs_no_torch():
    script = "import sys, fireside.loader.estimating; fireside.model.families.all_families()\n"
    script += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
