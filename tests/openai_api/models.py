"""Tiny random models whose templates write tool calls in the three ways that published ones do."""

import json

from tokenizers import AddedToken, Tokenizer

from tests.support.tiny import write_json, write_tiny_model

WORDS = dict.fromkeys(map(str, range(259, 300)), 100)  # a logit_bias for whole words in place of random bytes
FIRST_MARKER = 320

_HEAD = "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}{% for m in messages %}"
_OPEN = "<|im_start|>{{ m.role }}{{ '\\n' }}"
_TAIL = "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}"
_THINK = "{% if enable_thinking %}<think>{{ '\\n' }}{% endif %}"
_CALLS = {
    # As Qwen and Hermes do.
    "tagged": "{{ m.content }}{% for c in m.tool_calls %}{{ '\\n' if m.content or not loop.first }}"
    "{{ '<tool_call>\\n' + c.function | tojson + '\\n</tool_call>' }}{% endfor %}",
    # As Llama 3.1 does.
    "bare": "{% if m.tool_calls | length > 1 %}{{ raise_exception('One call at a time') }}{% endif %}"
    "{{ {'name': m.tool_calls[0].function.name, 'parameters': m.tool_calls[0].function.arguments} | tojson }}",
    # As Mistral does, after a control token.
    "hidden": "[CALLS] [{% for c in m.tool_calls %}{{ raise_exception('Bad id') if c.id | length != 9 }}"
    "{{ dict(c.function, id=c.id) | tojson }}{{ ', ' if not loop.last }}{% endfor %}]",
    # Not JSON, so it is not used.
    "unreadable": "{% for c in m.tool_calls %}<function={{ c.function.name }}>{% endfor %}",
}
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[CALLS]"]
VOCABULARY = FIRST_MARKER + len(MARKERS)


def marker(text):
    return FIRST_MARKER + MARKERS.index(text)


UNTHINKING = {marker("<think>"): -100}  # a random model's thoughts go on for long


def write_tool_model(folder, style, **shape):
    write_tiny_model(folder, vocabulary=VOCABULARY, **shape)
    layout = json.loads((folder / "tokenizer.json").read_text())
    words = layout["model"]
    words["vocab"] = {text: id for text, id in words["vocab"].items() if id < FIRST_MARKER}
    words["merges"] = [pair for pair in words["merges"] if "".join(pair) in words["vocab"]]
    words["vocab"] |= {f"unused{id}": id for id in range(len(words["vocab"]), FIRST_MARKER)}
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    tokenizer.add_tokens([AddedToken(text, special=text == "[CALLS]", normalized=False) for text in MARKERS])
    tokenizer.save(str(folder / "tokenizer.json"))

    turn = f"{{% if m.tool_calls %}}{_CALLS[style]}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
    config = json.loads((folder / "tokenizer_config.json").read_text())
    template = _HEAD + _OPEN + turn + _TAIL + _THINK + "{% endif %}"
    write_json(folder / "tokenizer_config.json", config | {"chat_template": template})
    return folder
