"""Qwen2 and 2.5. Their biases need no setting, since any matrix may have one."""

from fireside.model.families.base import Index
from fireside.model.families.llama import Llama


class Qwen2(Llama, kw_only=True):
    model_types = ("qwen2",)
    gguf_architecture = "qwen2"
    gguf_permutes_qk = False

    sliding_window: Index | None = 4096
    use_sliding_window: bool = False
    max_window_layers: Index = 28

    def slides(self, index: int) -> bool:
        return self.use_sliding_window and self.listed_as("sliding_attention", index, index >= self.max_window_layers)
