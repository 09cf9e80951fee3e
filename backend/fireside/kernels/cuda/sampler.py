"""Samples tokens on the GPU. See `fireside.kernels.sampling.DeviceSampler`."""

import struct
from array import array
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fireside.kernels.cuda.compiler import compile_in_background
from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import ceil_div, kernel
from fireside.kernels.paging import SLOTS
from fireside.kernels.sampling import MAX_ALTERNATIVES, PENDING_LAUNCHES, DeviceSampling, Draw, Sample

CHUNK_TOKENS = 1024
# A longer copy goes to another engine of the GPU, and if programs share the card, 300 µs can pass before it resumes.
INLINE_COPY_BYTES = 512
SCORE_TOKENS = kernel("score_tokens", 8, 0, CHUNK_TOKENS=CHUNK_TOKENS, MAX_ALTERNATIVES=MAX_ALTERNATIVES)
SAMPLE_TOKEN = kernel("sample_token", 32, 0, CHUNK_TOKENS=CHUNK_TOKENS, MAX_ALTERNATIVES=MAX_ALTERNATIVES)

# The structs of csrc/cuda/sampling.cuh.
_SETTINGS = struct.Struct("I8i13f")
_DRAW = struct.Struct("P5if")
_SUMMARY_BYTES = 32
_RESULT = np.dtype(
    {
        "names": ["token", "surprise", "logprob", "likeliest", "logprobs"],
        "formats": ["i4", "f4", "f4", f"{MAX_ALTERNATIVES}i4", f"{MAX_ALTERNATIVES}f4"],
    }
)


class _Configured(NamedTuple):
    settings: DeviceSampling
    on_device: Tensor


class CudaSampler:
    def __init__(self, queue: Queue, token_table: Tensor, spellings: Sequence[bytes], end_ids: Container[int]) -> None:
        self._queue, self._token_table, self._device = queue, token_table, queue.device
        compile_in_background([SAMPLE_TOKEN, SCORE_TOKENS], queue.target)  # while the model's own kernels compile
        starts = np.cumsum([0, *map(len, spellings)], dtype=np.int32)
        self._spellings = self._constant(starts.tobytes()), self._constant(b"".join(spellings) + b"\0")
        self._ends_line = self._constant(bytes(b"\n" in text or i in end_ids for i, text in enumerate(spellings)))
        self._slots: dict[int, _Configured] = {}
        self._masks = self._bytes(SLOTS, ceil_div(len(spellings), CHUNK_TOKENS) * CHUNK_TOKENS // 8)
        self._draws = self._bytes(SLOTS * _DRAW.size)
        # Pending launches take turns in these. The kernel writes its results straight to the host.
        self._turns = cycle(range(PENDING_LAUNCHES))
        self._host_draws = torch.empty(PENDING_LAUNCHES, len(self._draws), dtype=torch.uint8, pin_memory=True).unbind()
        self._results = torch.zeros(PENDING_LAUNCHES * SLOTS * _RESULT.itemsize, dtype=torch.uint8, pin_memory=True)
        self._host_results = self._results.numpy().view(_RESULT)
        self._events = [torch.cuda.Event() for _ in range(PENDING_LAUNCHES)]  # type: ignore[no-untyped-call]
        self._replays: dict[tuple[int | None, ...], Callable[[], None]] = {}

    def configure(self, slot: int, settings: DeviceSampling) -> None:
        if slot not in self._slots or self._slots[slot].settings is not settings:
            self._slots[slot] = _Configured(settings, _pinned(_encode(settings)).to(self._device, non_blocking=True))

    def launch(
        self, logits: Tensor, draws: Sequence[Draw], positions: Tensor | None = None
    ) -> Callable[[], list[Sample]]:
        turn, masks, wanted = next(self._turns), list[bytes](), list[int | None]()
        first, host_draws, vocabulary = turn * SLOTS, self._host_draws[turn], logits.shape[1]
        packed = host_draws.numpy().data
        for index, (row, slot, position, mask, limit) in enumerate(draws):
            (settings, on_device), own_mask = self._slots[slot], -1 if mask is None else len(masks)
            fields = on_device.data_ptr(), row, slot, position, first + index, own_mask, limit
            _DRAW.pack_into(packed, index * _DRAW.size, *fields)
            wanted.append(settings.logprobs and min(settings.logprobs, vocabulary))
            if mask is not None:
                masks.append(np.packbits(mask, bitorder="little").tobytes().ljust(self._masks.shape[1], b"\0"))
        for start in range(0, len(draws) * _DRAW.size, INLINE_COPY_BYTES):
            part = slice(start, start + INLINE_COPY_BYTES)
            self._draws[part].copy_(host_draws[part], non_blocking=True)
        if masks:
            self._masks[: len(masks)].view(-1).copy_(_pinned(b"".join(masks)), non_blocking=True)
        key = (
            logits.data_ptr(),
            logits.stride(0),
            vocabulary,
            len(draws),
            None if positions is None else positions.data_ptr(),
        )
        if key not in self._replays:
            self._replays[key] = self._queue.record(partial(self._sample, logits, len(draws), positions))
        self._replays[key]()
        self._events[turn].record(torch.cuda.current_stream(self._device))
        return partial(self._read, turn, wanted)

    def _sample(self, logits: Tensor, draws: int, positions: Tensor | None) -> None:
        queue, table, chunks = self._queue, self._token_table, ceil_div(logits.shape[1], CHUNK_TOKENS)
        scores = queue.scratch("scores", 4 * draws * chunks * CHUNK_TOKENS)
        shared = (logits, logits.stride(0), logits.shape[1], self._draws, positions, table, table.stride(0))
        shared_and_scratch = (*shared, scores, queue.scratch("summaries", _SUMMARY_BYTES * draws * chunks))
        masks = self._masks, self._masks.stride(0)
        queue.launch(SCORE_TOKENS, (chunks, draws), *shared_and_scratch, *masks, *self._spellings)
        queue.launch(SAMPLE_TOKEN, (draws,), *shared_and_scratch, self._ends_line, self._results)

    def _read(self, turn: int, alternatives: list[int | None]) -> list[Sample]:
        self._events[turn].synchronize()
        results = self._host_results[turn * SLOTS :][: len(alternatives)]
        samples = list(map(Sample, *(results[field].tolist() for field in ("token", "surprise", "logprob"))))
        for index, count in enumerate(alternatives):
            if count:
                tokens, logprobs = (results[field][index, :count].tolist() for field in ("likeliest", "logprobs"))
                samples[index] = samples[index]._replace(alternatives=list(zip(tokens, logprobs, strict=True)))
        return samples

    def _bytes(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.uint8, device=self._device)

    def _constant(self, data: bytes) -> Tensor:
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(self._device)


def _pinned(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).pin_memory()


def _encode(settings: DeviceSampling) -> bytes:
    fields = _SETTINGS.pack(
        settings.seed,
        settings.prompt_tokens,
        settings.top_k,
        settings.repetition_range,
        settings.repetition_decay,
        settings.dry_allowed_length,
        settings.dry_range,
        -1 if settings.logprobs is None else settings.logprobs,
        len(settings.biases),
        settings.temperature,
        settings.top_p,
        settings.min_p,
        settings.typical,
        settings.repetition_penalty,
        settings.presence_penalty,
        settings.frequency_penalty,
        settings.dry_multiplier,
        settings.dry_base,
        settings.mirostat_tau,
        settings.mirostat_eta,
        settings.xtc_probability,
        settings.xtc_threshold,
    )
    breakers = [number for breaker in settings.breakers for number in (len(breaker), *breaker)]
    lists = array("i", settings.biases), array("f", settings.biases.values()), array("i", [*breakers, 0])
    return b"".join([fields, *lists])
