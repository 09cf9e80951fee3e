"""Makes one checkpoint of two that have the same shape, with some layers taken from the second."""

import re
from dataclasses import replace

from msgspec import structs

from fireside.errors import ModelError, OptionError
from fireside.model.checkpoint import Checkpoint
from fireside.model.config import ModelConfig

_MIX = re.compile(r"(\d{1,6}(?:-\d{1,6})?(?:,\d{1,6}(?:-\d{1,6})?)*):(.+)", re.ASCII)


def parse_mix(text: str, layers: int) -> tuple[frozenset[int], str]:
    """The layers and the model that a value of --mix-layers names."""
    match = _MIX.fullmatch(text)
    if not match:
        raise OptionError(f"--mix-layers {text!r} is not layers and a model. Write it as 1,6-7:OTHER_MODEL.")
    chosen: set[int] = set()
    for part in match[1].split(","):
        first, _, last = part.partition("-")
        if not int(first) <= int(last or first) < layers:
            raise OptionError(f"--mix-layers cannot take {part}. Give layers or rising ranges from 0 to {layers - 1}.")
        chosen.update(range(int(first), int(last or first) + 1))
    return frozenset(chosen), match[2]


def check_mix(first: ModelConfig, second: ModelConfig, second_name: str) -> None:
    own, other = _shape(first), _shape(second)
    if trait := next((trait for trait in own if own[trait] != other[trait]), None):
        raise ModelError(
            f"{second_name} cannot lend its layers, because the two models differ in {trait}. "
            "Choose another copy or a fine-tune of the same model."
        )


def mix(first: Checkpoint, second: Checkpoint, layers: frozenset[int]) -> Checkpoint:
    """The settings, and whatever is outside the layers, are the first's."""
    # A mixer without RoPE has no settings to keep, but its file may order its heads differently.
    mixed = tuple(
        structs.replace(own, mixer=other.mixer) if index in layers and not hasattr(own.mixer, "rope") else own
        for index, (own, other) in enumerate(zip(first.config.layers, second.config.layers, strict=True))
    )
    return replace(
        first,
        config=structs.replace(first.config, layers=mixed),
        identity=f"{first.identity} {sorted(layers)} {second.identity}",
        matrices=first.matrices | {key: value for key, value in second.matrices.items() if key.layer in layers},
        vectors=first.vectors | {key: value for key, value in second.vectors.items() if key.layer in layers},
        notes=first.notes + second.notes,
    )


def _shape(config: ModelConfig) -> dict[str, object]:
    linears = [linear for layer, linear in config.linears() if layer is not None]
    return {
        "their number of layers": len(config.layers),
        "their experts": {linear.experts for linear in linears},
        "their family": [(*linear.outputs, linear.activation) for linear in linears] + list(config.vectors()),
        "their heads": [
            getattr(layer.mixer, key, 0) for layer in config.layers for key in ("heads", "kv_heads", "head_size")
        ],
        "their sizes": [(linear.outputs, linear.inputs) for linear in linears],
    }
