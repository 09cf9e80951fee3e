"""What can be checked of the CUDA kernels with no GPU: that they compile for every card, and fit it."""

from itertools import product

import pytest
import torch

from fireside.errors import DeviceError, ModelError
from fireside.kernels.cuda import CudaKernels, attention, compiler, grouped_gemm, linear, recurrent, sampler
from fireside.kernels.cuda.packing import MOST_COLUMNS, Layout, layout_of
from fireside.kernels.cuda.target import RTX_SHARED_BYTES, Target, kernel
from fireside.kernels.weights import GROUP_SIZES, DenseWeight

CARDS = {
    "A100": Target(80, 108, 163 * 1024),
    "RTX 3060": Target(86, 28, RTX_SHARED_BYTES),
    "RTX 4090": Target(89, 128, RTX_SHARED_BYTES),
    "H100": Target(90, 132, 227 * 1024),
    "RTX 5090": Target(120, 170, RTX_SHARED_BYTES),
}
NORMED, PLAIN = linear.Source(torch.float32, 4, norm=True), linear.Source(torch.bfloat16, 4, norm=False)
STORED, ADDED = linear.Sink(torch.bfloat16, add=False), linear.Sink(torch.float32, add=True)
SOFT_CAP = kernel("soft_cap", 8)


def layout(inputs, rows, bits=4, group_size=128, offsets=True, ordered=False, gate=None):
    outputs = rows // 2 if gate else rows
    return Layout(bits, group_size, offsets, ordered, False, gate, inputs, outputs, rows // 16, inputs // 128)


def matrix_kernels(card, matrix, source, sink):
    return [
        linear.plan_staging(card, matrix, source),
        linear.plan_batch(card, matrix, 8, matrix.columns, source.norm, sink).kernel,
        linear.plan_batch(card, matrix, 16, matrix.columns, source.norm, sink).kernel,
        linear.plan_prompt(card, matrix, 2048, matrix.columns, source.norm, sink, 4).kernel,
    ]


def attention_kernels(card, shape):
    return [
        attention.plan_store(shape),
        attention.plan_decode(card, shape, store=True, crowded=False),
        attention.plan_prefill(card, shape, wide=True)[0],
    ]


@pytest.mark.parametrize("name", CARDS)
def test_every_kernel_compiles(name):
    card = CARDS[name]
    gated, down = layout(4096, 22016, gate="silu"), layout(11008, 4096, 8, 32, offsets=False, ordered=True)
    kernels = [
        linear.plan_row(card, down, PLAIN, ADDED).kernel,
        linear.plan_row(card, layout(4096, 32000, 16, offsets=False), NORMED, STORED).kernel,
        *matrix_kernels(card, gated, NORMED, STORED),
        *attention_kernels(card, attention.Shape(32, 8, 128, 16, 64)),
        attention.plan_decode(card, attention.Shape(9, 3, 80, 8, 7, *[True] * 8), store=True, crowded=False),
        *attention_kernels(card, attention.Shape(16, 2, 512, 8, 64, *[True] * 8))[1:],
        *recurrent.plan_delta_net(recurrent.Shape(16, 32, 128, 128, 4, True, 4))[:4],
        recurrent.plan_short_conv(2048, 3),
        kernel("embed", 8, TABLE_TYPE="fp16", VECTOR=8),
        kernel("gate", 8, GATE="swiglu_clamped", UP_TYPE="float"),
        kernel("add_normalized", 32, COLUMNS=5376, ADD=True),
        SOFT_CAP,
        *grouped_gemm.plan_grouped_gemm(card, gated, NORMED, STORED, 8, 2)[:2],
        *grouped_gemm.plan_grouped_gemm(card, down, PLAIN, linear.Sink(torch.bfloat16, add=True), 16, 8)[:2],
        grouped_gemm.plan_grouping(128),
        kernel("route", 1, EXPERTS=128, CHOSEN=8, RENORMALIZE=False),
        kernel("add_weighted", 8, SIGMOID=True, ADD=False),
        sampler.SCORE_TOKENS,
        sampler.SAMPLE_TOKEN,
    ]
    assert {each.name for each in kernels} == {path.stem for path in compiler.SOURCES.glob("*.cu")}
    for each in kernels:
        code, report = compiler.compile_kernel(each, card)
        assert code.startswith(b"\x7fELF")
        assert "warning" not in report
        assert "Performance Loss" not in report  # Hopper's products have been made to wait for one another


@pytest.mark.parametrize("name", CARDS)
def test_every_shape_fits_shared_memory(name):
    card = CARDS[name]
    forms = [(16, 128, False), *product((4, 8), GROUP_SIZES, (False, True))]
    sizes = [(128, 16), (4096, 128256), (MOST_COLUMNS, 8192)]
    kernels = [
        each
        for form, size in product(forms, sizes)
        for each in matrix_kernels(card, layout(*size, *form), NORMED, STORED)
    ]
    for head_size, bits in product(range(2, 513, 2), (8, 16)):
        kernels += attention_kernels(card, attention.Shape(32, 1, head_size, bits, 0))
    kernels += recurrent.plan_delta_net(recurrent.Shape(16, 32, 128, 128, 4, True, 4))[:4]
    assert max(each.shared_bytes for each in kernels) <= card.shared_bytes


def test_a_matrix_too_wide_to_stage_is_refused():
    with pytest.raises(ModelError, match="up to 49,152 inputs, not 49,153"):
        layout_of(DenseWeight(torch.empty(1, MOST_COLUMNS + 1, dtype=torch.float16)), None)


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
