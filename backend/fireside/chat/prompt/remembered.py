"""Chooses the chapters and pinned facts that a system message holds.

The model writes a chapter with the earlier ones before it, so any of them can show in it. Its chapters therefore hold
only where the whole past is the same: an edit, a deletion or a whisper sets apart all that follow. A person's chapter
holds while its own messages are the same, for the views that had missed the same ones.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fireside.chat.memory_entries import Entry
from fireside.chat.prompt.branch import Branch
from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.records import View
from fireside.chat.store import memory
from fireside.chat.store.transaction import Transaction

LATEST = math.inf
FACTS_HEADING = "Facts to keep in mind:"
SUMMARY_HEADING = "Summary of the earlier conversation:"


class Placed(NamedTuple):
    entry: Entry
    place: range  # positions in the branch


class Remembered:
    """The entries that hold for one view of one branch."""

    def __init__(self, db: Transaction, conversation: str, until: str | None, view: View) -> None:
        self.view, self.branch = view, Branch(db, conversation, until, view)
        self.stored = memory.entries(db, conversation)
        self.entries = [Placed(each, place) for each in self.stored if (place := self._place(each)) is not None]

    @property
    def facts(self) -> list[Placed]:
        return [each for each in self.entries if each.entry.kind == "fact"]

    def chapters(self, start: int, edition: float = LATEST) -> list[Placed]:
        """Those that stand in for what lies above depth `start`, in order. Longer ones replace their parts.

        Of the model's, only those count that were written by the conversation's seq `edition`.
        """
        dropped = self.branch.position(start)
        written = [each for each in self.entries if each.entry.is_kept or each.entry.seq <= edition]
        return cover([each for each in written if each.place.start < dropped or not each.place])

    def summary(self, start: int, edition: float) -> str:
        return _joined(self.chapters(start, edition))

    def given(self, start: int, edition: float, room: int, count: Callable[[str], int]) -> list[Placed]:
        """As many as fit in `room` tokens. A person's words come first, and then the latest."""
        chapters = self.chapters(start, edition) if start else []
        given = []
        for each in [*self.facts, *sorted(chapters, key=lambda each: (not each.entry.edited, -each.place.stop))]:
            if not each.entry.off and (size := count(each.entry.text) + 2) <= room:
                given.append(each)
                room -= size
        return [each for each in (*self.facts, *chapters) if each in given]

    def _place(self, entry: Entry) -> range | None:
        span, messages = entry.span, self.branch.messages
        if not span.count:  # such a chapter tells of a past that is not here, which a latecomer has missed too
            is_latecomer = messages[0].missed if messages else self.branch.missed
            return None if entry.kind == "chapter" and is_latecomer else range(0)
        if not (place := self.branch.find(span)) or entry.kind == "fact":
            return place
        last = messages[place.stop - 1]
        return place if last.witnessed == span.witnessed or (entry.is_kept and last.missed == span.missed) else None


def cover(candidates: Sequence[Placed]) -> list[Placed]:
    """The chapters among them that overlap no better one, in order."""
    chosen: list[Placed] = []
    for each in sorted(candidates, key=lambda each: (each.entry.is_kept, len(each.place), each.entry.seq))[::-1]:
        if each.entry.kind == "chapter" and not any(overlap(each.place, other.place) for other in chosen):
            chosen.append(each)
    return sorted(chosen, key=lambda each: each.place.stop)


def overlap(one: range, other: range) -> bool:
    return max(one.start, other.start) < min(one.stop, other.stop)


def as_text(given: Sequence[Placed]) -> str:
    facts = "\n".join(f"- {each.entry.text.strip()}" for each in given if each.entry.kind == "fact")
    chapters = _joined([each for each in given if each.entry.kind == "chapter"])
    return paragraphs(facts and f"{FACTS_HEADING}\n{facts}", chapters and f"{SUMMARY_HEADING}\n{chapters}")


def _joined(chapters: Sequence[Placed]) -> str:
    return paragraphs(*(each.entry.text.strip() for each in chapters if not each.entry.off))
