"""Runs text through an unquantised model, a layer at a time, to learn which inputs of each matrix matter most."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from fireside.checkpoints.files import read_json
from fireside.checkpoints.reader import StoredTable
from fireside.host_memory import return_freed_memory
from fireside.kernels.interface import Batch, Kernels, Norm
from fireside.kernels.paging import Span, pages_for
from fireside.kernels.reference import ReferenceKernels, ReferenceMatrix, ReferenceStack, normalize
from fireside.kernels.select import select_kernels
from fireside.kernels.weights import embedding_rows
from fireside.model.cache_spec import AttentionSpec, RecurrentSpec, SharedSpec
from fireside.model.checkpoint import Checkpoint
from fireside.model.context import ForwardContext, Scratch
from fireside.model.decoder import DecoderLayer, InputEmbedding
from fireside.model.layers.block import Buffer, Linear
from fireside.model.ops import execute
from fireside.model.rope import rope_tables
from fireside.model.weight_loader import WeightLoader
from fireside.progress import OnProgress, Progress

_TOKENS = 512
# The first token is an attention sink, whose normalised state is one massive value. Counted once, that value's column
# is rounded so coarsely that what follows a one-token prompt is nonsense. More than this costs the other tokens.
_FIRST_TOKEN_WEIGHT = 0.03


class _ObservedKernels(ReferenceKernels):
    def __init__(self, device: torch.device, products: Kernels[Any] | None) -> None:
        super().__init__(device)
        self._products = products or ReferenceKernels(device)
        self.inputs: dict[int, Tensor] = {}  # by the id of the matrix

    def linear(
        self, x: Tensor, matrix: ReferenceMatrix, out: Tensor, *, norm: Norm | None = None, add: bool = False
    ) -> None:
        self.inputs[id(matrix)] = normalized = normalize(x, norm).clone()
        self._products.linear(normalized, self._products.pack(matrix.weight, matrix.gate), out, add=add)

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
        # An expert sees too little of the text for its intermediate values to be judged.
        self.inputs[id(stack)] = normalize(x, norm) if norm else torch.ones_like(x[:1])
        super().grouped_gemm(x, stack, choices, out, norm=norm, add=add)


class LayerRunner:
    """Runs single layers over a whole sequence, whose hidden states stay in `hidden`, on the reference kernels."""

    def __init__(
        self, checkpoint: Checkpoint, rows: int, device: torch.device, products: Kernels[Any] | None = None
    ) -> None:
        """`products` are other kernels for `linear`, whose activations must be float32."""
        config, self._kernels = checkpoint.config, _ObservedKernels(device, products)
        buffers = [buffer for part in (*config.layers, config.per_layer_embedding) if part for buffer in part.buffers()]
        buffers += [Buffer("gate_up", linear.width) for _, linear in config.linears() if linear.activation]
        scratch = Scratch.allocate(self._kernels, rows, config.hidden_size, buffers)
        self._scratch = replace(scratch, rope_tables=rope_tables(config.ropes(), rows, device))
        positions = torch.arange(rows, dtype=torch.int32, device=device)
        slots, stateless, spans = torch.zeros_like(positions), torch.full_like(positions, -1), [Span(0, 0, rows)]
        self._batch = Batch(
            slots, positions, positions[None], positions[None], rows == 1, spans, None, stateless, stateless
        )
        self._checkpoint, self.hidden = checkpoint, scratch.hidden
        self._caches: dict[int, Tensor] = {}  # those that later layers read

    def embed(self, tokens: list[int]) -> None:
        """From tables of just these tokens' rows, since the whole ones may not fit the device."""
        own = {
            weight: StoredTable(partial(embedding_rows, table.read(), torch.tensor(tokens)), 0)
            for weight, table in self._checkpoint.tables.items()
        }
        loader = WeightLoader(replace(self._checkpoint, tables=own), None, self._kernels)
        InputEmbedding(self._checkpoint.config, loader)(ForwardContext(self._batch, self.hidden, self._scratch))

    def load(self, index: int, checkpoint: Checkpoint) -> Callable[[], dict[str, Tensor]]:
        """A function that runs the layer, and returns the inputs of its matrices by `input_name`."""
        declared, kernels = checkpoint.config.layers[index], self._kernels
        layer = DecoderLayer(declared, WeightLoader(checkpoint, index, kernels))
        context = ForwardContext(self._batch, self._cache(index), self._scratch)

        def run() -> dict[str, Tensor]:
            execute(layer.forward(context))
            inputs, kernels.inputs = kernels.inputs, {}
            return {input_name(linear): inputs[id(layer.packed[linear.name][0])] for linear in declared.linears()}

        return run

    def _cache(self, index: int) -> Tensor:
        specs = self._checkpoint.config.cache_specs
        match specs[index]:
            case SharedSpec(layer):
                return self._caches[layer]
            case RecurrentSpec(floats):
                return self.hidden.new_zeros(1, floats)
            case AttentionSpec(kv_heads, head_size):
                cache = self._kernels.new_cache(1, pages_for(len(self.hidden)), kv_heads, head_size, 16)[0]
                if SharedSpec(index) in specs:
                    self._caches[index] = cache
                return cache


def input_name(linear: Linear) -> str:
    """The same for those of a layer that read one norm's output."""
    return linear.norm or linear.name


def measure_inputs(
    checkpoint: Checkpoint, tokens: list[int], device: torch.device, on_progress: OnProgress
) -> dict[str, Tensor]:
    """The mean square of every input to the layers' matrices, under keys such as "0.ffn_norm".

    After a norm, the first token counts for more than the others.
    """
    # The CPU's kernels multiply 16-bit weights as they are, where PyTorch would first make a float32 copy.
    products = select_kernels("cpu", "auto", None)[0] if device.type == "cpu" else None
    runner, layers = LayerRunner(checkpoint, len(tokens), device, products), len(checkpoint.config.layers)
    runner.embed(tokens)
    squares: dict[str, Tensor] = {}
    for index in range(layers):
        on_progress(Progress("calibrating", index, layers))
        norms = {linear.norm for linear in checkpoint.config.layers[index].linears()}
        for name, x in runner.load(index, checkpoint)().items():
            first = _FIRST_TOKEN_WEIGHT * x[0].square() if name in norms else 0
            squares[f"{index}.{name}"] = (x.square().mean(0) + first).cpu()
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
