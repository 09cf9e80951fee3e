"""Writes tiny random models, which both Fireside and transformers can load."""

import json
import math
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # ids 0, 1 and 2; the first and last end a reply
CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_WORDS = "the and ing you that was for are with his they have this from one had not but what all were when".split()  # noqa: SIM905


def write_tiny_model(
    folder,
    *,
    layers=2,
    heads=4,
    kv_heads=2,
    head_size=32,
    hidden_size=128,
    inner_size=256,
    vocabulary=320,
    context=512,
    biases=False,
    tied=False,
    dtype=torch.float16,
    shards=1,
    seed=0,
    gptq_bits=None,
    group_size=32,
    act_order=False,
    symmetric=True,
    config=None,
):
    """Write a Llama into `folder` and return it. The same arguments give the same bytes.

    The tokenizer has a token for each byte and a few for common words, up to `vocabulary` (259 or more).
    With `gptq_bits`, the layers are stored as GPTQ v1. `config` adds to or replaces keys of config.json.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    generator = torch.Generator().manual_seed(seed)

    def random(*shape, spread=1.0, mean=0.0):
        return (torch.randn(*shape, generator=generator) * spread + mean).to(dtype)

    queries, keys = heads * head_size, kv_heads * head_size
    # Outputs, inputs and gain. Queries and keys are strong enough for attention to pick out tokens.
    shapes = {
        "self_attn.q_proj": (queries, hidden_size, 1.3),
        "self_attn.k_proj": (keys, hidden_size, 1.3),
        "self_attn.v_proj": (keys, hidden_size, 1.0),
        "self_attn.o_proj": (hidden_size, queries, 1.0),
        "mlp.gate_proj": (inner_size, hidden_size, 1.0),
        "mlp.up_proj": (inner_size, hidden_size, 1.0),
        "mlp.down_proj": (hidden_size, inner_size, 0.7),
    }
    head_spread = 2 / math.sqrt(hidden_size)
    tensors = {"model.embed_tokens.weight": random(vocabulary, hidden_size, spread=head_spread if tied else 1.0)}
    for layer in range(layers):
        prefix = f"model.layers.{layer}"
        for name, (outputs, inputs, gain) in shapes.items():
            weight = random(outputs, inputs, spread=gain / math.sqrt(inputs))
            if gptq_bits:
                # As in real files, matrices that share an input share an order.
                order_seed = seed + 4 * layer + {"self_attn.o_proj": 1, "mlp.down_proj": 2}.get(name, 0)
                group_of = gptq_groups(inputs, group_size, order_seed if act_order else None)
                parts = gptq_tensors(weight, gptq_bits, group_of, symmetric)
            else:
                parts = {"weight": weight}
            if biases:
                parts["bias"] = random(outputs, spread=0.3)
            tensors |= {f"{prefix}.{name}.{part}": tensor for part, tensor in parts.items()}
        for name in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{prefix}.{name}.weight"] = random(hidden_size, spread=0.2, mean=1.0)
    tensors["model.norm.weight"] = random(hidden_size, spread=0.2, mean=1.0)
    if not tied:
        tensors["lm_head.weight"] = random(vocabulary, hidden_size, spread=head_spread)
    _write_weights(folder, tensors, shards)

    settings = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "hidden_size": hidden_size,
        "intermediate_size": inner_size,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
        "attention_bias": biases,
        "mlp_bias": biases,
        "tie_word_embeddings": tied,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if gptq_bits:
        scheme = {"bits": gptq_bits, "group_size": group_size, "desc_act": act_order, "sym": symmetric}
        settings["quantization_config"] = {"quant_method": "gptq", **scheme}
    write_json(folder / "config.json", settings | (config or {}))
    write_json(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": [2, 0]})
    write_tokenizer(folder, vocabulary)
    return folder


def gptq_groups(inputs, group_size, shuffle_seed=None):
    group_of = torch.arange(inputs) // (inputs if group_size == -1 else group_size)
    if shuffle_seed is None:
        return group_of
    return group_of[torch.randperm(inputs, generator=torch.Generator().manual_seed(shuffle_seed))]


def gptq_tensors(weight, bits, group_of, symmetric):
    """Round `weight` [outputs, inputs] into the four tensors of GPTQ v1."""
    values, top = weight.float().T, 2**bits - 1
    groups = [values[group_of == group] for group in range(int(group_of.max()) + 1)]
    low = torch.stack([group.amin(0).clamp(max=0) for group in groups])
    high = torch.stack([group.amax(0).clamp(min=0) for group in groups])
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    scales = ((high - low) / top).half()
    zeros = torch.full_like(low, 2 ** (bits - 1)) if symmetric else (-low / scales).round().clamp(1, top)
    codes = (values / scales[group_of] + zeros[group_of]).round().clamp(0, top)
    return {
        "qweight": pack_words(codes.T, bits).T.contiguous(),
        "qzeros": pack_words(zeros - 1, bits),
        "scales": scales,
        "g_idx": group_of.int(),
    }


def pack_words(values, bits):
    """Each row of `values` as a stream of bits in int32 words, the lowest bit first."""
    stream = np.unpackbits(values.byte().numpy()[..., None], axis=-1, count=bits, bitorder="little")
    stream = stream.reshape(len(values), -1)
    stream = np.pad(stream, ((0, 0), (0, -stream.shape[1] % 32)))
    return torch.from_numpy(np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32))


def write_tokenizer(folder, vocabulary):
    tokens = [*CONTROL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    merges = []
    for word in _WORDS:
        spelling = "Ġ" + word
        for end in range(2, len(spelling) + 1):
            if spelling[:end] not in tokens and len(tokens) < vocabulary:
                tokens.append(spelling[:end])
                merges.append((spelling[: end - 1], spelling[end - 1]))
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "chat_template": CHATML,
        },
    )


def write_json(path, content):
    path.write_text(json.dumps(content, indent=2))


def _write_weights(folder, tensors, shards):
    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return
    files = [f"model-{shard + 1:05}-of-{shards:05}.safetensors" for shard in range(shards)]
    weight_map = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        save_file(
            {name: tensors[name] for name in tensors if weight_map[name] == file}, folder / file, {"format": "pt"}
        )
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})
