"""A prompt format that is given as the text around each turn, as SillyTavern's instruct templates are."""

import json
import re
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta

from fireside.model.vision.config import Vision
from fireside.text.chat_format import ChatFormat
from fireside.text.tokenizer import Tokenizer

Sequence = Annotated[str, Meta(max_length=4000)]  # may hold {{name}}, {{user}} and {{char}}
Frame = tuple[Sequence, Sequence]  # before a message, and after it

NAMES = re.compile(r"\{\{(name|user|char)\}\}", re.IGNORECASE)


class Instruct(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(max_length=200)] = ""
    user: Frame
    assistant: Frame
    system: Frame | None = None  # None makes such a message the user's
    opening: Frame | None = None  # of the system prompt. None is that of any other system message
    # Each of these takes the place of the usual text before that turn.
    first_user: Sequence = ""
    last_user: Sequence = ""
    first_assistant: Sequence = ""
    last_assistant: Sequence = ""  # the reply that is being written
    filler: Sequence = ""  # what the user says where the model's turn would come first
    stop: Annotated[tuple[Annotated[str, Meta(min_length=1, max_length=256)], ...], Meta(max_length=16)] = ()
    always_names: bool = False  # or else the turns of a scene with one character and one player have none


@lru_cache(maxsize=8)
def instruct_format(instruct: Instruct, tokenizer: Tokenizer, vision: Vision | None) -> ChatFormat:
    """Its template takes the variables `user` and `char`."""
    return ChatFormat("instruct", _template(instruct), tokenizer, instruct.stop, vision)


def _template(instruct: Instruct) -> str:
    (user, _), (assistant, _) = instruct.user, instruct.assistant
    refusal = "raise_exception('No system role')"  # which has such messages folded into the user's
    system = _framed(instruct.system) if instruct.system else refusal
    first_user, last_user = (
        _framed((given or user, instruct.user[1])) for given in (instruct.first_user, instruct.last_user)
    )
    filler = _framed(instruct.user, _written(instruct.filler, "user")) if instruct.filler else "''"
    return (
        "{% set user, char = user or 'User', char or 'Assistant' %}"
        "{% set roles = messages | map(attribute='role') | list %}"
        "{% set first = 1 if roles[:1] == ['system'] else 0 %}"
        "{% set last = roles | length - 1 - roles[::-1].index('user') if 'user' in roles else -1 %}"
        "{% for message in messages %}"
        "{% set name = message.name or {'user': user, 'assistant': char}.get(message.role, 'System') %}"
        f"{{% if loop.index0 < first %}}{{{{ {_framed(instruct.opening) if instruct.opening else system} }}}}"
        f"{{% elif message.role == 'system' %}}{{{{ {system} }}}}"
        "{% elif message.role == 'assistant' and loop.index0 == first %}"
        f"{{% with name = user %}}{{{{ {filler} }}}}{{% endwith %}}"
        f"{{{{ {_framed((instruct.first_assistant or assistant, instruct.assistant[1]))} }}}}"
        f"{{% elif message.role == 'assistant' %}}{{{{ {_framed(instruct.assistant)} }}}}"
        f"{{% elif loop.index0 == last and {bool(instruct.last_user)} %}}{{{{ {last_user} }}}}"
        f"{{% elif loop.index0 == first %}}{{{{ {first_user} }}}}"
        f"{{% else %}}{{{{ {_framed(instruct.user)} }}}}{{% endif %}}"
        "{% endfor %}"
        f"{{{{ {_written(instruct.last_assistant or assistant, '(speaker or char)')} }}}}"
    )


def _framed(frame: Frame, content: str = "message.content") -> str:
    return f"{_written(frame[0])} + {content} + {_written(frame[1])}"


def _written(sequence: str, name: str = "name") -> str:
    """As a Jinja expression. The text stands in string literals, so none of it is run."""
    parts = NAMES.split(sequence)
    return " + ".join(
        {"name": name}.get(part.lower(), part.lower()) if index % 2 else json.dumps(part, ensure_ascii=False)
        for index, part in enumerate(parts)
    )
