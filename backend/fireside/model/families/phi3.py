"""Phi-3 and Phi-4, whose matrices are saved fused."""

from typing import Any

from fireside.model.families.base import Epsilon, Index, TensorNames
from fireside.model.families.mistral import Mistral
from fireside.model.rope_config import Rope


class Phi3(Mistral, kw_only=True):
    model_types = ("phi3",)
    gguf_architecture = "phi3"
    gguf_permutes_qk = False

    sliding_window: Index | None = None
    rms_norm_eps: Epsilon = 1e-5

    def rope(self, scaling: dict[str, Any]) -> Rope:
        is_longrope = (scaling.get("rope_type") or scaling.get("type")) in ("su", "yarn")  # its earlier names
        return super().rope(scaling | {"rope_type": "longrope"} if is_longrope else scaling)

    def tensor_names(self) -> TensorNames:
        return super().tensor_names() | {("gate", "up"): ("mlp.gate_up_proj", "ffn_up")}
