"""One message of a conversation, as a prompt format sees it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

Role = Literal["system", "user", "assistant"]


class Message(msgspec.Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None
    # The ids that the model generated for this message. They need not be the ones that its text would encode to.
    token_ids: Sequence[int] = ()
