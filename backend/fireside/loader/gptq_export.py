"""Writes a GPTQ copy of an unquantised checkpoint, a layer at a time.

Each layer is calibrated on what the quantised layers before it give, and becomes a shard of its own. So only one is
ever in memory, and a run that was stopped goes on after the last shard that it wrote.
"""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from fireside.checkpoints.checkpoint import SITES, StoredMatrix, list_matrices, site_of
from fireside.checkpoints.files import FETCH_AGAIN, INDEX, read_json, weight_files
from fireside.checkpoints.folder import FolderCheckpoint
from fireside.checkpoints.hub import COMPANIONS
from fireside.checkpoints.packed import PackedMatrices
from fireside.checkpoints.tensors import TensorFiles
from fireside.errors import DeviceError, ModelError, OptionError
from fireside.host_memory import return_freed_memory
from fireside.kernels.reference import ReferenceKernels
from fireside.kernels.weights import Weight, embedding_rows
from fireside.loader.calibration import ListeningKernels
from fireside.model.assembly import Assembler
from fireside.model.direct import single_layer_context
from fireside.model.ops import execute
from fireside.model.shards import Shard
from fireside.progress import OnProgress, Progress
from fireside.quantization.gptq import Scheme, round_matrices

UNFINISHED = ".unfinished"  # in the output folder; holds a digest of everything that decides the result


class Conversion:
    def __init__(self, weights: Path, out: Path, scheme: Scheme, device: torch.device) -> None:
        """Refuses a model that cannot be converted. Nothing is written yet."""
        source = None if weights.suffix == ".gguf" else FolderCheckpoint(weights)
        if source is None or source.format != "safetensors":
            raise ModelError(f"{weights} is not unquantised safetensors. Name the model that it was made from.")
        self._description = read_json(weights.with_name("config.json"))
        if "text_config" in self._description or source.config.experts:
            kind = "a mixture of experts" if source.config.experts else "multimodal"
            raise ModelError(f"{weights.parent} is {kind}, which cannot be written. Load it with --bits 4 instead.")
        self.config = source.config
        self._source, self._matrices, self._files = source, list_matrices(source), TensorFiles(weight_files(weights))
        self._home, self._out, self._scheme, self._device = weights.parent, out, scheme, device

    def run(self, rows: list[list[int]], on_progress: OnProgress) -> None:
        """`rows` are the calibration tokens, all of one length."""
        try:
            self._begin(rows)
            self._convert_layers(rows, on_progress)
            self._finish()
        except (OSError, SafetensorError) as error:
            raise OptionError(f"{self._out} cannot be written ({error}). Mend that, and run this again.") from None
        except torch.OutOfMemoryError:
            raise DeviceError("The GPU ran out of memory. Lower --length, or use --device cpu.") from None

    def _begin(self, rows: list[list[int]]) -> None:
        key = hashlib.sha256(f"{self._source.identity} {self.config} {self._scheme} {rows}".encode()).hexdigest()
        self._out.mkdir(parents=True, exist_ok=True)
        marker = self._out / UNFINISHED
        if not any(self._out.iterdir()):
            marker.write_text(key)
        elif not marker.exists():
            raise OptionError(f"{self._out} is not empty. Name a new folder.")
        elif marker.read_text() != key:
            raise OptionError(f"{self._out} was begun with another model, text or options. Repeat those, or remove it.")

    def _convert_layers(self, rows: list[list[int]], on_progress: OnProgress) -> None:
        config = self.config
        hidden = embedding_rows(self._source.embedding(), torch.tensor(rows)).mul_(config.embedding_scale)
        for layer in range(config.layers):
            on_progress(Progress("quantizing", layer, config.layers))
            if not self._shard(layer).exists():
                self._save(layer, self._rounded(layer, self._hessians(layer, hidden)))
            kernels = ReferenceKernels(self._device)
            for row, result in zip(hidden, self._outputs(layer, self._read_back(layer), hidden, kernels), strict=True):
                row.copy_(result)
            return_freed_memory()
        on_progress(Progress("quantizing", config.layers, config.layers))

    def _outputs(
        self, layer: int, matrices: Mapping[str, StoredMatrix], hidden: Tensor, kernels: ReferenceKernels
    ) -> Iterator[Tensor]:
        """What a layer makes of each row of `hidden`."""
        length = hidden.shape[1]
        built = Assembler(self._source, Shard(self.config), matrices, kernels, length).layer(layer)
        context = single_layer_context(self.config, kernels, length)
        for row in hidden:
            context.scratch.hidden.copy_(row)
            execute(built.ops(kernels, context))
            yield context.scratch.hidden

    def _hessians(self, layer: int, hidden: Tensor) -> dict[str, Tensor]:
        kernels = ListeningKernels(self._device, lambda inputs: inputs.T @ inputs)
        sums: dict[str, Tensor] = {}
        for _ in self._outputs(layer, self._matrices, hidden, kernels):
            for site, heard in zip(SITES, kernels.heard.values(), strict=True):
                sums[site] = sums[site].add_(heard) if site in sums else heard
        return sums

    def _rounded(self, layer: int, hessians: Mapping[str, Tensor]) -> dict[str, Tensor]:
        readers = defaultdict(list)
        for name in self._shapes(layer):
            readers[site_of(name)].append(name)
        tensors: dict[str, Tensor] = {}
        for site, names in readers.items():
            matrices = [self._files.read(f"{name}.weight") for name in names]
            if not all(values.isfinite().all() for values in (*matrices, hessians[site])):
                raise ModelError(f"{self._home} has values in layer {layer} that are not finite. {FETCH_AGAIN}")
            for name, parts in zip(names, round_matrices(matrices, hessians[site], self._scheme), strict=True):
                tensors |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
        return tensors

    def _read_back(self, layer: int) -> dict[str, StoredMatrix]:
        packed = PackedMatrices(TensorFiles([self._shard(layer)]), self._scheme.as_config(), [])

        def read(name: str, shape: tuple[int, int]) -> Weight:
            stored = packed.find(name, *shape)
            assert stored
            bias = self._files.read(f"{name}.bias").float() if f"{name}.bias" in self._files else None
            return replace(stored.read(), bias=bias)

        shapes = self._shapes(layer)
        return {name: replace(self._matrices[name], read=partial(read, name, shapes[name])) for name in shapes}

    def _finish(self) -> None:
        layers, out, settings = self.config.layers, self._out, self._scheme.as_config()
        replaced = {f"{name}.weight" for layer in range(layers) for name in self._shapes(layer)}
        self._save(layers, {name: self._files.read(name) for name in self._files.names() if name not in replaced})
        shards = [self._shard(index) for index in range(layers + 1)]
        for name in COMPANIONS:
            if "quant" not in name and name != "config.json" and (self._home / name).exists():
                shutil.copyfile(self._home / name, out / name)
        described = {
            INDEX: {
                "metadata": {"total_size": sum(shard.stat().st_size for shard in shards)},
                "weight_map": {name: shard.name for shard in shards for name in TensorFiles([shard]).names()},
            },
            "quantize_config.json": settings,
            "config.json": self._description | {"quantization_config": settings},  # last, as it makes this a model
        }
        for name, content in described.items():
            (out / name).write_text(json.dumps(content, indent=2) + "\n")
        (out / UNFINISHED).unlink()

    def _shapes(self, layer: int) -> dict[str, tuple[int, int]]:
        return {f"model.layers.{layer}.{name}": shape for name, shape in self.config.layer_shapes(layer).items()}

    def _shard(self, index: int) -> Path:
        """One for each layer, and a last one for everything that is not quantised."""
        return self._out / f"model-{index + 1:05}-of-{self.config.layers + 1:05}.safetensors"

    def _save(self, index: int, tensors: dict[str, Tensor]) -> None:
        draft = self._out / f"{UNFINISHED}.shard"
        save_file(tensors, draft, {"format": "pt"})
        draft.replace(self._shard(index))
