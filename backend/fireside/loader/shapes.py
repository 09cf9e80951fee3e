"""The sizes of published models, for `fireside bench --synthetic` and the benchmarks."""

from typing import Any

from fireside.model.families.gemma4 import Gemma4
from fireside.model.families.llama import Llama
from fireside.model.families.qwen3 import Qwen3MoE
from fireside.model.families.qwen3_5 import Qwen35, Qwen35MoE

_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")


def shape(*sizes: int, vocabulary: int, context: int = 4096, family: type[Llama] = Llama, **others: Any) -> Llama:
    others |= {"vocab_size": vocabulary, "max_position_embeddings": context, "tie_word_embeddings": False}
    others |= zip(_SIZES, sizes, strict=True)
    return family(**others)


_QWEN: dict[str, Any] = {"vocabulary": 248_320, "context": 262_144}
_GEMMA: dict[str, Any] = {"vocabulary": 262_144, "context": 262_144, "family": Gemma4, "sliding_window": 1024}
_GEMMA |= {"attention_k_eq_v": True, "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30.0}
_MOE: dict[str, Any] = {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}

SHAPES = {
    "smollm2-135m": shape(30, 576, 1536, 9, 3, vocabulary=49_152, context=8192),
    "smollm2-1.7b": shape(24, 2048, 8192, 32, 32, vocabulary=49_152, context=8192),
    "llama-7b": shape(32, 4096, 11008, 32, 32, vocabulary=32_000),
    "llama3-8b": shape(32, 4096, 14336, 32, 8, vocabulary=128_256, context=131_072),
    "llama-13b": shape(40, 5120, 13824, 40, 40, vocabulary=32_000),
    "llama-70b": shape(80, 8192, 28672, 64, 8, vocabulary=32_000),
    "qwen3-30b-a3b": shape(48, 2048, 6144, 32, 4, vocabulary=151_936, context=40_960, family=Qwen3MoE, head_dim=128),
    "qwen3.5-4b": shape(32, 2560, 9216, 16, 4, **_QWEN, family=Qwen35),
    "qwen3.8-27b": shape(64, 5120, 17408, 24, 4, **_QWEN, family=Qwen35, linear_num_value_heads=48),
    "qwen3.6-35b-a3b": shape(40, 2048, 512, 16, 2, **_QWEN, family=Qwen35MoE),
    "gemma4-26b-a4b": shape(30, 2816, 2112, 16, 8, **_GEMMA, **_MOE, num_global_key_value_heads=2),
    "gemma4-31b": shape(60, 5376, 21504, 32, 16, **_GEMMA, num_global_key_value_heads=4),
    "tiny": shape(2, 256, 512, 4, 2, vocabulary=512),
}
