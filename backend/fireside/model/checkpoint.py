"""Finds each weight that a model declares in its files, by the names that its family gives."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import torch
from msgspec import structs
from torch import Tensor

from fireside.checkpoints.reader import StoredMatrix, StoredTable, TensorReader
from fireside.kernels.weights import Weight, take_rows
from fireside.model.config import EMBEDDING, HEAD, ModelConfig
from fireside.model.families.base import Family, Match, MtpLayout, Names, Source
from fireside.model.layers.block import Linear, WeightId


@dataclass(frozen=True)
class Checkpoint:
    """Weights whose shapes have all been checked, so that a faulty file is refused before any slow work."""

    config: ModelConfig
    format: str
    identity: str  # changes when the weights do
    matrices: dict[WeightId, StoredMatrix]
    vectors: dict[WeightId, Callable[[], Tensor]]
    tables: dict[WeightId, StoredTable]
    notes: tuple[list[str], ...] = ()  # for the user; they are complete once every matrix has been read
    sampling_defaults: dict[str, float | int] = field(default_factory=dict)

    @property
    def is_quantized(self) -> bool:
        return any(matrix.bits < 16 for matrix in self.matrices.values())


def bind(family: Family | MtpLayout, reader: TensorReader) -> Checkpoint:
    config, names = family.config(), Names(family, reader.format == "gguf")

    def source(weight: WeightId) -> Source:
        return names.find(weight.role, weight.layer, reader).source

    tables = {weight: reader.table(source(weight).name, shape) for weight, shape in config.tables().items()}
    # A GGUF header counts its layers itself, and those for multi-token prediction follow them.
    if reader.format != "gguf" and source(WeightId("mixer_norm", len(config.layers))).name in reader:
        raise reader.fault(f"has more layers than the {len(config.layers)} that are expected")
    config = structs.replace(config, tied_head=config.tied_head and source(HEAD).name not in reader)

    read_once = lru_cache(3)(lambda stored: stored.read())  # an expert's gate, up and down may each be part of one
    matrices: dict[WeightId, StoredMatrix] = {}
    for layer, linear in config.linears():
        matches = names.of_linear(linear, layer, reader)
        if config.tied_head and linear == config.head:
            matches = [Match(source(EMBEDDING), (HEAD.role,))]
        for match in matches:
            parts = _parts(reader, linear, match, read_once)
            matrices |= {WeightId(role, layer, expert): stored for role, expert, stored in parts}

    vectors = {}
    for weight, shape in config.vectors().items():
        name, convert, *_ = source(weight)
        read = reader.vector(name, shape)
        vectors[weight] = partial(lambda convert, read: convert(read()), convert, read) if convert else read
    weights = matrices, vectors, tables
    return Checkpoint(config, reader.format, reader.identity, *weights, (reader.notes,), reader.sampling_defaults)


def _parts(
    reader: TensorReader, linear: Linear, match: Match, read_once: Callable[[StoredMatrix], Weight]
) -> Iterator[tuple[str, int | None, StoredMatrix]]:
    """Each role's matrix for each expert, cut out of a tensor that may hold several of either."""
    source, roles = match
    height, is_stacked = sum(linear.outputs[role] for role in roles), linear.experts and "{}" not in source.name
    shape = (linear.experts, height, linear.inputs) if is_stacked else (height, linear.inputs)
    whole = None
    for expert in range(linear.experts) or [None]:
        if not (whole and is_stacked):
            whole = reader.matrix(source.name.format(expert), shape, source.transposed)
        start = first = height * (expert or 0) if is_stacked else 0
        for place, role in enumerate(roles):
            count = linear.outputs[role]
            rows = (
                slice(first + place, first + height, len(roles)) if source.interleaved else slice(start, start + count)
            )
            pairs, start = 0 if role == "v" else source.adjacent_pairs, start + count
            if len(roles) == 1 and not is_stacked:
                yield role, expert, replace(whole, read=partial(_unpermuted, whole.read, pairs))
                continue
            read = partial(_unpermuted, partial(_read_rows, read_once, whole, rows), pairs)
            nbytes = whole.nbytes * count // (height * (linear.experts if is_stacked else 1))
            part = role if expert is None else f"{role}{expert}"
            yield role, expert, replace(whole, read=read, nbytes=nbytes, part=part)


def _read_rows(read: Callable[[StoredMatrix], Weight], stored: StoredMatrix, rows: slice) -> Weight:
    return take_rows(read(stored), torch.arange(rows.start, rows.stop, rows.step) if rows.step else rows)


def _unpermuted(read: Callable[[], Weight], head_size: int) -> Weight:
    weight = read()
    if not head_size:
        return weight
    return take_rows(weight, torch.arange(weight.outputs).view(-1, head_size // 2, 2).mT.flatten())
