"""One message of a conversation, as a prompt format sees it."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec

from fireside.picture import Picture

Role = Literal["system", "user", "assistant", "tool"]
PICTURE_PLACE = "\ufffc"  # Unicode's object replacement character


class Tool(msgspec.Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None  # a JSON schema
    strict: bool = False  # a schema that cannot be enforced whole is refused

    def declaration(self) -> dict[str, Any]:
        """With nothing left out, since templates reach for every part."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: object  # as JSON values, which is how templates want them
    text: str  # the same, as they were written


class Message(msgspec.Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None
    # The ids that the model generated for `content`. They need not be the ones that it would encode to.
    token_ids: Sequence[int] = ()
    calls: Sequence[ToolCall] = ()  # an assistant's, after its content
    call_id: str | None = None  # the call that a tool's message answers
    reasoning: str = ""  # an assistant's, before its content; the template decides whether the model sees it again
    # Each takes the next PICTURE_PLACE in `content`. Those for which there is none come before the text.
    pictures: Sequence[Picture] = ()


def join_parts(parts: Iterable[str | Picture]) -> tuple[str, tuple[Picture, ...]]:
    """The `content` and `pictures` of a message that is given in parts. Adjacent texts get a line each."""
    content, pictures, follows_text = [], [], False
    for part in parts:
        if isinstance(part, str):
            content.append("\n" * follows_text + part.replace(PICTURE_PLACE, ""))
        else:
            content.append(PICTURE_PLACE)
            pictures.append(part)
        follows_text = isinstance(part, str)
    return "".join(content), tuple(pictures)
