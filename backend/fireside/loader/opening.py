"""From a model's name to a checkpoint whose every shape has been checked, and none of whose weights has been read."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from msgspec import structs

from fireside.checkpoints.files import is_companion, is_gguf
from fireside.checkpoints.folder import SafetensorsReader
from fireside.checkpoints.gguf import GgufReader
from fireside.checkpoints.gguf_header import read_headers
from fireside.checkpoints.reader import StoredMatrix
from fireside.checkpoints.source import Synthetic, display_name, home_of
from fireside.errors import ModelError
from fireside.loader.fetching import fetch_weights
from fireside.loader.mixing import check_mix, mix, parse_mix
from fireside.loader.mtp import find_mtp, with_short_head
from fireside.loader.quantize_on_load import LoadTimeQuantizer
from fireside.loader.synthetic import synthetic_checkpoint, synthetic_family, synthetic_mtp
from fireside.model import rope
from fireside.model.checkpoint import Checkpoint, bind
from fireside.model.families import read_family, read_gguf_config
from fireside.model.families.base import Family, Names
from fireside.model.layers.block import Buffer, WeightId
from fireside.model.lora import lora_rank, open_adapters
from fireside.model.vision.finding import find_vision
from fireside.model.vision.opening import OpenTower
from fireside.options import ModelOptions
from fireside.placement.estimate import MemoryEstimate, load_time_bits
from fireside.progress import OnProgress


class OpenModel:
    def __init__(self, model: str | Synthetic, options: ModelOptions, on_progress: OnProgress) -> None:
        """`model` is a folder, a file or a Hugging Face id, which is downloaded if need be."""
        self._options = options
        self._parts: list[Checkpoint | LoadTimeQuantizer] = []  # the model, and any that lends it layers
        self._lent_layers: frozenset[int] = frozenset()
        self._notes: list[str] = []  # of a tower or multi-token prediction layers that are left out
        self.tower: OpenTower | None = None
        if isinstance(model, Synthetic):
            self.name, self.path, family = f"synthetic {model.shape}", "", synthetic_family(model)
            self._parts.append(synthetic_checkpoint(model, family.config(), copies=options.kernels == "reference"))
        else:
            weights = fetch_weights(model, on_progress)
            self.name, self.path = display_name(weights), str(home_of(weights))
            family = self._open(weights)
            self.tower = self._open_tower(weights, family) if options.vision else None
            if options.mix_layers:
                self._lent_layers, lender = parse_mix(options.mix_layers, len(family.config().layers))
                check_mix(family.config(), self._open(fetch_weights(lender, on_progress)).config(), lender)
        self._quantizers = [part for part in self._parts if isinstance(part, LoadTimeQuantizer)]
        self.checkpoint = self._combined()
        self.config = self.checkpoint.config
        self.adapters = open_adapters(options.lora, self.config, Names(family, is_gguf=False))
        if not (family.has_mtp and options.speculate) or options.tensor_parallel > 1:
            self.set_mtp(None)
        elif isinstance(model, Synthetic):
            self.set_mtp(synthetic_mtp(model, family, self.config))
        else:
            self.set_mtp(find_mtp(family, self.config, weights, options, self._notes))

    def set_mtp(self, mtp: Checkpoint | None, *notes: str) -> None:
        """The multi-token prediction layers to load with it."""
        self.mtp = mtp and with_short_head(mtp, self.checkpoint)
        self.config = structs.replace(self.config, mtp=mtp and mtp.config)
        self._notes += notes

    @property
    def typical(self) -> StoredMatrix:
        """A matrix quantised as most of the layers' are."""
        in_layers = [matrix for weight, matrix in self.checkpoint.matrices.items() if weight.layer is not None]
        counts = Counter((matrix.bits, matrix.group_size) for matrix in in_layers)
        return max(in_layers, key=lambda matrix: counts[matrix.bits, matrix.group_size])

    @property
    def act_order(self) -> bool:
        return any(matrix.act_order for matrix in self.checkpoint.matrices.values())

    @property
    def estimate(self) -> MemoryEstimate:
        typical, adapters, sizes = self.typical, list(self.adapters.values()), Counter[WeightId]()
        for (role, layer, _), matrix in self.checkpoint.matrices.items():
            sizes[WeightId(role, layer)] += matrix.nbytes
        buffers, adapter_bytes = [], 0
        for layer, linear in self.config.linears():
            buffers.append(Buffer("lora", rank := lora_rank(adapters, layer, linear)))
            adapter_bytes += 2 * len(adapters) * rank * (linear.width + linear.inputs)
            if linear.activation and (rank or len({sizes[WeightId(role, layer)] for role in linear.outputs}) > 1):
                buffers.append(Buffer("gate_up", linear.width))
        return MemoryEstimate(
            config=self.config,
            matrix_bytes=sizes,
            table_bytes=sum(table.nbytes for table in self.checkpoint.tables.values()),
            adapter_bytes=adapter_bytes // len(self.config.layers),
            extra_buffers=tuple(set(buffers)),
            act_order_group=typical.group_size if self.act_order else None,
            can_quantize=typical.bits == 16 or (bool(self._quantizers) and typical.bits > 4),
            # TQ1_0, whose digits a GPU regroups.
            can_offload=all((each.bits, each.group_size) != (1, 256) for each in self.checkpoint.matrices.values()),
            vision=self.tower.vision if self.tower else None,
            tower_bytes=self.tower.nbytes if self.tower else 0,
            mtp_bytes=sum(matrix.nbytes for matrix in self.mtp.matrices.values()) if self.mtp else 0,
            ranks=self._options.tensor_parallel,
        )

    def prepare(self, device: torch.device, on_progress: OnProgress) -> bool:
        """Must come before any reading. Says whether reading will also have to quantise."""
        for quantizer in self._quantizers:
            quantizer.prepare(device, on_progress)
        self.checkpoint = self._combined()
        return any(not quantizer.has_cached() for quantizer in self._quantizers)

    def notes(self) -> list[str]:
        """For the user; complete once every matrix has been read."""
        options, notes = self._options, [note for notes in self.checkpoint.notes for note in notes]
        if options.bits != "auto" and self.path and not self._quantizers and self.typical.bits < 16:
            notes.append("It runs at the width of its file: --bits applies to unquantised checkpoints.")
        return notes + self._notes

    @property
    def trained_context(self) -> int | None:
        """With its RoPE scaling. None where an option has changed the base, whose effect is not known."""
        if self._options.rope_alpha or self._options.rope_theta:
            return None
        trained = self.config.trained_context
        if own := next((own for own, _ in self.config.ropes() if own and not own.local), None):
            scaled = own.factor * own.original_max_position_embeddings if own.factor > 1 else 0
            return int(max(trained, scaled) * own.compression)
        return trained

    def _open(self, weights: Path) -> Family:
        try:
            family, checkpoint = open_checkpoint(weights)
        except ModelError:
            if is_companion(weights.name):
                raise ModelError(f"{weights} only accompanies a model. Name the model's own file.") from None
            raise
        bits = load_time_bits(self._options, checkpoint.config)
        as_it_is = bits == 16 or checkpoint.is_quantized
        self._parts.append(checkpoint if as_it_is else LoadTimeQuantizer(checkpoint, bits, weights))
        return family

    def _open_tower(self, weights: Path, family: Family) -> OpenTower | None:
        """A model is still of use without one."""
        try:
            found = find_vision(weights, family.config())
            return OpenTower(*found) if found else None
        except ModelError as error:
            self._notes.append(f"It sees no pictures. {error}")
            return None

    def _combined(self) -> Checkpoint:
        own, *lent = (part.checkpoint if isinstance(part, LoadTimeQuantizer) else part for part in self._parts)
        checkpoint = mix(own, lent[0], self._lent_layers) if lent else own
        return replace(checkpoint, config=checkpoint.config.with_rope(partial(rope.apply_options, self._options)))


def open_checkpoint(weights: Path) -> tuple[Family, Checkpoint]:
    if not is_gguf(weights):
        family = read_family(weights)
        return family, bind(family, SafetensorsReader(weights))
    header = read_headers(weights)
    family = read_gguf_config(header, str(weights))
    return family, bind(family, GgufReader(weights, header))
