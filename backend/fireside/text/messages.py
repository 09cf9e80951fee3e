"""One message of a conversation, as a prompt format sees it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

Role = Literal["system", "user", "assistant", "tool"]


class ToolCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: object  # as JSON values, which is how templates want them
    text: str  # the same, as they were written


class Message(msgspec.Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None
    # The ids that the model generated for this message. They need not be the ones that its text would encode to.
    token_ids: Sequence[int] = ()
    calls: Sequence[ToolCall] = ()  # an assistant's, after its content
    call_id: str | None = None  # the call that a tool's message answers
