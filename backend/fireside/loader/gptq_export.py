"""Writes a GPTQ copy of an unquantised checkpoint, a layer at a time.

Each layer is calibrated on what the quantised layers before it give, and becomes a shard of its own. So only one is
ever in memory, and a run that was stopped goes on after the last shard that it wrote.
"""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from fireside.checkpoints.files import COMPANIONS, FETCH_AGAIN, INDEX, is_gguf, read_json, weight_files
from fireside.checkpoints.packed import PackedMatrices
from fireside.checkpoints.tensors import TensorFiles
from fireside.errors import DeviceError, ModelError, OptionError
from fireside.host_memory import return_freed_memory
from fireside.kernels.weights import Weight, embedding_rows, take_rows
from fireside.loader.calibration import LayerRunner, input_name
from fireside.loader.opening import open_checkpoint
from fireside.model.cache_spec import SharedSpec
from fireside.model.checkpoint import Checkpoint
from fireside.model.config import EMBEDDING
from fireside.model.layers.block import Linear, WeightId
from fireside.progress import OnProgress, Progress
from fireside.quantization.gptq import Scheme, round_matrices

UNFINISHED = ".unfinished"  # in the output folder; holds a digest of everything that decides the result


class Conversion:
    def __init__(self, weights: Path, out: Path, scheme: Scheme, device: torch.device) -> None:
        """Refuses a model that cannot be converted. Nothing is written yet."""
        source = None if is_gguf(weights) else open_checkpoint(weights)[1]
        if source is None or source.format != "safetensors":
            raise ModelError(f"{weights} is not unquantised safetensors. Name the model that it was made from.")
        self._description, self.config = read_json(weights.with_name("config.json")), source.config
        obstacles = {
            "is a mixture of experts": any(linear.experts for _, linear in self.config.linears()),
            "is multimodal": "text_config" in self._description,
            "has layers that depend on others": self.config.per_layer_embedding
            or any(isinstance(spec, SharedSpec) for spec in self.config.cache_specs),
        }
        if obstacle := next(filter(obstacles.get, obstacles), None):
            raise ModelError(f"{weights.parent} {obstacle}, which cannot be written. Load it with --bits 4 instead.")
        self._source, self._files, self._layers = source, TensorFiles(weight_files(weights)), len(self.config.layers)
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
        source, runner = self._source, LayerRunner(self._source, len(rows[0]), self._device)
        hidden = embedding_rows(source.tables[EMBEDDING].read(), torch.tensor(rows)).mul_(self.config.embedding_scale)
        for layer in range(self._layers):
            on_progress(Progress("quantizing", layer, self._layers))
            if not self._shard(layer).exists():
                self._save(layer, self._rounded(layer, _hessians(runner, runner.load(layer, source), hidden)))
            run = runner.load(layer, self._read_back(layer))
            for row in hidden:
                runner.hidden.copy_(row)
                run()
                row.copy_(runner.hidden)
            return_freed_memory()
        on_progress(Progress("quantizing", self._layers, self._layers))

    def _rounded(self, layer: int, hessians: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for linear in self.config.layers[layer].linears():
            names, hessian = self._tensors(layer, linear), hessians[input_name(linear)]
            matrices = [self._files.read(f"{name}.weight") for name in names]
            if not all(values.isfinite().all() for values in (*matrices, hessian)):
                raise ModelError(f"{self._home} has values in layer {layer} that are not finite. {FETCH_AGAIN}")
            for name, parts in zip(names, round_matrices(matrices, hessian, self._scheme), strict=True):
                tensors |= {f"{name}.{part}": tensor for part, tensor in parts.items()}
        return tensors

    def _read_back(self, layer: int) -> Checkpoint:
        """The source, with this layer as it was written."""
        packed = PackedMatrices(TensorFiles([self._shard(layer)]), self._scheme.as_config(), [])

        def read(name: str, rows: slice) -> Weight:
            stored = packed.find(name, *self._files.shape(f"{name}.weight"))
            assert stored
            bias = self._files.read(f"{name}.bias").float() if f"{name}.bias" in self._files else None
            return take_rows(replace(stored.read(), bias=bias), rows)

        matrices = dict(self._source.matrices)
        for linear in self.config.layers[layer].linears():
            for name, roles in self._tensors(layer, linear).items():
                spans = pairwise(accumulate((linear.outputs[role] for role in roles), initial=0))
                for weight, span in zip((WeightId(role, layer) for role in roles), spans, strict=True):
                    matrices[weight] = replace(matrices[weight], read=partial(read, name, slice(*span)))
        return replace(self._source, matrices=matrices)

    def _finish(self) -> None:
        layers, out, settings = self._layers, self._out, self._scheme.as_config()
        linears = ((layer, linear) for layer, linear in self.config.linears() if layer is not None)
        replaced = {f"{name}.weight" for layer, linear in linears for name in self._tensors(layer, linear)}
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

    def _tensors(self, layer: int, linear: Linear) -> dict[str, list[str]]:
        """Those that are to be quantised, each with the roles of its rows."""
        tensors = defaultdict(list)
        for role in linear.outputs:
            if role not in linear.unquantized:
                tensors[self._source.matrices[WeightId(role, layer)].name].append(role)
        return tensors

    def _shard(self, index: int) -> Path:
        """One for each layer, and a last one for everything that is not quantised."""
        return self._out / f"model-{index + 1:05}-of-{self._layers + 1:05}.safetensors"

    def _save(self, index: int, tensors: dict[str, Tensor]) -> None:
        draft = self._out / f"{UNFINISHED}.shard"
        save_file(tensors, draft, {"format": "pt"})
        draft.replace(self._shard(index))


def _hessians(runner: LayerRunner, run: Callable[[], dict[str, Tensor]], hidden: Tensor) -> dict[str, Tensor]:
    sums: dict[str, Tensor] = {}
    for row in hidden:
        runner.hidden.copy_(row)
        for name, inputs in run().items():
            sums[name] = sums[name].addmm_(inputs.T, inputs) if name in sums else inputs.T @ inputs
    return sums
