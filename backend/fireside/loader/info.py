"""What was loaded, for people and for the web process."""

import msgspec

from fireside.errors import OptionError, suggest
from fireside.model.vision.config import AnyVision
from fireside.options import NO_ADAPTER
from fireside.placement.plan import Plan


class ModelInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    path: str  # the local folder or file, which also holds the tokenizer
    family: str
    parameters: int
    format: str  # "safetensors" when unquantised on disk, otherwise such as "gptq"
    bits: int
    group_size: int | None
    act_order: bool
    devices: tuple[str, ...]
    kernels: str
    kernels_description: str
    context: int
    vocabulary: int
    weight_bytes: int
    plan: Plan
    trained_context: int | None = None
    cache_bytes: int = 0
    vision: AnyVision | None = None  # None if it cannot see pictures
    adapters: tuple[str, ...] = ()  # the first is the default
    sampling_defaults: dict[str, float | int] = {}  # the model's own, as fields of `Sampling`
    notes: tuple[str, ...] = ()  # what a user should be told, such as a fallback

    @property
    def summary(self) -> str:
        return f"{self.bits} bits on {', '.join(self.devices)}, context {self.context:,}"

    def with_context(self, context: int) -> "ModelInfo":
        """With a note for as long as that is more than the model was trained for."""
        trained = self.trained_context or context
        warning = f"The model was made for {trained} tokens and may ramble past them; --rope-alpha stretches its reach."
        notes = [note for note in self.notes if note != warning] + [warning] * (context > trained)
        return msgspec.structs.replace(self, context=context, notes=tuple(notes))

    def adapter_index(self, name: str | None) -> int:
        """An adapter's place among those loaded, or -1 for the model alone. None names the default."""
        if name is None:
            return 0 if self.adapters else -1
        choices = (NO_ADAPTER, *self.adapters)
        if name not in choices:
            mend = suggest(name, choices) if self.adapters else f"Load it with --lora, or choose {NO_ADAPTER!r}."
            raise OptionError(f"No adapter named {name!r} is loaded. {mend}")
        return choices.index(name) - 1
