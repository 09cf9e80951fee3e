"""What can be checked of offloading with no GPU. NumPy stands in for the two kernels that only move bits."""

import ctypes
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.cuda import CudaKernels, packing
from fireside.kernels.cuda.target import Target
from fireside.kernels.offload import handover, streaming
from fireside.kernels.offload import held as held_module
from fireside.kernels.offload.backend import OffloadKernels
from fireside.kernels.offload.held import Holder
from fireside.kernels.offload.hot_set import HotSet
from fireside.kernels.offload.streaming import Streamer
from fireside.quantization.ggml_types import BY_NAME
from tests.kernels.cases import block_weight, dense_weight, quantized_weight


def repack(_, grid, blocks, row_bytes, outputs, gated, n_tiles, sources, period_words, period_bytes, tiles, row_words):
    tile_row, word = np.arange(grid[0])[:, None, None], np.arange(row_words)[:, None]
    source = sources.numpy().T[word[:, 0] % period_words]
    r, n_tile = source >> 16 & 15, tile_row % n_tiles
    row = np.minimum(8 * n_tile + r % 8 if gated else 16 * n_tile + r, outputs - 1) + gated * (r // 8) * outputs
    byte = np.minimum(word // period_words * period_bytes + (source & 0xFFFF) // 8, row_bytes)
    padded = np.pad(blocks.numpy(), ((0, 0), (0, 1)))
    bits = (padded[tile_row // n_tiles * (outputs << gated) + row, byte] >> source % 8 ^ source >> 20) & 1
    tiles.numpy()[: bits.size // 8] = np.packbits(bits.astype(np.uint8), bitorder="little")


def transcode(_, grid, staged, staged_words, strip_words, sources, masks, inverted, __, first_band, bands, *target):
    table, order, first_place, matrix_words, _ = target
    words, turns = divmod(sources.numpy(), 32)
    words = np.where(words < strip_words, words, words - strip_words + staged_words // 2)
    for index in range(grid[2]):
        starts = index * staged_words + strip_words * np.arange(bands)[:, None, None]
        bits = staged.numpy().view(np.uint32)[starts + words]
        moved = (bits << turns | bits >> -turns % 32) & masks.numpy()
        first = first_band * len(inverted)
        made = (np.bitwise_xor.reduce(moved, axis=1) ^ inverted.numpy()).flatten()[: matrix_words - first]
        tiles = table[order[first_place + index], 0].item()
        assert tiles, "the table is another layout's"
        ctypes.memmove(tiles + 4 * first, made.ctypes.data, made.nbytes)


def launch(kernel, *arguments):
    {"repack": repack, "transcode": transcode}[kernel.name](kernel, *arguments)


QUEUE = SimpleNamespace(device=torch.device("cpu"), target=Target(90, 132, 227 * 1024), launch=launch)


@pytest.fixture(autouse=True)
def copies(monkeypatch):
    """The size of each copy to the GPU, which is here made of RAM and does everything at once."""
    sizes = []

    def uploader(pieces, _):
        rows = torch.cat(list(pieces))
        return SimpleNamespace(row_bytes=rows[0].nbytes, upload=lambda ranges: rows[[i for own in ranges for i in own]])

    def copy_to_device(target, runs):
        sizes.extend(size for _, size in runs)
        staged = np.frombuffer(b"".join(ctypes.string_at(*run) for run in runs), np.uint8)
        target.numpy()[: len(staged)] = staged

    monkeypatch.setattr(packing, "RowUploader", uploader)
    monkeypatch.setattr(packing, "_allocate", lambda _, nbytes: torch.empty(nbytes, dtype=torch.uint8))
    monkeypatch.setattr(held_module, "pin", lambda *_: None)
    monkeypatch.setattr(streaming, "copy_to_device", copy_to_device)
    monkeypatch.setattr(streaming, "STAGING_BYTES", 2**17)
    monkeypatch.setattr(handover, "pinned_bytes", lambda _, nbytes: torch.empty(nbytes, dtype=torch.uint8))
    monkeypatch.setattr(CudaKernels, "__init__", lambda self, device: vars(self).update(device=device, _queue=QUEUE))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    for name in ("Stream", "stream", "current_stream", "set_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    return sizes


@pytest.fixture(scope="module")
def host():
    return CpuKernels(1)


def assert_points_to(stack, packed):
    """The stack's table leads to the tiles of each of those matrices."""
    for index, expected in enumerate(packed):
        address, nbytes = stack.tables[expected.layout].matrices[index, 0].item(), expected.layout.nbytes
        assert ctypes.string_at(address, nbytes) == expected.tiles[:nbytes].numpy().tobytes()


def assert_streams_as_it_packs(host, weights, gate):
    held = Holder(QUEUE, host).hold(weights, gate, slots=len(weights) // 2)
    Streamer(QUEUE, [held])
    assert_points_to(held.stack, [packing.pack(QUEUE, weight, gate) for weight in weights])


@pytest.mark.parametrize("name", [name for name in BY_NAME if name != "TQ1_0"])
def test_strips_of_every_type_become_its_tiles(host, name):
    assert_streams_as_it_packs(host, [block_weight(32, 256, name)], None)


@pytest.mark.parametrize(("gate", "staging_bytes"), [("silu", 2**17), ("silu", 7168), (None, 7168)])
def test_the_strips_of_every_instruction_set_do(cpu_kernels, gate, staging_bytes, monkeypatch):
    monkeypatch.setattr(streaming, "STAGING_BYTES", staging_bytes)
    weights = [block_weight(112, 160, "Q5_1") for _ in range(2)]  # it ends inside a tile, and if gated inside a band
    assert_streams_as_it_packs(cpu_kernels, weights, gate)


def test_experts_in_formats_of_their_own(host):
    blocks = replace(block_weight(32, 256, "F8_E4M3"), scales=torch.rand(32, 2), scale_columns=128)
    weights = [quantized_weight(32, 256, 3, 64, offsets=True, order=True), dense_weight(32, 256), blocks]
    assert_streams_as_it_packs(host, weights + [quantized_weight(32, 256, bits, 16) for bits in (4, 4, 8)], "silu")


def test_experts_of_one_format_of_which_only_some_have_an_order(host):
    """Act-order leaves the inputs in place for an expert that calibration never chose."""
    weights = [quantized_weight(32, 256) for _ in range(6)]
    for index in (0, 3, 5):
        weights[index] = replace(weights[index], order=torch.randperm(256, dtype=torch.int32))
    assert_streams_as_it_packs(host, weights, "silu")


def test_each_product_of_a_prompt_finds_its_experts_however_they_have_moved(host, copies):
    kernels, packed, products = OffloadKernels(QUEUE.device, host, hot_experts=2), {}, []
    weights = [[[block_weight(32, 256, "Q4_K") for _ in range(8)] for _ in range(2)] for _ in range(3)]
    layers = [kernels.hold_experts(first, "silu", second, top_k=1) for first, second in weights]
    kernels.finish_loading()
    for layer, pair in zip(layers, weights, strict=True):
        for held, own, gate in zip((layer.gate_up, layer.down), pair, ("silu", None), strict=True):
            packed[held.stack] = [packing.pack(QUEUE, weight, gate) for weight in own]
    kernels.grouped_gemm = lambda _, stack, *__, **___: products.append(assert_points_to(stack, packed[stack]))

    def read_prompt(experts, layers=layers):
        """Returns the copies that it took, in experts."""
        copies.clear()
        for layer in layers:
            choices = torch.tensor(experts * 24, dtype=torch.int32)
            kernels.run_experts(layer, None, torch.empty(48, 256), choices, None, None, lambda: None)
        return [size / weights[0][0][0].nbytes for size in copies]

    assert read_prompt([3, 6]) == [6] * 6
    for _ in range(2):
        kernels.adapt(48)
    assert kernels.hot_set.experts.tolist() == [[0, 1], [3, 6], [3, 6]]
    assert read_prompt([0, 1]) == [3, 2, 1] * 4 + [6] * 2  # neighbours go together, and the first layer comes last
    read_prompt([0, 1], layers[:1])  # as if it had failed there
    read_prompt([0, 1])
    assert len(products) == 20


def test_the_cpu_waits_for_each_flag_and_answers_it(host):
    sent, answered, abandoned = torch.zeros(3, 1, dtype=torch.int32)
    x, seen = torch.zeros(1, 1), []

    def step():
        for _ in range(3):
            host.await_flag(sent, abandoned, 200)
            host.add_weighted(torch.ones(1, 1), torch.ones(1, 1), x)
            host.raise_flag(answered)

    cpu = threading.Thread(target=host.record(step))
    cpu.start()
    for value in (10, 20, 30):
        x[:], answered[:] = value, 0
        sent[:] = 1
        while not answered:
            cpu.join(0.001)
        seen.append(x.item())
    cpu.join()
    assert (seen, sent.item(), abandoned.item()) == ([11, 21, 31], 0, 0)


def test_the_cpu_gives_up_a_silent_gpu_once(host):
    sent, abandoned = torch.zeros(2, 1, dtype=torch.int32)
    host.await_flag(sent, abandoned, 0.001)
    assert abandoned.item() == 1
    host.await_flag(sent, abandoned, 1e6)


def run_hot_set(hot, odds, tokens, generator):
    """The swaps in so many tokens that each choose 8 experts."""
    swaps = 0
    for _ in range(tokens // 16):
        hot.observe(generator.multinomial(16 * 8, odds))
        swaps += len(hot.adapt(most=100))
    return swaps


def test_the_hot_set_follows_the_subject():
    generator, hot, zipf = np.random.default_rng(0), HotSet(4, 128, 32), 1 / np.arange(4, 132)
    for _ in range(3):
        odds = generator.permuted(np.tile(zipf / zipf.sum(), (4, 1)), axis=1)
        run_hot_set(hot, odds, 1024, generator)
        assert all(len(set(layer)) == 32 for layer in hot.experts.tolist())
        assert np.take_along_axis(odds, hot.experts, 1).sum(1).mean() > 0.95 * zipf[:32].sum() / zipf.sum()


def test_chance_alone_moves_few_experts():
    swaps = run_hot_set(HotSet(48, 128, 32), np.full((48, 128), 1 / 128), 2048, np.random.default_rng(0))
    assert swaps < 0.5 * 2048  # of the 288 that the CPU reads for each token


def test_the_swaps_that_gain_most_come_first():
    hot = HotSet(2, 4, 2)
    hot.observe(np.array([[61, 0, 30, 0], [0, 1, 40, 50]]))
    assert hot.adapt(most=2) == [(1, 0, 3), (1, 1, 2)]
    assert hot.adapt(most=2) == [(0, 1, 2)]
    assert hot.adapt(most=2) == []


def test_a_long_prompt_is_not_remembered_for_longer_than_a_short_one():
    hot = HotSet(1, 4, 1)
    hot.observe(np.array([[100_000, 0, 0, 0]]))
    hot.observe(np.array([[0, 0, 256, 0]]))
    assert hot.adapt(most=1) == [(0, 0, 2)]
