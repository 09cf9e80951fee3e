"""Reads a short text through an unquantised model, a layer at a time, to learn which inputs matter most."""

import contextlib
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor

from fireside.checkpoints.checkpoint import SITES, Checkpoint, list_matrices
from fireside.checkpoints.files import read_json
from fireside.host_memory import return_freed_memory
from fireside.kernels.interface import Norm
from fireside.kernels.reference import ReferenceKernels, ReferenceMatrix, ReferenceStack, normalize
from fireside.kernels.weights import embedding_rows
from fireside.model.assembly import Assembler
from fireside.model.direct import single_layer_context
from fireside.model.ops import execute
from fireside.model.shards import Shard
from fireside.progress import OnProgress, Progress

_TOKENS = 512


class ListeningKernels(ReferenceKernels):
    def __init__(self, device: torch.device, summarize: Callable[[Tensor], Tensor]) -> None:
        super().__init__(device)
        self._summarize = summarize
        self.heard: dict[tuple[int, int], Tensor] = {}  # once for each input, however many matrices read it

    def linear(
        self, x: Tensor, matrix: ReferenceMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        seen = normalize(x, norm)
        self.heard[id(x), id(norm)] = self._summarize(seen)
        super().linear(seen, matrix, out, add=add)

    def grouped_gemm(
        self,
        x: Tensor,
        stack: ReferenceStack,
        choices: Tensor,
        out: Tensor,
        *,
        norm: Norm | None = None,
        add: bool = False,
    ) -> None:
        # The router has heard the experts' input. Each sees too little of the text to judge its inner values by.
        self.heard.setdefault((id(x), id(norm)), self._summarize(torch.ones_like(x)))
        super().grouped_gemm(x, stack, choices, out, norm=norm, add=add)


def measure_inputs(
    checkpoint: Checkpoint, tokens: list[int], device: torch.device, on_progress: OnProgress
) -> dict[str, Tensor]:
    """The mean square of every input to the layers' matrices, under keys such as "0.qkv"."""
    config, kernels = checkpoint.config, ListeningKernels(device, lambda inputs: inputs.square().mean(0).cpu())
    assembler = Assembler(checkpoint, Shard(config), list_matrices(checkpoint), kernels, len(tokens))
    context = single_layer_context(config, kernels, len(tokens))
    context.scratch.hidden.copy_(embedding_rows(checkpoint.embedding(), torch.tensor(tokens)) * config.embedding_scale)

    squares: dict[str, Tensor] = {}
    for index in range(config.layers):
        on_progress(Progress("calibrating", index, config.layers))
        kernels.heard.clear()
        execute(assembler.layer(index).ops(kernels, context))
        squares |= {f"{index}.{site}": heard for site, heard in zip(SITES, kernels.heard.values(), strict=True)}
        return_freed_memory()
    return squares


def calibration_tokens(folder: Path, vocabulary: int) -> list[int]:
    """A mixture of prose, chat, code and languages, if the folder has a tokenizer.json to spell it with."""
    text = resources.files(__package__).joinpath("calibration.txt").read_text("utf-8")
    # The tokenizers library raises plain Exceptions. A faulty file is reported where the tokenizer is loaded.
    with contextlib.suppress(Exception):
        tokenizer = Tokenizer.from_str(json.dumps(read_json(folder / "tokenizer.json")))
        tokenizer.no_padding()
        tokenizer.enable_truncation(_TOKENS)
        tokens: list[int] = tokenizer.encode(text).ids
        if max(tokens) < vocabulary:
            return tokens
    # Vocabularies run from common tokens to rare ones, so ids drawn by Zipf's law do nearly as well.
    draws = torch.rand(_TOKENS - 1, generator=torch.Generator().manual_seed(0))
    return [token % vocabulary for token in [1, *(20 * (vocabulary / 20) ** draws).int().tolist()]]
