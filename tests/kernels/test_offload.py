"""What can be checked of offloading with no GPU. NumPy stands in for the two kernels that only move bits."""

import ctypes
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fireside.kernels.cpu import CpuKernels
from fireside.kernels.cuda import packing
from fireside.kernels.cuda.target import Target
from fireside.kernels.offload import held as held_module
from fireside.kernels.offload.held import Holder
from fireside.kernels.offload.hot_set import HotSet
from fireside.kernels.offload.streaming import pieces_of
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


def transcode(held, piece):
    """For each of the piece's places, its bands of tiles."""
    staged = np.frombuffer(b"".join(ctypes.string_at(*run) for run in piece.copies), np.uint32)
    transcoder = held.transcoders[held.order[piece.places.start]]
    sources, masks, inverted = (each.numpy() for each in transcoder[2:])
    band_words, words, turns = transcoder.band_bytes // 4, sources // 32, sources % 32
    words = np.where(words < band_words, words, words - band_words + piece.matrix_bytes // 8)
    for matrix in staged.reshape(len(piece.places), -1):
        bits = matrix[band_words * np.arange(len(piece.bands))[:, None, None] + words]
        moved = (bits << turns | bits >> -turns % 32) & masks
        yield (np.bitwise_xor.reduce(moved, axis=1) ^ inverted).tobytes()


QUEUE = SimpleNamespace(device=torch.device("cpu"), target=Target(90, 132, 227 * 1024), launch=repack)


@pytest.fixture
def hold(monkeypatch):
    def uploader(pieces, _):
        rows = torch.cat(list(pieces))
        return SimpleNamespace(row_bytes=rows[0].nbytes, upload=lambda ranges: rows[[i for own in ranges for i in own]])

    monkeypatch.setattr(packing, "RowUploader", uploader)
    monkeypatch.setattr(packing, "_allocate", lambda _, nbytes: torch.empty(nbytes, dtype=torch.uint8))
    monkeypatch.setattr(held_module, "pin", lambda *_: None)
    return lambda kernels, *arguments: Holder(QUEUE, kernels).hold(*arguments)


@pytest.fixture(scope="module")
def host():
    return CpuKernels(1)


def assert_streams_as_it_packs(held, weights, gate, staging_bytes=2**20):
    found = dict.fromkeys(held.streamed_places, b"")
    for piece in pieces_of(held, held.streamed_places, staging_bytes):
        assert sum(size for _, size in piece.copies) <= staging_bytes
        for place, bands in zip(piece.places, transcode(held, piece), strict=True):
            found[place] += bands
    for place, tiles in found.items():
        expected = packing.pack(QUEUE, weights[held.order[place]], gate)
        assert held.card[held.order[place]].layout == expected.layout
        assert tiles[: expected.layout.nbytes] == expected.tiles[: expected.layout.nbytes].numpy().tobytes()


@pytest.mark.parametrize("name", [name for name in BY_NAME if name != "TQ1_0"])
def test_strips_of_every_type_become_its_tiles(hold, host, name):
    weights = [block_weight(32, 256, name)]
    assert_streams_as_it_packs(hold(host, weights, None, 0), weights, None)


@pytest.mark.parametrize(("gate", "staging_bytes"), [("silu", 2**20), ("silu", 7000), (None, 7000)])
def test_the_strips_of_every_instruction_set_do(hold, cpu_kernels, gate, staging_bytes):
    weights = [block_weight(112, 160, "Q5_1") for _ in range(2)]  # it ends inside a tile, and if gated inside a band
    assert_streams_as_it_packs(hold(cpu_kernels, weights, gate, 0), weights, gate, staging_bytes)


def test_experts_in_formats_of_their_own(hold, host):
    blocks = replace(block_weight(32, 256, "F8_E4M3"), scales=torch.rand(32, 2), scale_columns=128)
    weights = [quantized_weight(32, 256, 3, 64, offsets=True, order=True), dense_weight(32, 256), blocks]
    weights += [quantized_weight(32, 256, bits, 16) for bits in (4, 4, 8)]
    assert_streams_as_it_packs(hold(host, weights, "silu", 0), weights, "silu")


def test_only_absent_experts_are_sent_and_neighbours_by_one_copy(hold, host):
    weights = [block_weight(32, 256, "Q4_K") for _ in range(8)]
    held = hold(host, weights, None, 2)
    held.order, size = [6, 2, 0, 1, 3, 4, 5, 7], weights[0].nbytes
    pieces = pieces_of(held, held.streamed_places, 4 * size)
    assert [[nbytes / size for _, nbytes in piece.copies] for piece in pieces] == [[2, 2], [1, 1]]
    assert_streams_as_it_packs(held, weights, None, 4 * size)
    assert held.nbytes == 8 * size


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
