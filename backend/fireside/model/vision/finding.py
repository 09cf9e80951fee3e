"""Finds a model's vision tower: among its safetensors, or in an mmproj file beside its GGUF. No torch here."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fireside.checkpoints import ollama
from fireside.checkpoints.files import choose_projectors, is_blob, is_gguf, is_snapshot, read_json
from fireside.checkpoints.gguf_header import GgufHeader, read_headers
from fireside.errors import ModelError
from fireside.model.config import ModelConfig
from fireside.model.families.base import convert
from fireside.model.vision.config import AnyVision, Gemma4Vision, Idefics3Vision, Qwen35Vision

# By the architecture of a GGUF model, the kinds of projector that it may have.
PROJECTORS = {
    "llama": ("idefics3",),
    "qwen35": ("qwen3vl_merger",),
    "qwen35moe": ("qwen3vl_merger",),
    "gemma4": ("gemma4v", "gemma4uv"),
}
_GGUF_KEYS = {
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "patch_size": "patch_size",
    "image_size": "image_size",
    "preproc_image_size": "longest_edge",
    "spatial_merge_size": "merge",
    "projector.scale_factor": "merge",
}
_SIGLIP = {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16}
_QWEN_SECTION = (11, 11, 10)


class FoundVision(NamedTuple):
    vision: AnyVision
    weights: Path


def find_vision(weights: Path, config: ModelConfig) -> FoundVision | None:
    """Raises ModelError for one that cannot run."""
    try:
        return _beside(weights, config) if is_gguf(weights) else _within(weights, config)
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise ModelError(f"The vision tower of {weights} cannot run: {error}.") from None


def _within(weights: Path, config: ModelConfig) -> FoundVision | None:
    content = read_json(weights.with_name("config.json"))
    if not (own := content.get("vision_config")):
        return None
    own, text = own | {"output_size": config.hidden_size}, content.get("text_config", {})
    if own.get("hidden_act", own.get("hidden_activation")) not in (None, "gelu_pytorch_tanh"):
        raise ValueError("its activation is not gelu_pytorch_tanh")
    vision: AnyVision
    match content.get("model_type"):
        case "idefics3" | "smolvlm":
            path = weights.with_name("preprocessor_config.json")
            scaling = read_json(path).get("size", {}) if path.exists() else {}
            vision = _idefics3(_SIGLIP | own | scaling | {"merge": content.get("scale_factor", 2)})
        case "qwen3_5" | "qwen3_5_moe":
            if own.get("deepstack_visual_indexes"):
                raise ValueError("it feeds later layers of the model too")
            section = (text.get("rope_parameters") or {}).get("mrope_section", _QWEN_SECTION)
            names = {"num_hidden_layers": "depth", "num_attention_heads": "num_heads", "merge": "spatial_merge_size"}
            respelled = {ours: own[key] for ours, key in names.items() if key in own}
            vision = convert(own | respelled | {"mrope_section": section}, Qwen35Vision)
        case "gemma4" | "gemma4_unified":
            names = {"hidden_size": "mm_embed_dim", "position_embedding_size": "mm_posemb_size"}
            names |= {"merge": "pooling_kernel_size", "layer_norm_eps": "rms_norm_eps"}
            respelled = {ours: own[key] for ours, key in names.items() if key in own}
            bidirectional = text.get("use_bidirectional_attention") == "vision"
            vision = convert({"merge": 3} | own | respelled | {"bidirectional": bidirectional}, Gemma4Vision)
        case _:
            raise ValueError("Fireside runs those of SmolVLM, Qwen3.5 and Gemma 4")
    return FoundVision(vision, weights)


def read_projector(header: GgufHeader, model: Mapping[str, Any], config: ModelConfig) -> AnyVision | None:
    """None for an mmproj file that is not for the model with that GGUF metadata."""
    kind = header.metadata.get("clip.vision.projector_type") or header.metadata.get("clip.projector_type")
    is_as_wide = header.metadata.get("clip.vision.projection_dim") == config.hidden_size
    if is_as_wide and kind in PROJECTORS.get(model["general.architecture"], ()):
        return _restated(kind, header, model, config)
    return None


def _beside(weights: Path, config: ModelConfig) -> FoundVision | None:
    for path in _projectors(weights):
        if vision := read_projector(read_headers(path), read_headers(weights).metadata, config):
            return FoundVision(vision, path)
    return None


def _projectors(weights: Path) -> Iterator[Path]:
    """Repositories keep models in subfolders, with the projector above. Outside the cache, only split ones count."""
    if is_blob(weights):
        yield from ollama.projectors_of(weights)
        return
    usual = 2 if "-of-" in weights.name else 1
    depth = next((depth for depth, folder in enumerate(weights.parents, 1) if is_snapshot(folder)), usual)
    for folder in weights.parents[:depth]:
        names = choose_projectors([path.name for path in folder.glob("*.gguf")], weights.name)
        yield from (folder / name for name in names)


def _restated(kind: str, header: GgufHeader, model: Mapping[str, Any], config: ModelConfig) -> AnyVision:
    keys = {key.removeprefix("clip.vision."): value for key, value in header.metadata.items()}
    own = {ours: keys[key] for key, ours in _GGUF_KEYS.items() if key in keys} | {"output_size": config.hidden_size}
    positions = header.tensors["v.position_embd.weight"].shape[-2]
    if kind == "idefics3":
        down = header.tensors.get("v.blk.0.ffn_down.weight")
        return _idefics3(own | {"swapped_mlp": down is not None and down.shape[0] != own["hidden_size"]})
    if kind == "qwen3vl_merger":
        if any(keys.get("is_deepstack_layers", ())):
            raise ValueError("it feeds later layers of the model too")
        section = model.get(f"{model['general.architecture']}.rope.dimension_sections", _QWEN_SECTION)[:3]
        return convert(own | {"num_position_embeddings": positions, "mrope_section": section}, Qwen35Vision)
    # GGUF does not record it, but only the sizes with per-layer embeddings attend one way.
    unrecorded = {"merge": 3, "bidirectional": not config.per_layer_embedding}
    return convert(unrecorded | own | {"position_embedding_size": positions}, Gemma4Vision)


def _idefics3(own: dict[str, Any]) -> Idefics3Vision:
    return convert({"longest_edge": 4 * own["image_size"]} | own, Idefics3Vision)
