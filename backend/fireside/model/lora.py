"""LoRA adapters as PEFT saves them. They are never merged into the weights, so each row of a step can have its own."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import torch
from msgspec import Meta
from torch import Tensor
from torch.nn import functional

from fireside.checkpoints.checkpoint import SITES, StoredMatrix, site_of
from fireside.checkpoints.files import FETCH_AGAIN, identify, read_json, refuse_pickle
from fireside.checkpoints.tensors import TensorFiles, to_16_bits
from fireside.errors import ModelError, OptionError
from fireside.kernels.weights import DenseWeight, Weight
from fireside.loader.info import NO_ADAPTER
from fireside.model.config import ModelConfig

_PREFIX = "base_model.model."
_TENSOR = re.compile(r"base_model\.model\.(model\.layers\.(\d{1,6})\.(.+))\.lora_[AB]\.weight")
_MERGE = "Merge it into its model with PEFT, and load that."
# Settings under which an adapter is more than two matrices beside each of the model's own.
_VARIANTS = ("use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication", "arrow_config")
_CHANGES_THE_MODEL = ("pissa", "olora", "corda", "lora_ga")

Alpha = Annotated[float, Meta(ge=-1e6, le=1e6)]
Shapes = dict[str, tuple[int, int]]


class _Scaling(msgspec.Struct):
    lora_alpha: Alpha = 8
    alpha_pattern: dict[str, Alpha] | None = None
    use_rslora: bool = False


class Adapter:
    def __init__(self, folder: Path, config: ModelConfig) -> None:
        """Checks every tensor against the model, and reads none."""
        weights = folder / "adapter_model.safetensors"
        if not weights.exists() and weights.with_suffix(".bin").exists():
            raise refuse_pickle(str(folder))
        scaling = _read_scaling(folder)
        self._files = TensorFiles([weights])
        self.identity = f"{identify([weights])} {scaling}"
        self.ranks: dict[str, int] = {}  # by the model's matrix
        for tensor in self._files.names():
            match = _TENSOR.fullmatch(tensor)
            if not match or "expert" in tensor or not match[3].endswith("_proj"):
                raise ModelError(f"{folder} changes {tensor}, which is not a matrix of attention or an MLP. {_MERGE}")
            shape = config.layer_shapes(int(match[2])).get(match[3]) if int(match[2]) < config.layers else None
            shrink, expand = (self._files.shape(f"{_PREFIX}{match[1]}.lora_{side}.weight") for side in "AB")
            if (
                len(shrink) != 2
                or len(expand) != 2
                or not 0 < shrink[0] == expand[1]
                or shape != (expand[0], shrink[1])
            ):
                raise ModelError(f"{folder} does not fit this model at {match[1]}. Load the one that it was made for.")
            self.ranks[match[1]] = shrink[0]
        if not self.ranks:
            raise ModelError(f"{weights} holds no tensors. {FETCH_AGAIN}")
        self._scales = {name: _scale(scaling, name, rank) for name, rank in self.ranks.items()}

    def read(self, name: str, outputs: int, inputs: int, stored: StoredMatrix) -> tuple[Tensor, Tensor]:
        """Float32 [rank, inputs] and [outputs, rank], whose product adds to a matrix. The rank may be 0."""
        if name not in self.ranks:
            return torch.zeros(0, inputs), torch.zeros(outputs, 0)
        shrink, expand = (self._files.read(f"{_PREFIX}{name}.lora_{side}.weight").float() for side in "AB")
        if not (shrink.isfinite().all() and expand.isfinite().all()):
            raise ModelError(f"{self._files.where} has values for {name} that are not finite. {FETCH_AGAIN}")
        rows, columns = stored.stretch() if stored.stretch else (torch.ones(1), torch.ones(1))
        return shrink * columns, expand * rows[:, None] * self._scales[name]


def open_adapters(given: Sequence[str], config: ModelConfig) -> dict[str, Adapter]:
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
        adapters[name] = Adapter(folder, config)
    return adapters


def merge_by_site(
    adapters: Sequence[Adapter], config: ModelConfig, layer: int, matrices: Mapping[str, StoredMatrix]
) -> dict[str, list[tuple[Weight, Weight]]]:
    """For each adapted input of a layer, each adapter's two matrices for all that read it, padded to one rank."""
    merged: dict[str, list[tuple[Weight, Weight]]] = {}
    for site, shapes, rank in _adapted_sites(adapters, config, layer):
        merged[site] = []
        for adapter in adapters:
            shrinks, expands = zip(*(adapter.read(name, *shapes[name], matrices[name]) for name in shapes), strict=True)
            padding = rank - sum(map(len, shrinks))
            shrink = functional.pad(torch.cat(shrinks), (0, 0, 0, padding))
            expand = functional.pad(torch.block_diag(*expands), (0, padding))  # type: ignore[no-untyped-call]
            merged[site].append((DenseWeight(to_16_bits(shrink)), DenseWeight(to_16_bits(expand))))
    return merged


def held_bytes(adapters: Sequence[Adapter], config: ModelConfig) -> int:
    """About what `merge_by_site` gives for all layers."""
    return sum(
        2 * len(adapters) * rank * (outputs + inputs // len(shapes))
        for layer in range(config.layers)
        for _, shapes, rank in _adapted_sites(adapters, config, layer)
        for outputs, inputs in shapes.values()
    )


def highest_rank(adapters: Sequence[Adapter], config: ModelConfig) -> int:
    sites = (site for layer in range(config.layers) for site in _adapted_sites(adapters, config, layer))
    return max((rank for _, _, rank in sites), default=0)


def _adapted_sites(adapters: Sequence[Adapter], config: ModelConfig, layer: int) -> Iterator[tuple[str, Shapes, int]]:
    """Each input, the matrices that read it in the order of their outputs, and the most that their ranks add up to."""
    for site in SITES if adapters else ():
        in_layer = config.layer_shapes(layer).items()
        shapes = {f"model.layers.{layer}.{name}": shape for name, shape in in_layer if site_of(name) == site}
        if rank := max(sum(adapter.ranks.get(name, 0) for name in shapes) for adapter in adapters):
            yield site, shapes, rank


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
        raise ModelError(f"{path} has a bad setting ({error}). Mend it or download it again.") from None
    return scaling


def _scale(scaling: _Scaling, name: str, rank: int) -> float:
    patterns = (scaling.alpha_pattern or {}).items()
    alpha = next((own for pattern, own in patterns if re.fullmatch(rf"(.*\.)?({pattern})", name)), scaling.lora_alpha)
    return alpha / (math.sqrt(rank) if scaling.use_rslora else rank)
