"""Tiny random models that see, saved by transformers, and pictures to show them."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer

from tests.support.families import FAMILIES, SHAPE, _randomize
from tests.support.tiny import write_json, write_tokenizer

FIRST_MARKER = 286  # so that they fill the vocabulary
MARKERS = [
    *("<image>", "<fake_token_around_image>", "<global-img>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"),
    *("<|image|>", "<|image>", "<image|>", "<pad>"),
    *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)),
]
IDS = {marker: FIRST_MARKER + index for index, marker in enumerate(MARKERS)}

_TOWER = {"hidden_size": 64, "intermediate_size": 96, "patch_size": 4}
_GEMMA_TOWER = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
_GEMMA_TOWER |= {"position_embedding_size": 840}
_GEMMA = {"image_token_id": IDS["<|image|>"], "audio_config": None}
_SMALL_HEADS = {"head_dim": 32, "global_head_dim": 64, "pad_token_id": IDS["<pad>"]}
_BOTH_WAYS = _SMALL_HEADS | {"use_bidirectional_attention": "vision", "sliding_window": 100}

# By our name for the case: the `model_type`, the text model and its changes, the tower, and the rest of the config.
SEEING = {
    "smolvlm": (
        "idefics3",
        ("llama", {"architectures": ["VLlama3ForCausalLM"]}),
        _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32},
        {"image_token_id": IDS["<image>"], "scale_factor": 2, "pad_token_id": 0},
    ),
    "qwen3_5": (
        "qwen3_5",
        ("qwen3_5", {}),
        _TOWER | {"depth": 2, "num_heads": 2, "out_hidden_size": 128, "num_position_embeddings": 49},
        {"image_token_id": IDS["<|image_pad|>"], "vision_start_token_id": IDS["<|vision_start|>"]},
    ),
    "gemma4_e": ("gemma4", ("gemma4_e", _SMALL_HEADS), _GEMMA_TOWER | {"use_clipped_linears": True}, _GEMMA),
    "gemma4_moe": ("gemma4", ("gemma4_moe", _BOTH_WAYS), _GEMMA_TOWER | {"standardize": True}, _GEMMA),
    "gemma4_12b": (
        "gemma4_unified",
        ("gemma4_12b", _BOTH_WAYS),
        {"patch_size": 4, "mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 280},
        _GEMMA | {"audio_config": {"audio_embed_dim": 32}},
    ),
}


def write_seeing(folder, case):
    """Returns transformers' model too."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    model_type, (family, changes), tower, rest = SEEING[case]
    text_type, settings = FAMILIES[family]
    text = SHAPE | settings | changes | {"model_type": text_type, "max_position_embeddings": 2048}
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=tower, **rest)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    for name, values in model.state_dict(keep_vars=True).items():
        if name.endswith(("put_min", "put_max")):
            values.data.fill_(-2 if name.endswith("min") else 2.5)
        elif name.endswith(("std_scale", "std_bias")):
            values.data.uniform_(0.5, 1.5)
        else:
            _randomize(family, name, values.data)
        values.data.copy_(values.data.half())
    model.save_pretrained(folder)
    write_tokenizer(folder, FIRST_MARKER)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": [2, 0]})
    scaling = {"size": {"longest_edge": 64}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_json(folder / "preprocessor_config.json", scaling)
    return model


def blotches(width, height, seed=0):
    colours = np.random.default_rng(seed).integers(0, 256, (7, 9, 3), np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)


def file_of(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"
