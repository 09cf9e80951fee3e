"""The CUDA kernels at the sizes where they change their plan: real matrices, long contexts, many rows."""

from dataclasses import replace

import pytest
import torch

from fireside.checkpoints.source import Synthetic
from fireside.kernels.paging import Span
from fireside.kernels.reference import ReferenceKernels
from fireside.kernels.weights import BlockWeight
from fireside.loader.loading import load_model
from fireside.model.context import ForwardContext
from fireside.model.ops import execute
from fireside.options import ModelOptions
from tests.kernels.cases import (
    Recurrence,
    Rows,
    activations,
    assert_close,
    blank,
    block_weight,
    dense_weight,
    gated_rounding,
    make_attention,
    make_batch,
    make_delta_net,
    moved,
    poisoned_cache,
    quantized_weight,
    random_norm,
    rounding,
    scattered_pages,
)

pytestmark = pytest.mark.cuda

MATRICES = {
    "gate and up": (lambda: quantized_weight(22016, 4096, group_size=128, offsets=True), "silu"),
    "act-order down": (lambda: quantized_weight(4096, 11008, order=True, bias=True), None),
    "8-bit": (lambda: quantized_weight(6002, 2048, bits=8, group_size=16, offsets=True), None),
    "head": (lambda: dense_weight(32001, 1152), None),
    "narrow head": (lambda: dense_weight(32001, 128), None),  # see `stream_if` in ptx.cuh
    "wide": (lambda: dense_weight(64, 28672), None),
    "Q4_K gate and up": (lambda: block_weight(28672, 4096, "Q4_K"), "silu"),
    "Q6_K down": (lambda: block_weight(4096, 14336, "Q6_K"), None),
    "IQ1_S down": (lambda: block_weight(2560, 9216, "IQ1_S"), None),
    "MXFP4": (lambda: block_weight(5760, 2880, "MXFP4", bias=True), "silu"),
}


@pytest.mark.parametrize("name", MATRICES)
def test_real_matrices(cuda_kernels, name):
    make, gate = MATRICES[name]
    weight, reference = make(), ReferenceKernels(cuda_kernels.device)
    matrix, norm = cuda_kernels.pack(weight, gate), moved(random_norm(weight.inputs), cuda_kernels)
    x, width = torch.randn(2000, weight.inputs).to(cuda_kernels.device), weight.outputs // (2 if gate else 1)
    expected = blank(reference, len(x), width)
    reference.linear(x, reference.pack(weight, gate), expected, norm=norm)
    results = {}
    for rows in (1, 8, 16, 32, 33, 128, 300, 2000):
        results[rows] = blank(cuda_kernels, rows, width, torch.float32)
        cuda_kernels.linear(x[:rows], matrix, results[rows], norm=norm)
        tolerance = gated_rounding(cuda_kernels, rows) if gate else rounding(cuda_kernels)
        assert_close(results[rows], expected[:rows].cpu(), tolerance)
    # Running the prologue apart from the product, as a batch does, changes nothing but the order of a GGUF's sums.
    assert_close(results[1], results[8][:1].cpu(), 1e-4 if isinstance(weight, BlockWeight) else 0)


@pytest.mark.parametrize("bits", [16, 8])
@pytest.mark.parametrize(
    "heads",
    [
        {"heads": 12, "kv_heads": 2, "head_size": 128},
        {"heads": 20, "kv_heads": 1, "head_size": 96, "window": 5000},
        {"heads": 2, "kv_heads": 2, "head_size": 256, "norms": True, "soft_cap": 30.0},
        {"heads": 8, "kv_heads": 1, "head_size": 512, "pairs": 64, "sinks": True, "output_gate": True},
    ],
    ids=["grouped", "window", "wide", "widest"],
)
def test_a_context_of_20000(cuda_kernels, heads, bits):
    """Prompt chunks, then rows whose contexts are split among blocks beside one that is too short to be."""
    kernels, reference = cuda_kernels, ReferenceKernels(cuda_kernels.device)
    attention, block_table = moved(make_attention(context=20000, **heads), kernels), scattered_pages(2, 20000)
    cache, reference_cache = (
        poisoned_cache(each, block_table.numel(), attention, bits) for each in (kernels, reference)
    )
    steps = [[Span(1, start, 1999)] for start in range(0, 19990, 1999)]
    steps += [[Span(1, 19990, 1)], [Span(0, 0, 3), Span(1, 19991, 7)], [Span(1, 19998, 1), Span(0, 3, 1)]]
    steps += [[Span(1, 19999, 1)]]
    for spans in steps:
        batch = moved(make_batch(spans, block_table), kernels)
        rows, width = len(batch.slots), attention.heads * attention.head_size
        qkv = torch.randn(rows, attention.qkv_width).to(kernels.device, kernels.activation_dtype)
        out, expected = blank(kernels, rows, width), blank(reference, rows, width)
        for first in range(0, rows, 100):  # the reference holds all its scores at once
            some = slice(first, first + 100)
            piece = replace(batch, slots=batch.slots[some], positions=batch.positions[some])
            reference.attend(qkv[some].float(), reference_cache[0], attention, piece, expected[some])
        kernels.attend(qkv, cache[0], attention, batch if rows > 64 else replace(batch, spans=None), out)
        assert_close(out, expected.cpu(), 0.02 if bits == 8 else rounding(kernels))
        torch.cuda.empty_cache()  # every step's scores are larger than the last's, so none would be used again


def test_a_real_delta_net(cuda_kernels):
    """A long prompt with a snapshot, then more sequences than the card can take at once."""
    net = make_delta_net(16, 48, 128, 128, tiled_heads=True)
    tested, reference = Recurrence(cuda_kernels, net), Recurrence(ReferenceKernels(cuda_kernels.device), net)
    for sequences in ([Rows(0, 1000, -1, {500: 1, 999: 0})], [Rows(slot, 1, slot % 2, {}) for slot in range(40)]):
        x, same = activations(cuda_kernels, torch.randn(sum(each.length for each in sequences), tested.inputs))
        expected = reference.run(same.to(cuda_kernels.device), sequences).cpu()
        assert_close(tested.run(x, sequences), expected, rounding(cuda_kernels))


def test_overlapping_kernels_give_what_kernels_in_turn_do():
    """Only a recorded step overlaps them, and only a full-sized one keeps many running at once."""
    decoder, _ = load_model(Synthetic("llama-7b", act_order=True), ModelOptions(device="cuda", context=512))
    kernels, config = decoder.kernels, decoder.config
    tables = scattered_pages(1, 512).repeat(40, 1), torch.randint(32000, (40, 513), dtype=torch.int32)
    tables[0][:, -1] = 16 + torch.arange(40)  # the sequences share all their pages but the last
    cache = kernels.new_cache(len(config.layers), 56, 32, 128, 16)
    cache.view(torch.bfloat16).normal_()
    for rows in (1, 8, 20, 40):
        batch = moved(make_batch([Span(slot, 500, 1) for slot in range(rows)], *tables), kernels)
        scratch = decoder.stages[0].new_scratch(rows)
        logits = blank(kernels, rows, config.vocabulary, torch.float32)

        def step(batch=batch, scratch=scratch, logits=logits):
            execute(decoder.forward([ForwardContext(batch, own, scratch) for own in cache]))
            execute(decoder.compute_logits(scratch.hidden, logits))

        step()
        expected, replay = logits.clone(), kernels.record(step)
        for _ in range(50):
            logits.fill_(torch.nan)
            replay()
            assert torch.equal(logits, expected)


def test_a_matrix_refuses_the_wrong_width(cuda_kernels):
    matrix = cuda_kernels.pack(dense_weight(16, 64))
    with pytest.raises(ValueError, match="16 x 64"):
        cuda_kernels.linear(blank(cuda_kernels, 2, 32), matrix, blank(cuda_kernels, 2, 16))
