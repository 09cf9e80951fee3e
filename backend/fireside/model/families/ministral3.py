"""Ministral 3 and Devstral 2. Their YaRN and their scaling of queries by position are all in the RoPE settings."""

from fireside.model.families.base import Epsilon, Index, Size
from fireside.model.families.mistral import Mistral


class Ministral3(Mistral, kw_only=True):
    model_types = ("ministral3",)
    gguf_architecture = "mistral3"

    head_dim: Size | None = 128
    sliding_window: Index | None = None
    rms_norm_eps: Epsilon = 1e-5
