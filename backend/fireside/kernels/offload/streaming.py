"""Sends matrices from RAM to the GPU while it works on those before them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import NamedTuple

import torch

from fireside.kernels.cuda.driver import copy_to_device
from fireside.kernels.cuda.packing import Layout
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import LANES, Kernel, ceil_div, kernel
from fireside.kernels.offload.held import Held
from fireside.kernels.offload.transcoding import BAND_OUTPUTS
from fireside.kernels.paging import STAGING_BYTES

_WARPS = 8
_THREAD_BANDS = 16  # for which a thread reads its moves once


class Piece(NamedTuple):
    """As much as is staged at once: some whole matrices of one layout, or some bands of one."""

    places: range
    bands: range
    copies: list[tuple[int, int]]  # the address and the size of each run of RAM, which are staged end to end
    matrix_bytes: int  # when staged


def _pieces_of(held: Held, places: range) -> Iterator[Piece]:
    def form(place: int) -> tuple[Layout, int]:
        """A launch has one transcoder, and the stack's table for one layout, in which the others are null."""
        return held.card[held.order[place]].layout, id(held.transcoders[held.order[place]])

    for (layout, _), alike in groupby(places, form):
        run = list(alike)
        first = held.order[run[0]]
        size, band_bytes = len(held.host[first].packed), held.transcoders[first].band_bytes
        bands, halves = range(ceil_div(layout.outputs, BAND_OUTPUTS)), 1 + bool(layout.gate)
        if size <= STAGING_BYTES:
            for own in _batches(range(run[0], run[-1] + 1), STAGING_BYTES // size):
                yield Piece(own, bands, _joined([held.addresses[held.order[place]] for place in own], size), size)
            continue
        for place in run:
            for own in _batches(bands, STAGING_BYTES // (halves * band_bytes)):
                start, length = held.addresses[held.order[place]] + own.start * band_bytes, len(own) * band_bytes
                copies = [(start + half * size // 2, length) for half in range(halves)]
                yield Piece(range(place, place + 1), own, copies, halves * length)


def plan_transcode(moves: int) -> Kernel:
    return kernel("transcode", _WARPS, MOVES=moves, THREAD_BANDS=_THREAD_BANDS)


class Streamer:
    """Products use two buffers in turn, and each is refilled as soon as its product has run.

    Between steps they hold the first two, so a prompt starts at once, and decode runs those two on the GPU.
    """

    def __init__(self, queue: Queue, products: Sequence[Held]) -> None:
        """`products` are in the order in which a step uses them."""
        self._queue, self._products, device = queue, products, queue.device
        self._indices = {held: index for index, held in enumerate(products)}
        buffer_sizes = [
            max((len(held.streamed_places) * held.place_bytes for held in products[parity::2]), default=0)
            for parity in (0, 1)
        ]
        sizes = [STAGING_BYTES] * 2 + buffer_sizes + [held.slots * held.place_bytes for held in products]
        parts = torch.split(torch.zeros(sum(sizes), dtype=torch.uint8, device=device), sizes)
        # While one stream transcodes, the other copies. They go first, or the bus would idle behind a long product.
        self._streams = [(torch.cuda.Stream(device, priority=-1), staging) for staging in parts[:2]]  # type: ignore[no-untyped-call]
        for stream, staging in self._streams:
            staging.record_stream(stream)  # all the parts are one allocation
        self._contents: list[Held | None] = [None, None]
        self._arrivals: list[list[torch.cuda.Event]] = [[], []]
        for index, (held, slots) in enumerate(zip(products, parts[4:], strict=True)):
            held.lay_out(slots, parts[2 + index % 2])
        self.fill([(held, range(held.slots)) for held in products])
        self.rewind()

    def is_first(self, held: Held) -> bool:
        return self._indices[held] < 2

    def rewind(self) -> None:
        """Makes sure of the first two, even after a step that failed half-way."""
        for held in self._products[:2]:
            self._await(held)

    @contextmanager
    def holding(self, held: Held, moves_on: bool) -> Iterator[None]:
        """Kernels that are launched inside find all of its matrices on the GPU. Its buffer then moves on, or stays."""
        self._await(held)
        yield
        if moves_on:
            index = self._indices[held]
            self._request(self._products[index + 2 if index + 2 < len(self._products) else index % 2])

    def fill(self, wanted: Sequence[tuple[Held, range]]) -> None:
        """Those places hold their matrices for whatever is launched next."""
        self._wait(self._send(wanted))

    def _await(self, held: Held) -> None:
        self._request(held)
        self._wait(self._arrivals[self._indices[held] % 2])

    def _request(self, held: Held) -> None:
        buffer = self._indices[held] % 2
        if self._contents[buffer] is not held:
            self._wait(self._arrivals[buffer])
            self._contents[buffer] = None  # if sending fails
            self._arrivals[buffer] = self._send([(held, held.streamed_places)])
            self._contents[buffer] = held

    def _wait(self, arrivals: list[torch.cuda.Event]) -> None:
        while arrivals:
            torch.cuda.current_stream(self._queue.device).wait_event(arrivals.pop())

    def _send(self, wanted: Sequence[tuple[Held, range]]) -> list[torch.cuda.Event]:
        """It starts once all that has been launched has run, which may still read those places."""
        main = torch.cuda.current_stream(self._queue.device)
        launched = main.record_event()
        for stream, _ in self._streams:
            stream.wait_event(launched)
        with torch.cuda.stream(main):  # which puts it back afterwards
            for held, places in wanted:
                for piece in _pieces_of(held, places):
                    self._streams.reverse()
                    stream, staging = self._streams[0]
                    torch.cuda.set_stream(stream)
                    copy_to_device(staging, piece.copies)
                    self._transcode(held, piece, staging)
        return [stream.record_event() for stream, _ in self._streams]

    def _transcode(self, held: Held, piece: Piece, staging: torch.Tensor) -> None:
        first = held.order[piece.places.start]
        layout, transcoder, bands = held.card[first].layout, held.transcoders[first], piece.bands
        moves, words = transcoder.masks.shape
        grid = ceil_div(words, _WARPS * LANES), ceil_div(len(bands), _THREAD_BANDS), len(piece.places)
        source = (staging, piece.matrix_bytes // 4, transcoder.band_bytes // 4)
        table = (transcoder.sources, transcoder.masks, transcoder.inverted, words, bands.start, len(bands))
        target = (held.stack.tables[layout].matrices, held.device_order, piece.places.start)
        self._queue.launch(
            plan_transcode(moves), grid, *source, *table, *target, layout.nbytes // 4, layout.overrun // 4
        )


def _batches(whole: range, size: int) -> Iterator[range]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


def _joined(addresses: list[int], size: int) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for address in addresses:
        if runs and sum(runs[-1]) == address:
            runs[-1] = runs[-1][0], runs[-1][1] + size
        else:
            runs.append((address, size))
    return runs
