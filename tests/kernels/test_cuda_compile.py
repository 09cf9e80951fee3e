"""What can be checked of the CUDA kernels with no GPU: that they compile for every card, and fit it."""

from itertools import product

import numpy as np
import pytest
import torch

from fireside.errors import DeviceError, ModelError, OptionError
from fireside.kernels.cuda import CudaKernels, attention, compiler, embedding, grouped_gemm, recurrent, sampler
from fireside.kernels.cuda import matmul_plans as plans
from fireside.kernels.cuda.formats import INVERT, ROW, format_of
from fireside.kernels.cuda.packing import REPACK, layout_of, matrix_in, most_columns, pack
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import RTX_SHARED_BYTES, Target, kernel
from fireside.kernels.offload import handover, streaming
from fireside.kernels.weights import GROUP_SIZES, DenseWeight
from fireside.quantization.ggml_types import BY_NAME
from tests.kernels.cases import block_weight, dense_weight, quantized_weight

CARDS = {
    "RTX 2060": Target(75, 30, 64 * 1024),
    "A100": Target(80, 108, 163 * 1024),
    "RTX 3060": Target(86, 28, RTX_SHARED_BYTES),
    "RTX 4090": Target(89, 128, RTX_SHARED_BYTES),
    "H100": Target(90, 132, 227 * 1024),
    "RTX 5090": Target(120, 170, RTX_SHARED_BYTES),
}
NORMED, PLAIN = plans.Input(torch.float32, 4, norm=True), plans.Input(torch.bfloat16, 4, norm=False)
STORED, ADDED = plans.Output(torch.bfloat16, add=False), plans.Output(torch.float32, add=True)
SOFT_CAP = kernel("soft_cap", 8)


def layout(weight, inputs, outputs, gate=None):
    """That of a larger matrix in the weight's format."""
    return layout_of(weight)._replace(inputs=inputs, stored_columns=inputs, outputs=outputs, gate=gate)


def matrix_kernels(card, matrix, source, sink):
    product = (matrix.padded_inputs, source.norm, sink)
    return [
        plans.plan_prepare(card, matrix, source, int8=plans.multiplies_int8(card, matrix)),
        *(plans.plan_gemv_batch(card, (matrix,), rows, *product).kernel for rows in (8, 16)),
        *(plans.plan_gemm(card, matrix, rows, *product, 4).kernel for rows in (32, 2048)),
        plans.plan_grouped_gemm(card, matrix, plans.grouped_shape(128), *product, 4).kernel,
        plans.plan_grouped_gemv(card, matrix, matrix.padded_inputs, 8, source.norm, sink, 4, card.overlap).kernel,
    ]


def assert_compiles(specialised, card):
    code, report = compiler.compile_kernel(specialised, card)
    assert code.startswith(b"\x7fELF")
    assert "warning" not in report
    assert "Performance Loss" not in report  # Hopper's products have been made to wait for one another


def attention_kernels(card, shape):
    return [
        attention.plan_store(shape),
        attention.plan_decode(card, shape, store=True, most_warps=16),
        attention.plan_prefill(card, shape, wide=True)[0],
    ]


@pytest.mark.parametrize("name", CARDS)
def test_every_kernel_compiles(name):
    card = CARDS[name]
    gated = layout(block_weight(1, 256, "Q4_K"), 4096, 11008, "silu")
    down = layout(quantized_weight(1, 128, bits=8, order=True), 11008, 4096)
    joined = (layout(block_weight(1, 256, "IQ2_XS"), 4096, 5120), layout(dense_weight(1, 128), 4096, 64))
    kernels = [
        plans.plan_gemv(card, (down,), PLAIN, ADDED).kernel,
        plans.plan_gemv(card, joined, NORMED, STORED).kernel,
        plans.plan_gemv(card, (gated,), NORMED, STORED, choices=8).kernel,
        plans.plan_gemm(card, layout(dense_weight(1, 128), 4096, 64), 32, 4096, False, ADDED, 4).reduction,
        plans.plan_prepare(card, down, PLAIN, grouped=True),
        *matrix_kernels(card, gated, NORMED, STORED),
        grouped_gemm.plan_grouping(16, 128),
        embedding.plan_embedding(layout(block_weight(1, 256, "Q6_K"), 4096, 32000)),
        REPACK,
        handover.plan_send(torch.bfloat16),
        handover.plan_receive(torch.bfloat16, add=False),
        streaming.plan_transcode(12),
        *attention_kernels(card, attention.Shape(32, 8, 128, 16, 64)),
        attention.plan_decode(card, attention.Shape(9, 3, 80, 8, 7, *[True] * 9), store=True, most_warps=16),
        *attention_kernels(card, attention.Shape(16, 2, 512, 8, 64, *[True] * 9))[1:],
        *recurrent.plan_delta_net(card, recurrent.Shape(16, 32, 128, 128, 4, True, 4))[:5],
        recurrent.plan_short_conv(2048, 3),
        kernel("embed", 8, TABLE_TYPE="fp16", VECTOR=8),
        kernel("gate", 8, GATE="swiglu_clamped", UP_TYPE="float"),
        kernel("add_normalized", 32, COLUMNS=5376, ADD=True),
        SOFT_CAP,
        kernel("route", 1, EXPERTS=128, CHOSEN=8, RENORMALIZE=False),
        kernel("add_weighted", 8, PARTS=8, SIGMOID=True, ADD=False),
        kernel("previous_rows", 8),
        sampler.SCORE_TOKENS,
        sampler.SAMPLE_TOKEN,
    ]
    assert {each.name for each in kernels} == {path.stem for path in compiler.SOURCES.glob("*.cu")}
    for each in kernels:
        assert_compiles(each, card)


@pytest.mark.parametrize("name", BY_NAME)
def test_every_type_compiles(name):
    assert_compiles(embedding.plan_embedding(layout_of(block_weight(1, 256, name))), CARDS["A100"])


@pytest.mark.parametrize("name", [name for name in BY_NAME if name != "TQ1_0"])  # whose digits are regrouped first
def test_tiles_hold_every_bit_of_the_blocks_once(name):
    format_ = format_of(BY_NAME[name])
    every_bit = ROW * np.arange(16)[:, None] + np.arange(8 * format_.period_source_bytes)
    assert np.array_equal(np.sort(format_.sources % INVERT, axis=None), every_bit.flatten())


@pytest.mark.parametrize("name", ["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "MXFP4"])
@pytest.mark.parametrize("inputs", [576, 704, 2112, 2880])
def test_a_width_that_ends_inside_a_tile_is_hardly_padded(name, inputs):
    weight = block_weight(16, inputs, name)
    assert 1 <= layout_of(weight).nbytes / weight.nbytes <= 1.031


@pytest.mark.parametrize("name", CARDS)
def test_every_shape_fits_shared_memory(name):
    card = CARDS[name]
    weights = [dense_weight(1, 128), *(block_weight(1, 256, name) for name in BY_NAME)]
    weights += [quantized_weight(1, 128, *form) for form in product((4, 8), GROUP_SIZES, (False, True))]
    sizes = [(256, 16), (4096, 128256), (most_columns(card), 8192)]
    kernels = [
        each
        for weight, size in product(weights, sizes)
        for each in matrix_kernels(card, layout(weight, *size), NORMED, STORED)
    ]
    for head_size, bits in product(range(2, 513, 2), (8, 16)):
        kernels += attention_kernels(card, attention.Shape(32, 1, head_size, bits, 0))
    kernels += recurrent.plan_delta_net(card, recurrent.Shape(16, 32, 128, 128, 4, True, 4))[:5]
    assert max(each.shared_bytes for each in kernels) <= card.shared_bytes


@pytest.mark.parametrize(("name", "most"), [("RTX 3060", 49152), ("RTX 2060", 32512)])
def test_a_matrix_too_wide_for_shared_memory_is_refused(name, most):
    with pytest.raises(ModelError, match=f"up to {most:,} inputs, not {most + 1:,}"):
        pack(Queue(torch.device("cpu"), CARDS[name]), DenseWeight(torch.empty(1, most + 1, dtype=torch.float16)))


def test_more_inputs_than_a_grouped_product_can_index_are_refused():
    queue, weight = Queue(torch.device("meta"), CARDS["H100"]), dense_weight(16, 4096)
    stack = grouped_gemm.CudaStack([matrix_in(torch.empty(0), weight, layout_of(weight), 2, queue.device)])

    def kernels_for(rows):
        x, out = (torch.empty(rows, width, dtype=torch.bfloat16, device="meta") for width in (4096, 16))
        choices = torch.empty(rows, dtype=torch.int32, device="meta")
        calls = queue._collect(lambda: grouped_gemm.grouped_gemm(queue, x, stack, choices, out, None, False))
        return [call.kernel.name for call in calls]

    assert kernels_for(2**31 // 4096) == ["group_choices", "gemm"]
    with pytest.raises(OptionError, match="Lower --prefill-chunk"):
        kernels_for(2**31 // 4096 + 1)


def test_a_card_runs_the_code_of_older_ones_only():
    turing = CARDS["H100"].acting_as("sm_75")
    assert (turing.shared_bytes, turing.overlap, turing.warpgroups) == (CARDS["RTX 2060"].shared_bytes, False, False)
    assert b".target sm_75" in compiler.compile_kernel(SOFT_CAP, turing)[0]
    with pytest.raises(OptionError, match=r"'sm_86'\. Unset FIRESIDE_CUDA_ARCHITECTURE, or choose from sm_75\."):
        CARDS["RTX 2060"].acting_as("sm_86")


class TestCache:
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path, monkeypatch):
        monkeypatch.setenv("FIRESIDE_CACHE_DIR", str(tmp_path))

    @pytest.fixture
    def compilations(self, monkeypatch):
        calls, compile_kernel = [], compiler.compile_kernel
        monkeypatch.setattr(compiler, "compile_kernel", lambda *call: calls.append(call) or compile_kernel(*call))
        return calls

    def test_a_kernel_is_compiled_once_for_a_card_and_its_macros(self, compilations):
        first = compiler.compiled(SOFT_CAP, CARDS["A100"])
        assert compiler.compiled(SOFT_CAP, CARDS["A100"]) == first
        assert len(compilations) == 1
        assert compiler.compiled(SOFT_CAP, CARDS["H100"]) != first
        gates = (kernel("gate", 8, GATE=gate, UP_TYPE="bf16") for gate in ("silu", "gelu_tanh"))
        assert len({compiler.compiled(gate, CARDS["A100"]) for gate in gates}) == 2

    def test_a_changed_header_is_compiled_again(self, monkeypatch, compilations):
        compiler.compiled(SOFT_CAP, CARDS["A100"])
        sources = compiler._sources()
        monkeypatch.setattr(compiler, "_sources", lambda: sources | {b"ptx.cuh": sources[b"ptx.cuh"] + b"\n"})
        compiler.compiled(SOFT_CAP, CARDS["A100"])
        assert len(compilations) == 2

    def test_a_damaged_file_is_made_again(self, tmp_path):
        code = compiler.compiled(SOFT_CAP, CARDS["A100"])
        (path,) = (tmp_path / "kernels").iterdir()
        whole = path.read_bytes()
        path.write_bytes(whole[:-100])
        assert compiler.compiled(SOFT_CAP, CARDS["A100"]) == code
        assert path.read_bytes() == whole

    def test_a_folder_that_cannot_be_written_is_done_without(self, tmp_path):
        (tmp_path / "kernels").write_text("a file in the way")
        assert compiler.compiled(SOFT_CAP, CARDS["A100"]).startswith(b"\x7fELF")


def test_a_card_that_nvrtc_does_not_know_is_named():
    with pytest.raises(DeviceError, match=r"did not compile for sm_999 .*Install a PyTorch"):
        compiler.compile_kernel(SOFT_CAP, Target(999, 1, RTX_SHARED_BYTES))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_without_a_gpu():
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        CudaKernels(torch.device("cuda"))
