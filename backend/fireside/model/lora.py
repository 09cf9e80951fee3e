"""LoRA adapters as PEFT saves them. They are never merged into the weights, so each row of a step can have its own."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import torch
from msgspec import Meta
from torch import Tensor

from fireside.checkpoints.files import FETCH_AGAIN, identify, read_json, refuse_pickle
from fireside.checkpoints.tensors import TensorFiles, text_model_name, to_16_bits
from fireside.errors import ModelError, OptionError
from fireside.invalid_value import explain
from fireside.kernels.weights import DenseWeight, Weight
from fireside.model.checkpoint import Checkpoint
from fireside.model.config import ModelConfig
from fireside.model.families.base import Names
from fireside.model.layers.block import Linear, WeightId
from fireside.options import NO_ADAPTER

_TENSOR = re.compile(r"base_model\.model\.(.+)\.lora_[AB]\.weight")
_MERGE = "Merge it into its model with PEFT, and load that."
# Settings under which an adapter is more than two matrices beside each of the model's own.
_VARIANTS = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "arrow_config")
_CHANGES_THE_MODEL = ("pissa", "olora", "corda", "lora_ga")

Alpha = Annotated[float, Meta(ge=-1e6, le=1e6)]


class _Scaling(msgspec.Struct):
    lora_alpha: Alpha = 8
    alpha_pattern: dict[str, Alpha] | None = None
    use_rslora: bool = False


class _Module(msgspec.Struct):
    """The adapter's two matrices for one tensor of the model."""

    name: str
    roles: tuple[str, ...]  # whose rows that tensor holds
    rank: int


class Adapter:
    def __init__(self, folder: Path, config: ModelConfig, names: Names) -> None:
        """Checks every tensor against the model, and reads none. `names` are the model's in safetensors."""
        weights = folder / "adapter_model.safetensors"
        if not weights.exists() and weights.with_suffix(".bin").exists():
            raise refuse_pickle(str(folder))
        self._scaling, self._files = _read_scaling(folder), TensorFiles([weights])
        self.identity = f"{identify([weights])} {self._scaling}"
        unplaced = {}  # the adapter's own name for each of the model's tensors
        for tensor in self._files.names():
            if not (match := _TENSOR.fullmatch(tensor)) or not re.search(
                r"\.\d+\.(?!.*(expert|router|\.gate$))", match[1]
            ):
                raise ModelError(f"{folder} changes {tensor}, which is not a matrix of a mixer or an MLP. {_MERGE}")
            unplaced[text_model_name(match[1])] = match[1]
        if not unplaced:
            raise ModelError(f"{weights} holds no tensors. {FETCH_AGAIN}")

        self._modules: dict[tuple[int | None, str], list[_Module]] = {}  # by layer and `Linear`
        for layer, linear in config.linears():
            for source, roles in names.of_linear(linear, layer, unplaced):
                if not (name := unplaced.get(source.name)):
                    continue
                if not linear.adaptable:
                    raise ModelError(f"{folder} changes {name}, which a GGUF file stores in another order. {_MERGE}")
                shrink, expand = (self._files.shape(_tensor_name(name, side)) for side in "AB")
                rank, outputs = shrink[0] if shrink else 0, sum(linear.outputs[role] for role in roles)
                if rank and (shrink, expand) == ((rank, linear.inputs), (outputs, rank)):
                    self._modules.setdefault((layer, linear.name), []).append(_Module(name, roles, rank))
                    del unplaced[source.name]
        for name in unplaced.values():
            raise ModelError(f"{folder} does not fit this model at {name}. Load the one that it was made for.")

    def rank(self, layer: int | None, linear: Linear) -> int:
        return sum(module.rank for module in self._modules.get((layer, linear.name), ()))

    def read(self, base: Checkpoint, layer: int | None, linear: Linear, rank: int) -> tuple[Weight, dict[str, Weight]]:
        """One A for all the matrices of `linear`, and each one's B, padded to `rank`."""
        shrink, start = torch.zeros(rank, linear.inputs), 0
        expands = {role: torch.zeros(outputs, rank) for role, outputs in linear.outputs.items()}
        for module in self._modules.get((layer, linear.name), ()):
            first, second = (self._files.read(_tensor_name(module.name, side)).float() for side in "AB")
            if not (first.isfinite().all() and second.isfinite().all()):
                raise ModelError(f"{self._files.where} has values for {module.name} that are not finite. {FETCH_AGAIN}")
            own, start = slice(start, start + module.rank), start + module.rank
            parts: list[Tensor] = torch.split(second, [linear.outputs[role] for role in module.roles])  # type: ignore[assignment]
            for role, part in zip(module.roles, parts, strict=True):
                smoothing = base.matrices[WeightId(role, layer)].smoothing
                rows, columns = smoothing() if smoothing else (torch.ones(1), torch.ones(1))
                shrink[own] = first * columns
                expands[role][:, own] = part * rows[:, None] * _scale(self._scaling, module.name, module.rank)
        return DenseWeight(to_16_bits(shrink)), {role: DenseWeight(to_16_bits(part)) for role, part in expands.items()}


def open_adapters(given: Sequence[str], config: ModelConfig, names: Names) -> dict[str, Adapter]:
    """The values of --lora, by their names."""
    adapters: dict[str, Adapter] = {}
    for text in given:
        named = re.fullmatch(r"([\w.-]{1,64})=(.+)", text)
        try:
            folder = Path(named[2] if named else text).expanduser().absolute()
            found = (folder / "adapter_config.json").exists()
        except (OSError, RuntimeError):
            found = False
        if not found:
            raise ModelError(f"--lora {text!r} names no folder with an adapter_config.json. Give one that PEFT saved.")
        name = named[1] if named else folder.resolve().name[:64]
        if name in (NO_ADAPTER, *adapters):
            raise OptionError(f"The adapter name {name!r} is taken. Give it another, as --lora NAME={folder}.")
        adapters[name] = Adapter(folder, config, names)
    return adapters


def lora_rank(adapters: Sequence[Adapter], layer: int | None, linear: Linear) -> int:
    """All adapters are padded to the highest."""
    return max((adapter.rank(layer, linear) for adapter in adapters), default=0)


def _tensor_name(module: str, side: str) -> str:
    return f"base_model.model.{module}.lora_{side}.weight"


def _read_scaling(folder: Path) -> _Scaling:
    path = folder / "adapter_config.json"
    settings = read_json(path)
    variant = next((key for key in _VARIANTS if settings.get(key)), None)
    if str(settings.get("init_lora_weights")).lower().startswith(_CHANGES_THE_MODEL):
        variant = settings["init_lora_weights"]
    if settings.get("peft_type", "LORA") != "LORA":
        variant = settings["peft_type"]
    if variant:
        raise ModelError(f"{folder} is not a plain LoRA adapter ({variant}). {_MERGE}")
    try:
        scaling = msgspec.convert(settings, _Scaling, strict=False)
        for pattern in scaling.alpha_pattern or ():
            re.compile(rf"(.*\.)?({pattern})")
    except (msgspec.ValidationError, re.error) as error:
        raise ModelError(f"{path} has a bad setting ({explain(error)}). Mend it or download it again.") from None
    return scaling


def _scale(scaling: _Scaling, name: str, rank: int) -> float:
    patterns = (scaling.alpha_pattern or {}).items()
    alpha = next((own for pattern, own in patterns if re.fullmatch(rf"(.*\.)?({pattern})", name)), scaling.lora_alpha)
    return alpha / (math.sqrt(rank) if scaling.use_rslora else rank)
