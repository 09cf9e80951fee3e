"""Small templates that mark reasoning and calls as each family's published one does, and an engine with a script."""

from functools import cache
from random import Random

from fireside.engine.sampling.grammar import Grammars
from fireside.engine_api.messages import Finished, TokenDelta, Usage
from fireside.engine_api.settings import Sampling
from fireside.text.chat_format import ChatFormat
from fireside.text.pipeline import Generation
from fireside.text.stream import TextStream
from fireside.text.tokenizer import Tokenizer
from fireside.text.vocabulary import AddedToken, Vocabulary

TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
CONTROLS = {
    "lfm2": "<|tool_call_start|> <|tool_call_end|>",
    "nemo": "[TOOL_CALLS]",
    "mistral": "[TOOL_CALLS] [ARGS] [THINK] [/THINK]",
    "gemma": '<|channel> <channel|> <|tool_call> <tool_call|> <|"|> <|tool_response>',
    "harmony": "<|start|> <|end|> <|channel|> <|message|> <|constrain|> <|return|> <|call|>",
}
END = 256

_TOOLS = "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
_ASK = "<|im_start|>assistant{{ '\\n' }}"
_OPEN = "{{ '<think>\\n\\n</think>\\n\\n' if enable_thinking is false else '<think>\\n' }}"
_NAME, _ARGUMENTS = "{{ c.function.name }}", "c.function.arguments"


def _turns(calls, prompt="", head=_TOOLS, content="{{ m.content }}"):
    each_call = f"{{% for c in m.tool_calls %}}{calls}{{% endfor %}}"
    turn = f"<|im_start|>{{{{ m.role + '\\n' }}}}{content}{each_call}<|im_end|>"
    return f"{head}{{% for m in messages %}}{turn}{{% endfor %}}{_ASK}{prompt}"


TEMPLATES = {
    "hermes": _turns("{{ '\\n' if not loop.first }}{{ '<tool_call>\\n' + c.function | tojson + '\\n</tool_call>' }}"),
    "smollm3": _turns("", head=_TOOLS + "{{ 'Call in <tool_call>\\n tags.' if tools }}"),
    "llama": _turns(
        "{{ raise_exception('One call at a time') if loop.index > 1 }}"
        f"{{{{ {{'name': c.function.name, 'parameters': {_ARGUMENTS}}} | tojson }}}}"
    ),
    # It also leaves out the text beside a call, and a system prompt unless the user has the last word.
    "nemo": _turns(
        "{{ '[TOOL_CALLS][' if loop.first else ', ' }}{{ dict(c.function, id=c.id) | tojson }}{{ ']' if loop.last }}",
        content="{{ m.content if not m.tool_calls and (m.role != 'system' or messages[-1].role == 'user') }}",
    ),
    "mistral": _turns(f"[TOOL_CALLS]{_NAME}[ARGS]{{{{ {_ARGUMENTS} | tojson }}}}", "{# [THINK] [/THINK] #}"),
    "qwen3.5": _turns(
        f"{{{{ '\\n' if not loop.first }}}}<tool_call>\n<function={_NAME}>\n"
        f"{{% for key, value in {_ARGUMENTS} | items %}}<parameter={{{{ key }}}}>\n{{{{ value }}}}\n</parameter>\n"
        "{% endfor %}</function>\n</tool_call>",
        _OPEN,
    ),
    "gemma": _turns(
        f"<|tool_call>call:{_NAME}{{{{ '{{' }}}}{{% for key, value in {_ARGUMENTS} | items %}}"
        '{{ key }}:<|"|>{{ value }}<|"|>{% endfor %}}<tool_call|>',
        "{{ '<|channel>thought\\n<channel|>' if enable_thinking is false }}",
    ),
    "lfm2": _turns(""),
    "harmony": (
        "<|start|>system<|message|>Reasoning: {{ reasoning_effort }} {{ tools | tojson }}<|end|>{% for m in messages %}"
        "<|start|>{{ m.role }}{% if m.tool_calls %} to=functions.{{ m.tool_calls[0].function.name }}"
        "<|channel|>commentary json<|message|>{{ m.tool_calls[0].function.arguments | tojson }}<|call|>{% else %}"
        "{{ '<|channel|>final<|message|>' if m.role == 'assistant' else '<|message|>' }}{{ m.content }}<|end|>"
        "{% endif %}{% endfor %}<|start|>assistant"
    ),
    "unreadable": _turns(f"<function={_NAME}>"),
}
# Tokens that straddle the pieces of every syntax.
_PIECES = [
    *('{"', '":', '", "', '"}', "}}", "}\n", "\n\n", ">\n", "\n</", "</", "<p", "arameter", "function", "name", "\\\\"),
    *(":{", "},", "]}", "=[", '="', "')", "),", ")]", " to", "analysis", "final", "thought\n", "é", "2\n", "e,", " A"),
]


@cache
def chat_format(family):
    pieces = [*(bytes([byte]) for byte in range(256)), b"", b"", *map(str.encode, _PIECES)]
    added = {text: AddedToken(text, END + id, special=True) for id, text in enumerate(["<|im_end|>", "<|im_start|>"])}
    for text in *TAGS, *CONTROLS.get(family, "").split():
        added[text] = AddedToken(text, len(pieces), special=text not in TAGS)
        pieces.append(text.encode())
    tokenizer = Tokenizer(Vocabulary(pieces, lambda text: list(text.encode()), added, eos_id=END))
    return ChatFormat("model", TEMPLATES[family], tokenizer)


def allows(prompt, tokenizer, text):
    """Whether the prompt's grammar, which holds from the end of any reasoning, lets a model say `text` and stop."""
    ids, reasoning = tokenizer.encode(text), prompt.reasoning
    if reasoning and ids[: len(reasoning.start)] == list(reasoning.start):
        ids = ids[ids.index(reasoning.end[0]) + 1 :]
    constraint = Grammars(tokenizer, tokenizer.size).compile(prompt.grammar or "start: /(?s:.*)/")
    return all(constraint.allowed(ids[:place])[token] for place, token in enumerate([*ids, END]))


class ScriptedEngine:
    """Says a text, cut into tokens and into events at random."""

    def __init__(self, tokenizer, text, seed):
        self._tokenizer, self._text, self._random = tokenizer, text, Random(seed)

    def submit(self, request, emit):
        stream, ids = TextStream(self._tokenizer, request.prompt, request.stop), self._cut()
        self.token_ids = ids
        while ids:
            count = self._random.choice([1, 1, 2, 9])
            emit(TokenDelta(request.id, "".join(map(stream.push, ids[:count])), ids[:count]))
            ids = ids[count:]
        emit(TokenDelta(request.id, stream.flush(), []))
        emit(Finished(request.id, "stop", Usage(0, 0, 0, 0, 0)))

    def cancel(self, request_id):
        pass

    def _cut(self):
        ids = []
        for part in self._tokenizer.split(self._text):
            rest = part.encode() if isinstance(part, str) else ids.append(part.id)
            while rest:
                longer = [END + 2 + id for id, piece in enumerate(_PIECES) if rest.startswith(piece.encode())]
                ids.append(self._random.choice([rest[0], *longer, *longer]))
                rest = rest.removeprefix(self._tokenizer.token_bytes(ids[-1]))
        return ids


def recite(prompt, tokenizer, text, seed=0, **sampling):
    """The output and the deltas of a model that says `text`."""
    engine = ScriptedEngine(tokenizer, text, seed)
    generation = Generation(engine, [prompt], Sampling(**sampling))
    *deltas, done = generation.events()
    assert sampling or [token for delta in deltas for token in delta.token_ids] == engine.token_ids
    return done.output, deltas


def random_reply(prompt, tokenizer, seed):
    """Any text that the grammar allows. It favours the tokens that close things, or it would seldom end."""
    constraint, random, ids = Grammars(tokenizer, tokenizer.size).compile(prompt.grammar), Random(seed), []
    closers = [*b"\"'}])\n", END, *(token.id for token in tokenizer.vocabulary.added.values() if token.special)]
    ending = list(b"\n</parameter>\n")
    while not (ids and ids[-1] in tokenizer.end_ids):
        allowed = constraint.allowed(ids).nonzero()[0].tolist()
        if len(allowed) > 200 and tokenizer.spelled(ids).count(b"<parameter=") > tokenizer.spelled(ids).count(b"</par"):
            ids = (
                [*ids, *ending] if random.random() < 0.3 else [*ids, random.choice([id for id in allowed if id < 128])]
            )
            continue
        closing = [id for id in allowed if id in closers]
        ids = [*ids, random.choice(closing if closing and random.random() < 0.4 else allowed)]
    return tokenizer.spelled(ids[:-1]).decode()
