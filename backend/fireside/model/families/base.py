"""What a family provides. Its fields are keys of config.json, and a GGUF header is restated as those."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import msgspec
from msgspec import Meta

from fireside.checkpoints.gguf_header import GgufHeader
from fireside.errors import ModelError
from fireside.invalid_value import explain
from fireside.model.config import ModelConfig, MtpConfig
from fireside.model.layers.block import Linear

if TYPE_CHECKING:
    from torch import Tensor

Size = Annotated[int, Meta(ge=1, le=2**24)]
Index = Annotated[int, Meta(ge=0, le=2**31)]
Epsilon = Annotated[float, Meta(ge=0, le=1)]
ExpertCount = Annotated[int, Meta(ge=1, le=1024)]
T = TypeVar("T")


class Source(NamedTuple):
    """A tensor whose values need work before they are the weight. For any other, its name is enough."""

    name: str
    convert: Callable[[Tensor], Tensor] | None = None  # for a vector
    adjacent_pairs: int = 0  # the head size, if rows that RoPE pairs are neighbours rather than half a head apart
    interleaved: bool = False  # the rows of the fused matrices alternate
    transposed: bool = False  # unless it is quantised


# For a role, or for several whose matrices are fused: its name in safetensors, and in GGUF. Either may be a list of
# alternatives. Names lack ".weight" and their layer's prefix, and "{}" stands for an expert that has its own tensor.
_Given = str | Source | list[str | Source]
TensorNames = dict[str | tuple[str, ...], tuple[_Given, _Given]]


class GgufModel:
    def __init__(self, header: GgufHeader) -> None:
        self.header, self.architecture = header, header.metadata.get("general.architecture")
        self.keys = {key.removeprefix(f"{self.architecture}."): value for key, value in header.metadata.items()}

    def renamed(self, names: Mapping[str, str]) -> dict[str, Any]:
        return {ours: self.keys[key] for key, ours in names.items() if key in self.keys}


class Described(NamedTuple):
    """What a file says of itself: its config.json, or its GGUF header."""

    architecture: str
    content: Mapping[str, Any] | GgufModel
    where: str


@dataclass(frozen=True)
class MtpLayout:
    """For multi-token prediction layers, what a `Family` is for a model."""

    own: MtpConfig
    layer_prefixes: tuple[str, str]
    names: TensorNames

    def config(self) -> ModelConfig:
        return self.own

    def tensor_names(self) -> TensorNames:
        return self.names


class Family(msgspec.Struct, kw_only=True):
    model_types: ClassVar[tuple[str, ...]]  # in config.json; the first is the family's name
    gguf_architecture: ClassVar[str]
    aliases: ClassVar[dict[str, str]] = {}  # other spellings of keys
    layer_prefixes: ClassVar[tuple[str, str]]  # in safetensors and in GGUF
    has_mtp: ClassVar[bool] = False

    @classmethod
    def wrote(cls, file: GgufModel) -> bool:
        """A family that merely inherits its architecture is never taken for its parent."""
        return "gguf_architecture" in vars(cls) and cls.gguf_architecture == file.architecture

    @classmethod
    def restate_gguf(cls, file: GgufModel, where: str) -> dict[str, Any]:
        """The header as a config.json. Its values have not been checked, so arithmetic on them must wait."""
        raise NotImplementedError

    @classmethod
    def parse(cls, content: Mapping[str, Any], where: str) -> Self:
        respelled = {ours: content[key] for key, ours in cls.aliases.items() if content.get(key) is not None}
        try:
            family = convert({**content, **respelled}, cls)
            family.config()
        except ValueError as error:
            message = f"{where} describes a model that cannot run: {error}. Mend it or choose another."
            raise ModelError(message) from None
        return family

    def config(self) -> ModelConfig:
        """Raises ValueError for what the kernels, which trust these numbers, could not handle."""
        raise NotImplementedError

    def tensor_names(self) -> TensorNames:
        raise NotImplementedError

    def mtp_layout(self, target: ModelConfig, file: Described) -> MtpLayout | None:
        """With `has_mtp`: how such a file would hold those layers for this model, if it could."""
        raise NotImplementedError


class Match(NamedTuple):
    """A tensor, and the matrices of a `Linear` whose rows it holds."""

    source: Source
    roles: tuple[str, ...]


class Names:
    """A family's names in one format."""

    def __init__(self, family: Family | MtpLayout, is_gguf: bool) -> None:
        self._layer_prefix = family.layer_prefixes[is_gguf]
        self._sources: dict[tuple[str, ...], list[Source]] = {}
        # Fused tensors go first, because one may have the name that its last part has in other files.
        for roles, both in sorted(family.tensor_names().items(), key=lambda item: isinstance(item[0], str)):
            given = names if isinstance(names := both[is_gguf], list) else [names]
            sources = [Source(name) if isinstance(name, str) else name for name in given]
            self._sources[(roles,) if isinstance(roles, str) else roles] = sources

    def find(self, role: str, layer: int | None, present: Container[str]) -> Match:
        """The first tensor that is present, or else the usual one, whose absence a reader can then report."""
        prefix = "" if layer is None else self._layer_prefix.format(layer)
        matches = [
            Match(source._replace(name=prefix + source.name), roles)
            for roles, sources in self._sources.items()
            for source in (sources if role in roles else ())
        ]
        return next((match for match in matches if match.source.name.format(0) in present), matches[-1])

    def of_linear(self, linear: Linear, layer: int | None, present: Container[str]) -> list[Match]:
        found = (self.find(role, layer, present) for role in linear.outputs)
        own = (Match(source, tuple(role for role in roles if role in linear.outputs)) for source, roles in found)
        return list(dict.fromkeys(own))


def convert(values: Mapping[str, Any], kind: type[T]) -> T:
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(explain(error)) from None


def of_layer(setting: T | list[T], layer: int) -> T:
    """For a setting that is either the same in all layers or listed for each."""
    if not isinstance(setting, list):
        return setting
    if layer >= len(setting):
        raise ValueError(f"it lists a setting for only {len(setting)} of its layers")
    return setting[layer]


def with_unit_offset(names: TensorNames) -> TensorNames:
    """For families whose norms multiply by 1 + w. GGUF files have added the 1 already."""
    return names | {
        role: (Source(own, lambda weight: weight + 1), gguf)
        for role, (own, gguf) in names.items()
        if isinstance(role, str) and role.endswith("_norm") and isinstance(own, str)
    }
