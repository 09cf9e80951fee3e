"""One message of a conversation, as a prompt format sees it."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

Role = Literal["system", "user", "assistant", "tool"]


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
