"""What a conversation remembers. Entries name messages by their content, so they hold in forks and exports too."""

from typing import Annotated, Literal

import msgspec
import xxhash
from msgspec import Meta

from fireside.chat.records import Count, Id, Witnesses

DIGEST_RANGE = 2**52  # which JavaScript's numbers hold exactly
MAX_FACTS = 200
SUMMARY = "summary"  # the id of the chapter that is written through a conversation's `summary`

Digest = Annotated[int, Meta(ge=0, lt=DIGEST_RANGE)]


def message_digest(created: float, role: str, content: str) -> int:
    """A copy of a message has the same one. That of several messages is the sum of theirs."""
    return xxhash.xxh3_64_intdigest(f"{role} {content}".encode(), seed=int(created * 1e6)) % DIGEST_RANGE


class Span(msgspec.Struct, frozen=True, omit_defaults=True):
    """A run of the messages that one view witnessed."""

    count: Count = 0
    first: Digest = 0
    last: Digest = 0
    whole: Digest = 0
    witnessed: Digest = 0  # of all that the view witnessed up to its end
    missed: Digest = 0  # and of all that it did not
    view: Witnesses = ()


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A chapter stands in for its span. A fact's span is the message that it was pinned from, or empty."""

    id: Id
    kind: Literal["chapter", "fact"]
    text: str
    span: Span = Span()
    edited: bool = False  # by a person
    off: bool = False
    seq: Annotated[int, Meta(ge=0, le=2**53)] = 0  # the conversation's, when it was written

    @property
    def is_kept(self) -> bool:
        """A person has decided on it, so it is never folded or written again unasked."""
        return self.edited or self.off
