"""The sampling settings that a model's makers recommend."""

from pathlib import Path

from fireside.checkpoints.files import read_json

# The ranges that the sampler accepts, under the name in the file and then ours.
_SETTINGS = {
    "temperature": ("temperature", 0, 10),
    "top_k": ("top_k", 0, 2**24),
    "top_p": ("top_p", 0, 1),
    "min_p": ("min_p", 0, 1),
    "typical_p": ("typical", 0, 1),
    "repetition_penalty": ("repetition_penalty", 0.1, 10),
}


def read_sampling_defaults(home: Path) -> dict[str, float | int]:
    """From a folder's generation_config.json, as fields of `Sampling`. Unusable values are passed over."""
    path = home / "generation_config.json"
    content = read_json(path) if path.is_file() else {}
    return {
        field: int(value) if field == "top_k" else float(value)
        for key, (field, low, high) in _SETTINGS.items()
        if isinstance(value := content.get(key), int | float) and not isinstance(value, bool) and low <= value <= high
    }
