"""One branch from its first message, as one view witnessed it, and the places in it that spans name."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import msgspec

from fireside.chat.memory_entries import DIGEST_RANGE, Span, message_digest
from fireside.chat.records import SCENE_BREAK, Attachment, Audience, MessageRole, View
from fireside.chat.store.messages import ANCESTRY
from fireside.chat.store.transaction import Transaction

_EVERYONE = Audience()
_ROWS = f"""
    SELECT id, depth, created, role, name, speaker, content, attachments, audience, hidden, deleted
    FROM messages WHERE key IN ({ANCESTRY}) ORDER BY depth
"""


class Witnessed(NamedTuple):
    id: str
    depth: int
    created: float
    role: MessageRole
    name: str | None
    speaker: str | None
    is_whisper: bool
    text: str  # after that of its files
    digest: int
    witnessed: int  # the sum of the digests so far, its own included
    missed: int  # and of those that the view did not witness
    child: str | None  # the next message on the branch, whoever witnessed it


class Branch:
    """A position is an index into `messages`."""

    def __init__(self, db: Transaction, conversation: str, until: str | None, view: View) -> None:
        self.messages: list[Witnessed] = []
        self.breaks: list[int] = []  # the positions at which a new scene begins
        self.missed: set[int] = set()  # digests
        witnessed = missed = 0
        rows = db.execute(_ROWS, (conversation, until, 0)).fetchall()
        for row, child in zip(rows, [*(row[0] for row in rows[1:]), None], strict=False):
            id, depth, created, role, name, speaker, text, files, audience, hidden, deleted = row
            heard_by = _EVERYONE if audience == "{}" else msgspec.json.decode(audience, type=Audience)
            if speaker == SCENE_BREAK and role == "system" and not deleted:
                self.breaks.append(len(self.messages))
            elif heard_by is not _EVERYONE and not heard_by.includes(*view):
                # Even once it is hidden or erased, since a chapter that a person edited may still tell of it.
                missed = (missed + message_digest(created, role, "")) % DIGEST_RANGE
                self.missed.add(message_digest(created, role, text))
            elif (text or files != "[]") and not (hidden or deleted):
                digest = message_digest(created, role, text)
                if files != "[]":
                    texts = (each.text or each.name for each in msgspec.json.decode(files, type=list[Attachment]))
                    text = "\n\n".join([*texts, text])
                witnessed = (witnessed + digest) % DIGEST_RANGE
                said = id, depth, created, role, name, speaker, bool(heard_by.whisper), text
                self.messages.append(Witnessed(*said, digest, witnessed, missed, child))

    def position(self, depth: int) -> int:
        """How many of its messages lie above `depth`."""
        return bisect_left(self.messages, depth, key=lambda each: each.depth)

    def span(self, place: range, view: View = ()) -> Span:
        if not place:
            return Span()
        first, last = self.messages[place.start], self.messages[place.stop - 1]
        whole = (last.witnessed - first.witnessed + first.digest) % DIGEST_RANGE
        return Span(len(place), first.digest, last.digest, whole, last.witnessed, last.missed, view)

    def ends_with(self, span: Span) -> bool:
        return 0 < span.count <= len(self.messages) and span == self.span(
            range(len(self.messages))[-span.count :], span.view
        )

    def find(self, span: Span) -> range | None:
        """Where exactly those messages are."""
        places = (range(last + 1 - span.count, last + 1) for last in self._positions.get(span.last, ()))
        return next((each for each in places if each.start >= 0 and self.span(each).whole == span.whole), None)

    def find_changed(self, span: Span) -> range | None:
        """Where they were, by whichever of the first and the last are still here."""
        firsts, lasts = (self._positions.get(digest) for digest in (span.first, span.last))
        if firsts and lasts and firsts[0] <= lasts[-1]:
            return range(firsts[0], lasts[-1] + 1)
        if firsts:
            return range(firsts[0], min(firsts[0] + span.count, len(self.messages)))
        return range(max(lasts[-1] + 1 - span.count, 0), lasts[-1] + 1) if lasts else None

    @cached_property
    def _positions(self) -> dict[int, list[int]]:
        positions = defaultdict(list)
        for position, message in enumerate(self.messages):
            positions[message.digest].append(position)
        return positions
