"""Prompt formats for models that bring no template, written as templates so that there is one way to render."""

import re
from pathlib import Path
from typing import NamedTuple

from fireside.checkpoints import ollama
from fireside.checkpoints.files import is_blob
from fireside.text.tokenizer import Tokenizer


class BuiltinFormat(NamedTuple):
    template: str
    stop_strings: tuple[str, ...]


def _each_message(turn: str, generation_prompt: str) -> str:
    """`turn` and `generation_prompt` are Jinja expressions. The first may use `message`, `role` and `text`."""
    return (
        "{% for message in messages %}{% set role, text = message.role, message.content %}"
        f"{{{{ {turn} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {generation_prompt} }}}}{{% endif %}}"
    )


def _bracketed(system_opens: str, system_closes: str, before_reply: str, between_turns: str) -> str:
    """Llama 2 and Mistral put the system prompt inside the first `[INST]`, and need the roles to take turns."""
    return (
        "{% set system = messages[0].content | trim if messages and messages[0].role == 'system' else none %}"
        "{% for message in (messages if system is none else messages[1:]) %}"
        "{% if message.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Roles must alternate') }}"
        "{% elif message.role == 'user' %}"
        f"{{{{ (bos_token if loop.first else {between_turns}) + '[INST] ' }}}}"
        f"{{{{ '{system_opens}' + system + '{system_closes}' if loop.first and system }}}}"
        "{{ message.content | trim + ' [/INST]' }}"
        f"{{% else %}}{{{{ ' ' + message.content | trim + '{before_reply}' + eos_token }}}}{{% endif %}}"
        "{% endfor %}"
    )


BUILTIN_FORMATS = {
    "chatml": BuiltinFormat(
        _each_message(r"'<|im_start|>' + role + '\n' + text + '<|im_end|>\n'", r"'<|im_start|>assistant\n'"),
        ("<|im_end|>", "<|im_start|>"),
    ),
    "llama2": BuiltinFormat(_bracketed(r"<<SYS>>\n", r"\n<</SYS>>\n\n", " ", "bos_token"), ("[INST]",)),
    "llama3": BuiltinFormat(
        _each_message(
            r"'<|start_header_id|>' + role + '<|end_header_id|>\n\n' + text | trim + '<|eot_id|>'",
            r"'<|start_header_id|>assistant<|end_header_id|>\n\n'",
        ),
        ("<|eot_id|>", "<|start_header_id|>"),
    ),
    "mistral": BuiltinFormat(_bracketed("", r"\n\n", "", "''"), ("[INST]",)),
    "tekken": BuiltinFormat(
        _each_message(
            "text + eos_token if role == 'assistant' else "
            "'[SYSTEM_PROMPT]' + text + '[/SYSTEM_PROMPT]' if role == 'system' else '[INST]' + text + '[/INST]'",
            "''",
        ),
        ("[INST]",),
    ),
    "vicuna": BuiltinFormat(
        _each_message(
            "'ASSISTANT: ' + text + eos_token if role == 'assistant' else "
            "('USER: ' if role == 'user' else '') + text + ' '",
            "'ASSISTANT:'",
        ),
        ("USER:",),
    ),
    "alpaca": BuiltinFormat(
        _each_message(
            r"{'system': '', 'user': '### Instruction:\n', 'assistant': '### Response:\n'}[role] + text + '\n\n'",
            r"'### Response:\n'",
        ),
        ("\n\n### Instruction:", "\n### Instruction:", "\n\n### Response:"),
    ),
    "plain": BuiltinFormat(
        _each_message(
            r"text + '\n\n' if role == 'system' else (message.name or role | capitalize) + ': ' + text + '\n'",
            "(speaker or 'Assistant') + ':'",
        ),
        ("\nUser:", "\nAssistant:"),
    ),
}

_MARKERS = {"<|eot_id|>": "llama3", "<|im_end|>": "chatml", "[SYSTEM_PROMPT]": "tekken", "[/INST]": "mistral"}
_TUNED = re.compile(r"instruct|chat|hermes|dolphin|orca|\bit\b")
_NAMES = {
    r"vicuna|wizardlm|airoboros": "vicuna",
    r"alpaca|wizardcoder|nous.?hermes|mythomax": "alpaca",
    r"mi[sx]tral.*instruct": "mistral",
    r"llama.?2.*chat|codellama.*instruct": "llama2",
}


def guess_format(path: Path, tokenizer: Tokenizer) -> str:
    """The likeliest format, from the vocabulary and then the model's name. A base model gets a plain transcript."""
    in_hub_cache = "snapshots" in path.parts[1:]
    name = "/".join(path.parts[path.parts.index("snapshots") - 1 :] if in_hub_cache else path.parts[-1:]).lower()
    if is_blob(path):  # Ollama's tags mark the base models, and not the tuned ones
        name = ollama.name_of(path).lower()
        name += "" if re.search("base|text", name) else "-chat-instruct"
    for marker, format_name in _MARKERS.items():
        # Base models often hold their tuned siblings' markers, untrained.
        token = tokenizer.vocabulary.added.get(marker)
        if token and (token.id == tokenizer.vocabulary.eos_id or _TUNED.search(name)):
            return format_name
    return next((format_name for pattern, format_name in _NAMES.items() if re.search(pattern, name)), "plain")
