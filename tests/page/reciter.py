"""A real checkpoint whose weights spell out a script, so that a test knows what will stream.

Its layers add nothing, so each token alone decides the next. It says GREETING and ends. Forbidden to end
(`ignore_eos`), it goes on with ESSAY, over and over. The second choice for the first token leads to ASIDE.
"""

import json
from itertools import pairwise

import torch
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

from tests.support.tiny import write_json, write_tiny_model

GREETING = "Hello from the hearth. Stay as long as you like."
ASIDE = "Goodnight, traveller."
ESSAY = r"""

## How a fire burns

A fire needs **fuel**, *air* and heat. Take one away and it goes out, which is why a `damper` works so well.
Dry oak gives off about $q = 15$ megajoules for each kilogram, and wet wood wastes much of that on steam.

1. Lay two logs side by side, with tinder between them.
2. Cross some kindling over the gap, leaving room to breathe.
   - Birch bark catches even when damp.
   - Pine cones are nearly as good.

| Wood | Heat | Sparks |
| --- | ---: | --- |
| Ash | high | few |
| Larch | middling | many |

```python
def hours_left(logs: int, rate: float = 1.5) -> float:
    # Every log lasts roughly forty minutes.
    if logs <= 0:
        raise ValueError("fetch more wood")
    return logs / rate
```

$$
P = \varepsilon \sigma A \left(T^4 - T_0^4\right)
$$

> Markup stays text: <img src=x onerror="window.burnt=1"> <script>window.burnt=1</script>
> ![smoke](http://127.0.0.1:9/smoke.png) [jump](javascript:window.burnt=1)

That is all there is to know."""

_BYTES_AND_CONTROLS = 259
_END = 2
_WIDTH = 256
_FIRST_CHOICE, _SECOND_CHOICE, _FALLBACK = 160.0, 125.0, 90.0  # logits, far above the noise of other tokens


def write_reciter(folder, **shape):
    """More `layers` or a larger `inner_size` make it slower, and change nothing else."""
    pieces = []
    greeting, aside, essay = (_add_pieces(text, pieces) for text in (GREETING, ASIDE, ESSAY))
    size = _BYTES_AND_CONTROLS + len(pieces)
    write_tiny_model(folder, **{"vocabulary": size, "hidden_size": _WIDTH, "context": 4096, **shape})

    # The first coordinate is the same for every token, and so acts as a bias. The others tell tokens apart.
    marks = torch.randn(size, _WIDTH, generator=torch.Generator().manual_seed(0)).sign()
    marks[:, 0] = 0
    head = torch.zeros(size, _WIDTH)
    for chain in ([*greeting, _END], [*aside, _END], [*essay, essay[0]]):
        for token, following in pairwise(chain):
            head[following] += marks[token] * _FIRST_CHOICE / _WIDTH
    head[essay[0]] += marks[greeting[-1]] * _SECOND_CHOICE / _WIDTH
    head[greeting[0], 0], head[aside[0], 0] = _FALLBACK, _FALLBACK - 1
    marks[:, 0] = 1

    tensors = load_file(folder / "model.safetensors")
    tensors |= {name: torch.zeros_like(tensors[name]) for name in tensors if "o_proj" in name or "down_proj" in name}
    tensors |= {"model.embed_tokens.weight": marks, "lm_head.weight": head, "model.norm.weight": torch.ones(_WIDTH)}
    save_file({name: tensor.half() for name, tensor in tensors.items()}, folder / "model.safetensors")

    # With no merges, a prompt is read a byte at a time and the pieces are only ever written.
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = {token: id for token, id in tokenizer["model"]["vocab"].items() if id < _BYTES_AND_CONTROLS}
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    vocabulary |= {spell(piece)[0][0]: id for id, piece in enumerate(pieces, _BYTES_AND_CONTROLS)}
    tokenizer["model"] |= {"vocab": vocabulary, "merges": []}
    write_json(folder / "tokenizer.json", tokenizer)
    write_json(folder / "generation_config.json", {"eos_token_id": _END, "do_sample": True, "top_k": 1})
    return folder


def _add_pieces(text, pieces):
    """Cut `text` into pieces of about four characters that are not yet in `pieces`, and return their ids."""
    first = len(pieces)
    while text:
        length = next(n for n in range(4, 99) if text[:n] not in pieces and len(text) - n not in (1, 2, 3))
        pieces.append(text[:length])
        text = text[length:]
    return list(range(_BYTES_AND_CONTROLS + first, _BYTES_AND_CONTROLS + len(pieces)))
