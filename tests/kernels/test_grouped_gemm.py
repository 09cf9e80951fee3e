"""Products whose matrix differs from row to row, and routing, against the reference."""

from functools import partial

import pytest
import torch

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.weights import split_rows
from fireside.quantization.fusing import fuse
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
    rounding,
)

# With CPU kernels, 4-bit weights multiply inputs rounded to 8 bits, and a gate compounds two such errors.
ROUNDED_INPUTS = 0.03


def stacks(kernels, weights, gate=None):
    return [backend.stack([backend.pack(weight, gate) for weight in weights]) for backend in (kernels, REFERENCE)]


@pytest.mark.parametrize("rows", [1, 4, 75])
def test_each_row_meets_the_matrices_that_it_chose(kernels, rows):
    shuffled = partial(quantized_weight, 102, 330, group_size=128, offsets=True, order=True, bias=True)
    stack, reference = stacks(kernels, [shuffled(), dense_weight(102, 330), shuffled(), shuffled()], "silu")
    x, norm = torch.randn(rows, 330), random_norm(330)
    choices = torch.rand(rows, 4).argsort(1)[:, :2].flatten().int()
    out, expected = blank(kernels, 2 * rows, 51), torch.empty(2 * rows, 51)
    kernels.grouped_gemm(moved(x, kernels), stack, moved(choices, kernels), out, norm=moved(norm, kernels))
    REFERENCE.grouped_gemm(x, reference, choices, expected, norm=norm)
    assert_close(out, expected, ROUNDED_INPUTS)


@pytest.mark.parametrize("rows", [3, 41])
def test_rows_that_choose_nothing_are_left_as_they_were(kernels, rows):
    stack, reference = stacks(kernels, [dense_weight(4200, 6) for _ in range(2)])
    (x, exact_x), (wide, expected) = (activations(kernels, torch.randn(rows, width)) for width in (9, 4210))
    choices = (torch.arange(rows) % 3 - 1).int()
    kernels.grouped_gemm(x[:, :6], stack, moved(choices, kernels), wide[:, 3:4203], add=True)
    REFERENCE.grouped_gemm(exact_x[:, :6], reference, choices, expected[:, 3:4203], add=True)
    assert_close(wide, expected, rounding(kernels))
    assert wide[::3].float().cpu().equal(expected[::3])


def test_a_recorded_product_follows_new_choices(kernels):
    stack, reference = stacks(kernels, [quantized_weight(2048, 2560, bits=8) for _ in range(3)])
    x, exact_x = activations(kernels, torch.randn(20, 2560))
    choices, out = moved(torch.zeros(20, dtype=torch.int32), kernels), blank(kernels, 20, 2048, torch.float32)
    replay, expected = kernels.record(lambda: kernels.grouped_gemm(x, stack, choices, out)), torch.empty(20, 2048)
    for chosen in (torch.full((20,), 2), torch.randint(3, (20,))):
        choices.copy_(chosen)
        replay()
        REFERENCE.grouped_gemm(exact_x, reference, chosen, expected)
        assert_close(out, expected, max(rounding(kernels), 1e-3))


@pytest.mark.parametrize("rows", [2, 26])
@pytest.mark.parametrize(("name", "width"), [("Q4_K", 1280), ("Q6_K", 256), ("IQ3_S", 512), ("Q5_0", 704)])
def test_a_recorded_batch_of_experts_shares_its_groups_only_while_they_hold(cuda_kernels, name, width, rows):
    """Some experts have no row, and some several groups. The second layer routes anew in the same buffers."""
    experts, hidden = 20, 512
    up, reference_up = stacks(cuda_kernels, [block_weight(2 * width, hidden, name) for _ in range(experts)], "silu")
    down, reference_down = stacks(
        cuda_kernels, [block_weight(hidden - 24, width, name, bias=True) for _ in range(experts)]
    )
    x, norm = torch.randn(rows, hidden), random_norm(hidden)
    scores = torch.randn(2, rows, experts) + torch.linspace(0, 8, experts)

    def record(backend, up, down):
        own_x, own_norm, own_scores = (moved(each, backend) for each in (x, norm, scores))
        choices, weights = (
            moved(torch.zeros(rows, 3, dtype=torch.int32), backend),
            blank(backend, rows, 3, torch.float32),
        )
        inner, outs = blank(backend, 3 * rows, width), blank(backend, 6 * rows, hidden - 24, torch.float32)

        def step():
            for layer_scores, out in zip(own_scores, outs.chunk(2), strict=True):
                backend.route(layer_scores, True, choices, weights)
                backend.grouped_gemm(own_x, up, choices.view(-1), inner, norm=own_norm)
                backend.grouped_gemm(inner, down, choices.view(-1), out)

        backend.record(step)()
        return outs

    assert_close(record(cuda_kernels, up, down), record(REFERENCE, reference_up, reference_down), ROUNDED_INPUTS)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_K", "IQ3_S", "NVFP4"])
def test_experts_are_packed_together_from_their_gates_and_ups(cpu_kernels, name):
    gates, ups = (split_rows(block_weight(5 * 40, 512, name, bias=True), 5) for _ in range(2))
    (weight,) = fuse([part for pair in zip(gates, ups, strict=True) for part in pair])
    x, choices = torch.randint(-1, 2, (20, 512)).float(), torch.randint(5, (40,), dtype=torch.int32)
    out, expected = torch.empty(2, 40, 40)
    cpu_kernels.grouped_gemm(x, cpu_kernels.pack_stack(weight, 5, "silu"), choices, out)
    REFERENCE.grouped_gemm(x, REFERENCE.pack_stack(weight, 5, "silu"), choices, expected)
    assert_close(out, expected, 2e-5)


def test_an_expert_gives_the_same_whatever_the_other_rows_choose(cpu_kernels):
    matrices = [cpu_kernels.pack(block_weight(72, 768, "Q4_K", bias=True), "silu") for _ in range(4)]
    choices = torch.tensor([0] * 133 + [1] * 2 + [3] * 15, dtype=torch.int32)[torch.randperm(150)]
    x, out, alone = torch.randn(150, 768), blank(cpu_kernels, 150, 36), blank(cpu_kernels, 150, 36)
    for row, choice in enumerate(choices):
        cpu_kernels.linear(x[row : row + 1], matrices[choice], alone[row : row + 1])
    for threads in (2, 5):
        kernels = CpuKernels(threads, cpu_kernels.library.instruction_set)
        kernels.grouped_gemm(x, kernels.stack(matrices), choices, out.fill_(0))
        assert out.equal(alone)
