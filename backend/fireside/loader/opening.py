"""From a model's name to a checkpoint whose every shape has been checked, and none of whose weights has been read."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from fireside.checkpoints.checkpoint import HEAD, Checkpoint, StoredMatrix, list_matrices
from fireside.checkpoints.folder import FolderCheckpoint
from fireside.checkpoints.generation_config import read_sampling_defaults
from fireside.checkpoints.mixing import MixedCheckpoint, parse_mix
from fireside.checkpoints.source import Synthetic, display_name, find_weights, home_of
from fireside.loader.quantize_on_load import NarrowedCheckpoint
from fireside.loader.synthetic import SyntheticCheckpoint
from fireside.model import rope
from fireside.model.lora import Adapter, held_bytes, highest_rank, open_adapters
from fireside.options import ModelOptions
from fireside.placement.estimate import MemoryEstimate, narrowed_bits
from fireside.progress import OnProgress


class OpenModel:
    def __init__(self, model: str | Synthetic, options: ModelOptions, on_progress: OnProgress) -> None:
        """`model` is a folder, a file or a Hugging Face id, which is downloaded if need be."""
        self._options = options
        self._notes: list[str] = []
        self.sampling_defaults: dict[str, float | int] = {}
        if isinstance(model, Synthetic):
            self.name, self.path = f"synthetic {model.shape}", ""
            self.checkpoint: Checkpoint = SyntheticCheckpoint(model, copies=options.kernels == "reference")
        else:
            weights = find_weights(model, on_progress)
            self.name, self.path = display_name(weights), str(home_of(weights))
            self.checkpoint = self._open_files(weights, on_progress)
            self.sampling_defaults = read_sampling_defaults(home_of(weights))

        config = self.checkpoint.config
        self.config = replace(config, rope=rope.apply_options(config.rope, options, config.head_size))
        self.matrices = list_matrices(self.checkpoint)
        self.adapters: dict[str, Adapter] = open_adapters(options.lora, self.config)
        parts = self.checkpoint.parts if isinstance(self.checkpoint, MixedCheckpoint) else (self.checkpoint,)
        self._narrowed = [part for part in parts if isinstance(part, NarrowedCheckpoint)]

    @property
    def typical(self) -> StoredMatrix:
        """A matrix quantised as most of the layers' are."""
        in_layers = [matrix for name, matrix in self.matrices.items() if name != HEAD]
        counts = Counter((matrix.bits, matrix.group_size) for matrix in in_layers)
        return max(in_layers, key=lambda matrix: counts[matrix.bits, matrix.group_size])

    @property
    def act_order(self) -> bool:
        return any(matrix.act_order for matrix in self.matrices.values())

    @property
    def needs(self) -> MemoryEstimate:
        typical, adapters, matrices = self.typical, list(self.adapters.values()), self.matrices
        gates = {name: matrix for name, matrix in matrices.items() if name.endswith("mlp.gate_proj")}
        unlike = any(gate.nbytes != matrices[name.replace("gate_", "up_")].nbytes for name, gate in gates.items())
        return MemoryEstimate(
            config=self.config,
            matrix_bytes={name: matrix.nbytes for name, matrix in matrices.items()},
            head_bytes=matrices[HEAD].nbytes,
            adapter_bytes=held_bytes(adapters, self.config) // self.config.layers,
            split_gate=unlike or bool(adapters),
            low_rank=highest_rank(adapters, self.config),
            act_order_group=typical.group_size if self.act_order else None,
            can_narrow=typical.bits == 16 or (bool(self._narrowed) and typical.bits > 4),
            ranks=self._options.tensor_parallel,
        )

    def prepare(self, device: torch.device, on_progress: OnProgress) -> bool:
        """Must come before any reading. Says whether reading will also have to quantise."""
        for part in self._narrowed:
            part.prepare(device, on_progress)
        return any(not part.has_cached() for part in self._narrowed)

    def notes(self, context: int) -> list[str]:
        """For the user; complete once every matrix has been read."""
        return [*self._notes, *self.checkpoint.notes, *self._reach_notes(context)]

    def _open_files(self, weights: Path, on_progress: OnProgress) -> Checkpoint:
        options, checkpoint = self._options, _open(weights)
        all_quantized = _is_quantized(checkpoint)
        checkpoint = _at_width(checkpoint, weights, options)
        if options.mix_layers:
            layers, other_model = parse_mix(options.mix_layers, checkpoint.config.layers)
            other_weights = find_weights(other_model, on_progress)
            other = _open(other_weights)
            all_quantized &= _is_quantized(other)
            checkpoint = MixedCheckpoint(checkpoint, _at_width(other, other_weights, options), layers, other_model)
        if all_quantized and options.bits != "auto":
            self._notes.append("It runs at the width of its file: --bits applies to unquantised checkpoints.")
        return checkpoint

    def _reach_notes(self, context: int) -> list[str]:
        own, options = self.config.rope, self._options
        scaled = own.factor * own.original_max_position_embeddings
        reach = int(max(self.config.trained_context, scaled if own.factor > 1 else 0) * own.compression)
        if context <= reach or options.rope_alpha or options.rope_theta:
            return []
        return [f"The model was made for {reach} tokens and may ramble past them; --rope-alpha stretches its reach."]


def _open(weights: Path) -> Checkpoint:
    if weights.suffix != ".gguf":
        return FolderCheckpoint(weights)
    from fireside.checkpoints.gguf import GgufCheckpoint  # The gguf package is slow to import.

    return GgufCheckpoint(weights)


def _is_quantized(checkpoint: Checkpoint) -> bool:
    return any(matrix.bits < 16 for matrix in list_matrices(checkpoint).values())


def _at_width(checkpoint: Checkpoint, weights: Path, options: ModelOptions) -> Checkpoint:
    bits = narrowed_bits(options, checkpoint.config)
    return checkpoint if bits == 16 or _is_quantized(checkpoint) else NarrowedCheckpoint(checkpoint, bits, weights)
