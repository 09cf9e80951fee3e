"""A model with the options that it is loaded with, and the settings that change without a load."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from fireside.options import ModelOptions


class Choice(msgspec.Struct, frozen=True):
    model: str
    options: ModelOptions

    def differs_only_in_size(self, other: "Choice") -> bool:
        resized = replace(other.options, context=self.options.context, prefill_chunk=self.options.prefill_chunk)
        # Only a full load works out the default context.
        return self == Choice(other.model, resized) and bool(self.options.context or not other.options.context)


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    idle_minutes: Annotated[float, Meta(gt=0, le=10**6)] | None = None  # without a reply, before it is unloaded
    chat_template: Annotated[str, Meta(max_length=100_000)] = ""  # in place of the one that the model brings
    sampling: dict[str, Any] = {}  # the fields of `Sampling` that replace the model's recommendations
