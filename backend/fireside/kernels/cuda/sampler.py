"""Samples tokens on the GPU. See `fireside.kernels.interface.DeviceSampler`."""

import struct

import torch
from torch import Tensor

from fireside.kernels.cuda.queue import Queue
from fireside.kernels.cuda.target import ceil_div, kernel
from fireside.kernels.interface import MAX_DEVICE_BIASES, Batch, DeviceSampling

CHUNK_TOKENS = 1024
SCORE_TOKENS = kernel("score_tokens", 16, MAX_BIASES=MAX_DEVICE_BIASES, CHUNK_TOKENS=CHUNK_TOKENS)
SAMPLE_TOKEN = kernel("sample_token", 32, MAX_BIASES=MAX_DEVICE_BIASES, CHUNK_TOKENS=CHUNK_TOKENS)

_SETTINGS = struct.Struct(f"I5i6f{MAX_DEVICE_BIASES}i{MAX_DEVICE_BIASES}f")  # Settings in csrc/cuda/sampling.cuh


class CudaSampler:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def encode(self, settings: DeviceSampling) -> Tensor:
        unused = [0] * (MAX_DEVICE_BIASES - len(settings.biases))
        encoded = _SETTINGS.pack(
            settings.seed,
            settings.prompt_tokens,
            settings.top_k,
            settings.repetition_range,
            settings.repetition_decay,
            len(settings.biases),
            settings.temperature,
            settings.top_p,
            settings.min_p,
            settings.repetition_penalty,
            settings.presence_penalty,
            settings.frequency_penalty,
            *settings.biases.keys(),
            *unused,
            *settings.biases.values(),
            *unused,
        )
        return torch.frombuffer(bytearray(encoded), dtype=torch.int32)

    def sample(self, logits: Tensor, batch: Batch, settings: Tensor, sampled: Tensor) -> None:
        queue, (rows, vocabulary) = self._queue, logits.shape
        chunks = ceil_div(vocabulary, CHUNK_TOKENS)
        scores, noise = (queue.scratch(purpose, 4 * rows * chunks * CHUNK_TOKENS) for purpose in ("scores", "noise"))
        scored = (scores, noise, queue.scratch("bests", 8 * rows * chunks))
        sequences = (batch.slots, batch.positions, batch.token_table, batch.token_table.stride(0), settings)
        queue.launch(SCORE_TOKENS, (chunks, rows), logits, logits.stride(0), vocabulary, *sequences, *scored)
        queue.launch(SAMPLE_TOKEN, (rows,), *scored, chunks, *sequences, sampled)
