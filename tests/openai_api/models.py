"""Tiny random models whose templates reason and write tool calls, as Qwen 3 does."""

import json

from tokenizers import AddedToken, Tokenizer

from tests.support.tiny import write_json, write_tiny_model

WORDS = dict.fromkeys(map(str, range(259, 300)), 100)  # a logit_bias for whole words in place of random bytes
FIRST_MARKER = 320

_HEAD = "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}{% for m in messages %}"
_OPEN = "<|im_start|>{{ m.role }}{{ '\\n' }}"
_TAIL = "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}"
_THINK = "{{ (opening or '') + ('<think>\\n' if enable_thinking else 'Now: ' * (enable_thinking is false)) }}"
_CALLS = (
    "{% for c in m.tool_calls %}{{ '\\n' if m.content or not loop.first }}"
    "{{ '<tool_call>\\n' + c.function | tojson + '\\n</tool_call>' }}{% endfor %}"
)
INFILL = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", *INFILL]
VOCABULARY = FIRST_MARKER + len(MARKERS)


def marker(text):
    return FIRST_MARKER + MARKERS.index(text)


UNTHINKING = {marker("<think>"): -100}  # a random model's thoughts go on for long


def write_tool_model(folder, **shape):
    write_tiny_model(folder, vocabulary=VOCABULARY, **shape)
    layout = json.loads((folder / "tokenizer.json").read_text())
    words = layout["model"]
    words["vocab"] = {text: id for text, id in words["vocab"].items() if id < FIRST_MARKER}
    words["merges"] = [pair for pair in words["merges"] if "".join(pair) in words["vocab"]]
    words["vocab"] |= {f"unused{id}": id for id in range(len(words["vocab"]), FIRST_MARKER)}
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in MARKERS])
    tokenizer.save(str(folder / "tokenizer.json"))

    config = json.loads((folder / "tokenizer_config.json").read_text())
    template = _HEAD + _OPEN + "{{ m.content }}" + _CALLS + _TAIL + _THINK + "{% endif %}"
    write_json(folder / "tokenizer_config.json", config | {"chat_template": template})
    return folder
