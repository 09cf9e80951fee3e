"""What was loaded, for people and for the web process."""

import msgspec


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
    cache_bytes: int = 0
    sampling_defaults: dict[str, float | int] = {}  # the model's own, as fields of `Sampling`
    notes: tuple[str, ...] = ()  # what a user should be told, such as a fallback or a widened width
