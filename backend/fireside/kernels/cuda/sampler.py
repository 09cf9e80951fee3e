"""Samples tokens on the GPU. See `fireside.kernels.sampling.DeviceSampler`."""

import struct
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import ceil_div, kernel
from fireside.kernels.paging import SLOTS
from fireside.kernels.sampling import (
    MAX_ALTERNATIVES,
    MAX_BIASES,
    MAX_BREAKER_BYTES,
    PENDING_LAUNCHES,
    DeviceSampling,
    Draw,
    Sample,
)

CHUNK_TOKENS = 1024
_SIZES = {"MAX_BIASES": MAX_BIASES, "MAX_BREAKER_BYTES": MAX_BREAKER_BYTES, "MAX_ALTERNATIVES": MAX_ALTERNATIVES}
SCORE_TOKENS = kernel("score_tokens", 16, 0, CHUNK_TOKENS=CHUNK_TOKENS, **_SIZES)
SAMPLE_TOKEN = kernel("sample_token", 32, 0, CHUNK_TOKENS=CHUNK_TOKENS, **_SIZES)

# The structs of csrc/cuda/sampling.cuh.
_SETTINGS = struct.Struct(f"I8i13f{MAX_BREAKER_BYTES}s{4 * MAX_BIASES}s{4 * MAX_BIASES}s")
_DRAW = struct.Struct("5if")
_RESULT = np.dtype(f"i4, f4, f4, {MAX_ALTERNATIVES}i4, {MAX_ALTERNATIVES}f4")


class CudaSampler:
    def __init__(self, queue: Queue, token_table: Tensor, spellings: Sequence[bytes], end_ids: Container[int]) -> None:
        self._queue, self._token_table, self._device = queue, token_table, queue.device
        starts = np.cumsum([0, *map(len, spellings)], dtype=np.int32)
        self._spellings = self._constant(starts.tobytes()), self._constant(b"".join(spellings) + b"\0")
        self._ends_line = self._constant(bytes(b"\n" in text or i in end_ids for i, text in enumerate(spellings)))
        self._settings = self._bytes(SLOTS, _SETTINGS.size)
        self._slot_settings: dict[int, DeviceSampling] = {}
        self._masks = self._bytes(SLOTS, ceil_div(len(spellings), CHUNK_TOKENS) * CHUNK_TOKENS // 8)
        self._draws = self._bytes(SLOTS * _DRAW.size)
        # Pending launches take turns in these. The kernel writes its results straight to the host.
        self._turns = cycle(range(PENDING_LAUNCHES))
        self._host_draws = torch.empty(PENDING_LAUNCHES, len(self._draws), dtype=torch.uint8, pin_memory=True).unbind()
        self._results = torch.zeros(PENDING_LAUNCHES * SLOTS * _RESULT.itemsize, dtype=torch.uint8, pin_memory=True)
        self._host_results = self._results.numpy().view(_RESULT)
        self._events = [torch.cuda.Event() for _ in range(PENDING_LAUNCHES)]  # type: ignore[no-untyped-call]
        self._replays: dict[tuple[int, int, int, int], Callable[[], None]] = {}

    def configure(self, slot: int, settings: DeviceSampling) -> None:
        if self._slot_settings.get(slot) is not settings:
            self._slot_settings[slot] = settings
            self._settings[slot].copy_(_pinned(_encode(settings)), non_blocking=True)

    def launch(self, logits: Tensor, draws: Sequence[Draw]) -> Callable[[], list[Sample]]:
        turn, masks = next(self._turns), list[bytes]()
        first, host_draws = turn * SLOTS, self._host_draws[turn]
        packed = host_draws.numpy().data
        for index, (row, slot, position, mask, limit) in enumerate(draws):
            own_mask = -1 if mask is None else len(masks)
            _DRAW.pack_into(packed, index * _DRAW.size, row, slot, position, first + index, own_mask, limit)
            if mask is not None:
                masks.append(np.packbits(mask, bitorder="little").tobytes().ljust(self._masks.shape[1], b"\0"))
        self._draws.copy_(host_draws, non_blocking=True)
        if masks:
            self._masks[: len(masks)].view(-1).copy_(_pinned(b"".join(masks)), non_blocking=True)
        key = logits.data_ptr(), logits.stride(0), logits.shape[1], len(draws)
        if key not in self._replays:
            self._replays[key] = self._queue.record(partial(self._sample, logits, len(draws)))
        self._replays[key]()
        self._events[turn].record(torch.cuda.current_stream(self._device))
        wanted = [self._slot_settings[draw.slot].logprobs for draw in draws]
        return partial(self._read, turn, [count and min(count, logits.shape[1]) for count in wanted])

    def _sample(self, logits: Tensor, draws: int) -> None:
        queue, table, chunks = self._queue, self._token_table, ceil_div(logits.shape[1], CHUNK_TOKENS)
        scores, noise = (queue.scratch(purpose, 4 * draws * chunks * CHUNK_TOKENS) for purpose in ("scores", "noise"))
        shared = (logits, logits.stride(0), logits.shape[1], self._draws, table, table.stride(0), self._settings)
        shared_and_scratch = (*shared, scores, noise, queue.scratch("bests", 8 * draws * chunks))
        masks = self._masks, self._masks.stride(0)
        queue.launch(SCORE_TOKENS, (chunks, draws), *shared_and_scratch, *masks, *self._spellings)
        queue.launch(SAMPLE_TOKEN, (draws,), *shared_and_scratch, self._ends_line, self._results)

    def _read(self, turn: int, alternatives: list[int | None]) -> list[Sample]:
        self._events[turn].synchronize()
        samples, results = [], self._host_results[turn * SLOTS :][: len(alternatives)].tolist()
        for (token, surprise, logprob, likeliest, logprobs), count in zip(results, alternatives, strict=True):
            ranked = list(zip(likeliest[:count].tolist(), logprobs.tolist(), strict=False)) if count else []
            samples.append(Sample(token, surprise, logprob, ranked))
        return samples

    def _bytes(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.uint8, device=self._device)

    def _constant(self, data: bytes) -> Tensor:
        return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(self._device)


def _pinned(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).pin_memory()


def _encode(settings: DeviceSampling) -> bytes:
    return _SETTINGS.pack(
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
        b"".join(bytes([len(breaker)]) + breaker for breaker in settings.breakers),
        np.array(list(settings.biases), np.int32).tobytes(),
        np.array(list(settings.biases.values()), np.float32).tobytes(),
    )
