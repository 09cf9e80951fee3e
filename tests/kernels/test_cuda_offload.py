"""Matrices in RAM give what they would on the GPU, whoever multiplies them."""

import pytest
import torch

from fireside.errors import DeviceError
from fireside.kernels.cpu import CpuKernels
from fireside.kernels.offload import handover, streaming
from fireside.kernels.offload.backend import OffloadKernels
from fireside.quantization.ggml_types import BY_NAME
from tests.kernels.cases import (
    REFERENCE,
    activations,
    assert_close,
    blank,
    block_weight,
    dense_weight,
    moved,
    quantized_weight,
    random_norm,
)

pytestmark = pytest.mark.cuda
ROUNDED = 0.03  # the CPU's inputs have 8 bits
HIDDEN, INNER, EXPERTS, TOP_K, LAYERS = 256, 96, 8, 2, 3
# Under a sanitizer a launch waits for its end, and the CPU gets no turn. So check_cuda.sh leaves out that name.
both_ways = pytest.mark.parametrize("replayed", [False, True], ids=["at_once", "beside_a_graph"])


def open_kernels(hot_experts=0):
    return OffloadKernels(torch.device("cuda"), CpuKernels(2), hot_experts)


def streamed_and_packed(kernels, weights, gates):
    held = [kernels.hold(*pair) for pair in zip(weights, gates, strict=True)]
    kernels.finish_loading()
    for matrix, weight, gate in [*zip(held, weights, gates, strict=True)] * 2:
        x, _ = activations(kernels, torch.randn(20, weight.inputs))
        found, expected = (blank(kernels, 20, weight.outputs >> bool(gate)) for _ in range(2))
        kernels.linear(x, matrix, found)
        kernels.linear(x, kernels.pack(weight, gate), expected)
        yield found, expected


@pytest.mark.parametrize("name", ["Q4_K", "Q6_K", "Q8_0", "MXFP4", "IQ2_XS"])
@pytest.mark.parametrize("staging_bytes", [2**14 * 3, 2**24], ids=["in bands", "whole"])
def test_a_streamed_matrix_changes_no_bit(name, staging_bytes, monkeypatch):
    monkeypatch.setattr(streaming, "STAGING_BYTES", staging_bytes)
    weights = [block_weight(400, 512 + BY_NAME[name].values, name, bias=True) for _ in range(3)]
    for found, expected in streamed_and_packed(open_kernels(), weights, ["silu", None, "silu"]):
        assert found.equal(expected)


def test_formats_take_turns_in_the_buffers():
    weights = [quantized_weight(70, 256, 3, 64, offsets=True, order=True), dense_weight(50, 80), dense_weight(64, 200)]
    for found, expected in streamed_and_packed(open_kernels(), weights * 2, [None] * 6):
        assert found.equal(expected)


@pytest.mark.parametrize("rows", [1, 5])
@both_ways
def test_the_cpu_multiplies_a_few_rows(rows, replayed):
    kernels, norm = open_kernels(), random_norm(HIDDEN)
    weights = [block_weight(HIDDEN, HIDDEN, "Q4_K", bias=True) for _ in range(4)]
    held, own_norm = [kernels.hold(weight) for weight in weights], moved(norm, kernels)
    kernels.finish_loading()
    x, wide = blank(kernels, rows, HIDDEN, torch.float32), blank(kernels, rows, 2 * HIDDEN)

    def step(kernels, matrices, norm, x, between):
        for first, second in (matrices[:2], matrices[2:]):
            kernels.linear(x, first, between, norm=norm)
            kernels.linear(between, second, x, add=True)

    def run():
        step(kernels, held, own_norm, x, wide[:, HIDDEN:])

    replay = kernels.record(run) if replayed else run
    for _ in range(3):
        x.copy_(expected := torch.randn(rows, HIDDEN))
        replay()
        step(REFERENCE, [*map(REFERENCE.pack, weights)], norm, expected, torch.empty(rows, HIDDEN))
        assert_close(x, expected, ROUNDED)


class Layers:
    """Of experts, which all get the same rows and choices."""

    def __init__(self, hot_experts, make=lambda *shape: block_weight(*shape, "Q5_0", bias=True)):
        self.kernels, self.norm = open_kernels(hot_experts), random_norm(HIDDEN)
        self.weights = [
            ([make(2 * INNER, HIDDEN) for _ in range(EXPERTS)], [make(HIDDEN, INNER) for _ in range(EXPERTS)])
            for _ in range(LAYERS)
        ]
        self.held = [self.kernels.hold_experts(first, "silu", second, TOP_K) for first, second in self.weights]
        self.kernels.finish_loading()

    def step(self, rows, replayed=False):
        """A function that runs it for some choices, and checks the results."""
        kernels, norm = self.kernels, moved(self.norm, self.kernels)
        x, inner = blank(kernels, rows, HIDDEN, torch.float32), blank(kernels, rows * TOP_K, INNER)
        ids = torch.zeros(LAYERS, rows * TOP_K, dtype=torch.int32, device="cuda")
        outs = torch.empty(LAYERS, rows * TOP_K, HIDDEN, device="cuda")

        def run():
            for experts, own, out in zip(self.held, ids, outs, strict=True):
                kernels.run_experts(experts, norm, x, own, inner, out, lambda: None)

        replay = kernels.record(run) if replayed else run

        def check(among=range(EXPERTS)):
            choices = torch.tensor(among, dtype=torch.int32)[torch.randint(len(among), (rows * TOP_K,))]
            x.copy_(inputs := torch.randn(rows, HIDDEN))
            ids.copy_(choices)
            outs.fill_(torch.nan)
            replay()
            for (first, second), out in zip(self.weights, outs, strict=True):
                between, expected = torch.empty(inner.shape), torch.empty(out.shape)
                stack = REFERENCE.stack([REFERENCE.pack(weight, "silu") for weight in first])
                REFERENCE.grouped_gemm(inputs, stack, choices, between, norm=self.norm)
                REFERENCE.grouped_gemm(between, REFERENCE.stack([*map(REFERENCE.pack, second)]), choices, expected)
                assert_close(out, expected, ROUNDED)
            return (ids[1:] >= 0).float().mean().item()  # the share that the GPU took

        return check


@pytest.mark.parametrize("hot_experts", [0, 3])
@both_ways
def test_experts_for_any_number_of_rows(hot_experts, replayed):
    layers = Layers(hot_experts)
    for rows in 40, 23, 1, 64, 24:
        is_streamed = rows >= 24 and not replayed
        step = layers.step(rows, replayed)
        step()
        assert step([4, 5]) == is_streamed


@pytest.mark.parametrize("own_formats", [False, True])
@both_ways
def test_the_most_used_experts_move_to_the_gpu(own_formats, replayed):
    def make(outputs, inputs):
        bits = 4 << torch.randint(1 + own_formats, ()).item()
        return quantized_weight(outputs, inputs, bits, order=own_formats, bias=True)

    layers = Layers(3, make)
    decode, prefill = layers.step(2, replayed), layers.step(60)
    assert decode([4, 5, 7]) == 0
    for teacher, rows, among in (prefill, 60, [4, 5, 7]), (decode, 2, [0, 4, 6]):
        for _ in range(240 // rows):
            teacher(among)
            layers.kernels.adapt(rows)
        assert decode(among) == 1
        decode()
        prefill()


def test_weights_that_cannot_be_pinned_are_streamed_all_the_same(monkeypatch):
    monkeypatch.setattr("fireside.kernels.offload.held.pin", lambda *_: None)
    layers = Layers(2)
    assert not layers.kernels.is_pinned
    layers.step(40)()


@both_ways
def test_a_prompt_that_fails_half_way_spoils_no_later_step(replayed):
    layers = Layers(2)
    decode, prefill = layers.step(1, replayed), layers.step(40)
    held, layers.held = layers.held, [layers.held[0], None, None]
    with pytest.raises(AttributeError):
        prefill()
    layers.held = held
    decode([5, 6])
    prefill()


@pytest.mark.parametrize("fault", ["fails", "stalls"])
def test_whatever_the_cpu_does_beside_a_graph_the_step_ends(fault, monkeypatch):
    monkeypatch.setattr(handover, "PATIENCE_SECONDS", 0.5 if fault == "stalls" else 600)
    layers = Layers(2)
    decode, library = layers.step(1, replayed=True), layers.kernels.host.library
    run = library._run

    def faulty(program):
        if fault == "fails":
            return 1
        torch.cuda.synchronize()  # which returns only once the GPU has given up
        return run(program)

    library._run = faulty
    with pytest.raises(DeviceError, match="in the middle of a step. Try a" if fault == "fails" else "waited"):
        decode()
    library._run = run
    monkeypatch.setattr(handover, "PATIENCE_SECONDS", 600)
    layers.step(1, replayed=True)()
