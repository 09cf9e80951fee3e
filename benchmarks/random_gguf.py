"""Writes a GGUF file of random weights in a published model's shape, which llama.cpp loads too.

    python -m benchmarks.random_gguf qwen3-30b-a3b Q4_K_M FILE.gguf

The shapes are those of `fireside bench --synthetic`, and each mix has the types that `llama-quantize` gives it.
No token is likelier than another, so routers choose experts evenly, and a batch reads as many as it ever could.
"""

import math
from functools import cache
from pathlib import Path

import click
import gguf
import numpy as np
import torch
from msgspec.structs import asdict

from fireside.loader.shapes import SHAPES
from fireside.loader.synthetic import EMBEDDING_SPREAD, LOGIT_SPREAD, random_vector
from fireside.model.families.base import Names
from fireside.model.families.gemma4 import Gemma4
from fireside.model.families.qwen3_5 import Qwen35
from fireside.quantization.ggml_types import BY_NAME
from tests.support.blocks import even_blocks, random_blocks

# Each mix's usual type, and the roles that differ. llama-quantize also varies a few early layers, which this omits.
MIXES = {
    "Q8_0": ("Q8_0", {"head": "Q8_0"}),
    "Q6_K": ("Q6_K", {}),
    "Q5_K_M": ("Q5_K", {}),
    "Q4_K_M": ("Q4_K", {}),
    "Q4_0": ("Q4_0", {}),
    "IQ4_XS": ("IQ4_XS", {"v": "Q5_K"}),
    "Q3_K_M": ("Q3_K", {"v": "Q4_K", "o": "Q4_K", "down": "Q4_K"}),
    "IQ3_S": ("IQ3_S", {"v": "Q4_K"}),
    "Q2_K": ("Q2_K", {"v": "Q4_K", "o": "Q3_K", "down": "Q3_K"}),
    "IQ2_XS": ("IQ2_XS", {"v": "Q4_K", "head": "Q5_K", "embedding": "Q2_K"}),
}
BRANCH_SPREAD = 0.02  # layers are alike, so what they add to every token would pile up and skew the routers
DISTINCT_BLOCKS = 262_147  # a prime above any vocabulary, so that no two rows are alike


def type_of(mix, role, layer, layers):
    usual, others = MIXES[mix]
    if mix in ("Q4_K_M", "Q5_K_M") and role in ("v", "delta_qkv", "down", "expert_down", "shared_down"):
        at_an_end = not layers // 8 <= layer < 7 * layers // 8
        return "Q6_K" if at_an_end or (layer - layers // 8) % 3 == 2 else usual
    return others.get(role, "Q6_K" if role == "head" else usual)


def header_of(family):
    """The family's fields under their GGUF keys, and the keys that only llama.cpp reads."""
    fields, size = asdict(family), family.head_size
    fields |= {"head_dim": size, "rope_dimension_count": size, "nextn_predict_layers": None}
    extra = {"attention.value_length": size}
    if isinstance(family, Qwen35):
        fields["linear_value_dim"] = family.linear_num_value_heads * family.linear_value_head_dim
        fields["rope_dimension_count"] = int(size * family.partial_rotary_factor)
        extra["rope.dimension_sections"] = [11, 11, 10, 0]
    if isinstance(family, Gemma4):
        mixers, wide = [layer.mixer for layer in family.config().layers], family.global_head_dim
        fields["num_key_value_heads"] = [mixer.kv_heads for mixer in mixers]
        fields["sliding_layers"] = [bool(mixer.window) for mixer in mixers]
        fields |= {"rope_dimension_count": wide, "attn_logit_softcapping": None}
        extra = {"attention.value_length": wide, "attention.value_length_swa": size, "rope.dimension_count_swa": size}
    else:
        fields["sliding_window"] = None
    return {key: fields[field] for key, field in family.gguf_keys.items() if fields.get(field) is not None} | extra


def tensors_of(family, mix):
    """Yields each name, array and type. Layers share their arrays, so a file of any size takes little memory."""
    config, names = family.config(), Names(family, is_gguf=True)

    def name(role, layer=None):
        stem = names.find(role, layer, ()).source.name
        return stem if stem.endswith((".bias", ".scale", ".ssm_a")) else f"{stem}.weight"

    @cache
    def blocks(role, kind, spread, *shape):
        values, draw = BY_NAME[kind].values, even_blocks if role in ("embedding", "head") else random_blocks
        some = draw(kind, min(DISTINCT_BLOCKS, math.prod(shape) // values), values, spread).blocks.numpy()
        return np.resize(some, (*shape[:-1], shape[-1] // values * BY_NAME[kind].nbytes))

    def matrix(role, layer, spread, *shape):
        kind = type_of(mix, role, layer, len(config.layers))
        if shape[-1] % BY_NAME[kind].values:
            raise click.UsageError(f"Rows of {shape[-1]} are not whole blocks of {kind}. Choose Q4_0 or Q8_0.")
        return name(role, layer), blocks(role, kind, spread, *shape), gguf.GGMLQuantizationType[kind]

    yield matrix("embedding", None, EMBEDDING_SPREAD / config.embedding_scale, config.vocabulary, config.hidden_size)
    for layer, linear in config.linears():
        stack, spread = [linear.experts] if linear.experts else [], linear.inputs**-0.5
        for role, outputs in linear.outputs.items():
            if role.endswith("router"):
                yield name(role, layer), (spread * torch.randn(outputs, linear.inputs)).squeeze(0).numpy(), None
            else:
                scale = LOGIT_SPREAD if role == "head" else 1 if linear.norm else BRANCH_SPREAD
                yield matrix(role, layer, scale * spread, *stack, outputs, linear.inputs)
    for weight, shape in config.vectors().items():
        yield name(weight.role, weight.layer), random_vector(str(weight), shape).numpy(), None
    if isinstance(family, Gemma4):  # three quarters of a global head do not turn
        yield "rope_freqs.weight", np.float32([1, 1e30, 1e30, 1e30]).repeat(family.global_head_dim // 8), None


def write(family, mix, path):
    torch.manual_seed(0)
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, family.gguf_architecture)
    for key, value in header_of(family).items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{family.gguf_architecture}.{key}", value)

    kinds, words = gguf.TokenType, [f"▁w{number}" for number in range(family.vocab_size - 259)]
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)} | dict.fromkeys(words, kinds.NORMAL)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types([int(kind) for kind in tokens.values()])
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)

    for name, array, kind in tensors_of(family, mix):
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(path)


@click.command(help=__doc__)
@click.argument("shape", type=click.Choice(list(SHAPES)))
@click.argument("mix", type=click.Choice(list(MIXES)))
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def main(shape, mix, file):
    write(SHAPES[shape], mix, file)


if __name__ == "__main__":
    main()
