"""SmolLM3: Llama without RoPE in every fourth layer."""

from msgspec.structs import replace

from fireside.model.families.base import Size, of_layer
from fireside.model.families.llama import Llama
from fireside.model.layers.attention import Attention


class SmolLM3(Llama, kw_only=True):
    model_types = ("smollm3",)
    gguf_architecture = "smollm3"

    tie_word_embeddings: bool = True
    rope_theta: float = 2e6
    use_sliding_window: bool = False
    no_rope_layers: list[int] | None = None  # despite the name, 1 for each layer that has RoPE
    no_rope_layer_interval: Size = 4

    def has_rope(self, index: int) -> bool:
        return bool(of_layer(self.no_rope_layers or (index + 1) % self.no_rope_layer_interval, index))

    def slides(self, index: int) -> bool:
        return self.use_sliding_window and self.listed_as("sliding_attention", index, not self.has_rope(index))

    def attention(self, index: int) -> Attention:
        attention = super().attention(index)
        return attention if self.has_rope(index) else replace(attention, rope=None)
