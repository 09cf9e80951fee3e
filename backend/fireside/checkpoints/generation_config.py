"""The sampling settings that a model's makers recommend."""

from collections.abc import Iterable
from pathlib import Path

from fireside.checkpoints.files import read_json
from fireside.checkpoints.gguf_header import GgufHeader

# Ours, then the names in generation_config.json and in a GGUF header, then the range that the sampler accepts.
_SETTINGS = [
    ("temperature", "temperature", "temp", 0, 10),
    ("top_k", "top_k", "top_k", 0, 2**24),
    ("top_p", "top_p", "top_p", 0, 1),
    ("min_p", "min_p", "min_p", 0, 1),
    ("typical", "typical_p", "typical_p", 0, 1),
    ("repetition_penalty", "repetition_penalty", "penalty_repeat", 0.1, 10),
]


def read_sampling_defaults(folder: Path) -> dict[str, float | int]:
    """As fields of `Sampling`. Unusable values are passed over."""
    path = folder / "generation_config.json"
    content = read_json(path) if path.is_file() else {}
    return _usable(content.get(key) for _, key, *_ in _SETTINGS)


def gguf_sampling_defaults(header: GgufHeader) -> dict[str, float | int]:
    return _usable(header.metadata.get(f"general.sampling.{key}") for _, _, key, *_ in _SETTINGS)


def _usable(values: Iterable[object]) -> dict[str, float | int]:
    return {
        field: int(value) if field == "top_k" else round(float(value), 6)  # GGUF's are float32
        for value, (field, _, _, low, high) in zip(values, _SETTINGS, strict=True)
        if isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high
    }
