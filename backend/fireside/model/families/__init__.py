"""A file for each model family: how its config becomes layers, and what its files call each weight. No torch here.

Every subclass of `Family` in this folder is found by its `model_types` and its `gguf_architecture`.
"""

import importlib
import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fireside.checkpoints.files import is_gguf, read_json
from fireside.checkpoints.gguf_header import GgufHeader, read_headers
from fireside.errors import ModelError
from fireside.model.families.base import Family, GgufModel


def read_family(weights: Path) -> Family:
    if is_gguf(weights):
        return read_gguf_config(read_headers(weights), str(weights))
    if not (path := weights.with_name("config.json")).exists():
        raise ModelError(f"{weights.parent} has no config.json. Put the model's own beside its weights.")
    return read_config(read_json(path), str(path))


def check_gguf_architecture(architecture: object, where: str) -> None:
    if not any(family.gguf_architecture == architecture for family in all_families()):
        raise _unknown(architecture, where)


def read_config(content: Mapping[str, Any], where: str) -> Family:
    """The model that a config.json describes. `where` names the file in errors."""
    names = [content.get("model_type")]
    if isinstance(text := content.get("text_config"), dict):
        # A multimodal wrapper may tie the head too, and often by default. A head in the file overrules either.
        content = text | ({"tie_word_embeddings": True} if content.get("tie_word_embeddings", True) else {})
        names.insert(0, text.get("model_type"))
    name = next((str(name).removesuffix("_text") for name in names if name), None)
    family = next((family for family in all_families() if name in family.model_types), None)
    if not family:
        raise _unknown(name, where)
    return family.parse(content, where)


def read_gguf_config(header: GgufHeader, where: str) -> Family:
    file = GgufModel(header)
    family = next((family for family in all_families() if family.wrote(file)), None)
    if not family:
        raise _unknown(file.architecture, where)
    return family.parse(family.restate_gguf(file, where), where)


@cache
def all_families() -> list[type[Family]]:
    """Each before those that it derives from."""

    def descendants(family: type[Family]) -> Iterator[type[Family]]:
        for child in family.__subclasses__():
            yield from (*descendants(child), child)

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return list(descendants(Family))


def _unknown(name: object, where: str) -> ModelError:
    problem = f"has the architecture {name!r}, which Fireside does not run" if name else "names no architecture"
    known = ", ".join(sorted(family.model_types[0] for family in all_families()))
    return ModelError(f"{where} {problem}. Choose a model of one of these families: {known}.")
