"""The models that Ollama holds. A manifest names each one's GGUF files, which are blobs called after their digests."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from fireside.checkpoints.files import read_json
from fireside.checkpoints.other_programs import ollama_stores
from fireside.errors import ModelError

PREFIX = "ollama:"


class _Layer(msgspec.Struct, rename="camel"):
    media_type: str
    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}$")]


class _Manifest(msgspec.Struct):
    layers: list[_Layer]


def list_ollama() -> Iterator[str]:
    return (PREFIX + name for store in ollama_stores() for name, _ in _models(store))


def find_ollama(model: str) -> Path:
    """Of `ollama:name:tag`, where the tag may be left out as in Ollama."""
    wanted = model.removeprefix(PREFIX).lower()
    for name, blobs in (each for store in ollama_stores() for each in _models(store)):
        if name.lower() in (wanted, f"{wanted}:latest"):
            if "adapter" in blobs:
                raise ModelError(f"{name} has an adapter in Ollama's format, which cannot be read. Use its base model.")
            return blobs["model"]
    raise ModelError(f"Ollama has no model {wanted!r} here. `fireside models` lists those that it has.")


def name_of(blob: Path) -> str:
    return next((name for name, _ in _models_with(blob)), blob.name)


def projectors_of(blob: Path) -> list[Path]:
    return [blobs["projector"] for _, blobs in _models_with(blob) if "projector" in blobs]


def _models_with(blob: Path) -> Iterator[tuple[str, dict[str, Path]]]:
    models = _models(blob.parent.parent)
    return ((name, blobs) for name, blobs in models if blobs["model"] == blob and "adapter" not in blobs)


def _models(store: Path) -> Iterator[tuple[str, dict[str, Path]]]:
    """Each with its blobs by their kind. A manifest with no weights is of a model in Ollama's cloud."""
    manifests = store / "manifests"
    with suppress(OSError):
        for path in sorted(manifests.glob("*/*/*/*")):
            with suppress(ModelError, msgspec.ValidationError):
                layers = msgspec.convert(read_json(path), _Manifest).layers
                blobs = {
                    layer.media_type.rpartition(".")[2]: store / "blobs" / layer.digest.replace(":", "-")
                    for layer in layers
                }
                name = path.parent.relative_to(manifests).as_posix().removeprefix("registry.ollama.ai/")
                if "model" in blobs:
                    yield f"{name.removeprefix('library/')}:{path.name}", blobs
