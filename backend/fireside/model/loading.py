"""From a model's name to a decoder that is ready to run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from fireside.errors import DeviceError
from fireside.kernels.interface import Kernels
from fireside.kernels.select import free_bytes, select_kernels
from fireside.model import rope
from fireside.model.adapters import held_bytes, open_adapters
from fireside.model.assembly import Assembler
from fireside.model.checkpoint import HEAD, Checkpoint, StoredMatrix, list_matrices
from fireside.model.config import ModelConfig
from fireside.model.decoder import Decoder
from fireside.model.formats.folder import FolderCheckpoint
from fireside.model.generation import read_sampling_defaults
from fireside.model.info import ModelInfo
from fireside.model.memory import Budget, choose_context, narrowed_bits, return_freed_memory
from fireside.model.mixing import MixedCheckpoint, parse_mix
from fireside.model.narrowing import NarrowedCheckpoint
from fireside.model.options import ModelOptions
from fireside.model.source import display_name, find_weights, home_of
from fireside.progress import OnProgress, Progress, ignore_progress


def load_model(
    model: str, options: ModelOptions, on_progress: OnProgress = ignore_progress
) -> tuple[Decoder, ModelInfo]:
    """`model` is a folder, a file or a Hugging Face id."""
    # A wrong device should be found out before a long download.
    kernels, notes = select_kernels(options.device, options.kernels, options.threads)
    weights = find_weights(model, on_progress)
    checkpoint = _open(weights)
    defaults = read_sampling_defaults(home_of(weights))

    all_quantized = _is_quantized(checkpoint)
    checkpoint = _at_width(checkpoint, weights, options)
    if options.mix_layers:
        layers, other_model = parse_mix(options.mix_layers, checkpoint.config.layers)
        other_weights = find_weights(other_model, on_progress)
        other = _open(other_weights)
        all_quantized &= _is_quantized(other)
        checkpoint = MixedCheckpoint(checkpoint, _at_width(other, other_weights, options), layers, other_model)
    if all_quantized and options.bits != "auto":
        notes += ("It runs at the width of its file: --bits applies to unquantised checkpoints.",)

    decoder, info = load_checkpoint(checkpoint, kernels, options, on_progress)
    return decoder, msgspec.structs.replace(
        info,
        name=display_name(weights),
        path=str(home_of(weights)),
        sampling_defaults=defaults,
        notes=notes + info.notes,
    )


def load_checkpoint(
    checkpoint: Checkpoint, kernels: Kernels[Any], options: ModelOptions, on_progress: OnProgress
) -> tuple[Decoder, ModelInfo]:
    """Check every shape and the memory, and then read. The info is left without a name and a path."""
    config = checkpoint.config
    config = replace(config, rope=rope.apply_options(config.rope, options, config.head_size))
    _refuse_experts_on_cuda(config, kernels)
    matrices = list_matrices(checkpoint)
    adapters = open_adapters(options.lora, config)
    typical = _typical(matrices)
    parts = checkpoint.parts if isinstance(checkpoint, MixedCheckpoint) else (checkpoint,)
    narrowed = [part for part in parts if isinstance(part, NarrowedCheckpoint)]
    can_narrow = typical.bits == 16 or (bool(narrowed) and typical.bits > 4)
    own_context = min(config.trained_context, options.cache_tokens or config.trained_context)
    budget = _budget(config, matrices, kernels, options)
    budget = replace(budget, weight_bytes=budget.weight_bytes + held_bytes(list(adapters.values()), config))
    context, notes = choose_context(budget, options.context, own_context, can_narrow)

    for part in narrowed:
        part.prepare(kernels.device, on_progress)
    quantizing = any(not part.has_cached() for part in narrowed)
    decoder = Assembler(checkpoint, config, matrices, kernels, context, list(adapters.values())).build(
        lambda done, total: on_progress(Progress("quantizing" if quantizing else "loading", done, total))
    )
    return_freed_memory()
    notes += [
        *checkpoint.notes,
        *_width_notes(matrices),
        *_reach_notes(config, context, options),
    ]
    return decoder, ModelInfo(
        name="",
        path="",
        family=config.family,
        parameters=config.parameters,
        format=checkpoint.format,
        bits=typical.bits,
        group_size=typical.group_size,
        act_order=any(matrix.act_order for matrix in matrices.values()),
        devices=(str(kernels.device),),
        kernels=kernels.name,
        kernels_description=kernels.description,
        context=context,
        vocabulary=config.vocabulary,
        weight_bytes=decoder.weight_bytes,
        adapters=tuple(adapters),
        notes=tuple(dict.fromkeys(notes)),
    )


def _open(weights: Path) -> Checkpoint:
    if weights.suffix != ".gguf":
        return FolderCheckpoint(weights)
    from fireside.model.formats.gguf import GgufCheckpoint  # The gguf package is slow to import.

    return GgufCheckpoint(weights)


def _refuse_experts_on_cuda(config: ModelConfig, kernels: Kernels[Any]) -> None:
    """Stands until the cuda cases of tests/model/test_experts.py have passed on a GPU."""
    if config.experts and kernels.name == "cuda":
        raise DeviceError(
            "Mixtures of experts do not yet pass their accuracy checks on a GPU. Load it with --device cpu."
        )


def _is_quantized(checkpoint: Checkpoint) -> bool:
    return any(matrix.bits < 16 for matrix in list_matrices(checkpoint).values())


def _at_width(checkpoint: Checkpoint, weights: Path, options: ModelOptions) -> Checkpoint:
    bits = narrowed_bits(options, checkpoint.config)
    return checkpoint if bits == 16 or _is_quantized(checkpoint) else NarrowedCheckpoint(checkpoint, bits, weights)


def _typical(matrices: Mapping[str, StoredMatrix]) -> StoredMatrix:
    """A matrix quantised as most of the layers' are."""
    in_layers = [matrix for name, matrix in matrices.items() if name != HEAD]
    counts = Counter((matrix.bits, matrix.group_size) for matrix in in_layers)
    return max(in_layers, key=lambda matrix: counts[matrix.bits, matrix.group_size])


def _budget(
    config: ModelConfig, matrices: Mapping[str, StoredMatrix], kernels: Kernels[Any], options: ModelOptions
) -> Budget:
    embedding_bytes = 2 * config.vocabulary * config.hidden_size
    return Budget(
        device=str(kernels.device),
        free_bytes=free_bytes(kernels.device),
        weight_bytes=sum(matrix.nbytes for matrix in matrices.values()) + embedding_bytes,
        page_bytes=config.layers * kernels.page_bytes(config.kv_heads, config.head_size, options.cache_bits),
    )


def _width_notes(matrices: Mapping[str, StoredMatrix]) -> list[str]:
    widths = {(matrix.bits, matrix.bits_in_memory) for matrix in matrices.values()}
    return [f"Its {bits}-bit weights take {held} bits in memory." for bits, held in sorted(widths) if bits != held]


def _reach_notes(config: ModelConfig, context: int, options: ModelOptions) -> list[str]:
    scaled = config.rope.factor * config.rope.original_max_position_embeddings
    reach = int(max(config.trained_context, scaled if config.rope.factor > 1 else 0) * config.rope.compression)
    if context <= reach or options.rope_alpha or options.rope_theta:
        return []
    return [f"The model was made for {reach} tokens and may ramble past them; --rope-alpha stretches its reach."]
