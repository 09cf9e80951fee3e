"""Cuts a document's text into passages. They join to the whole text again, and none crosses into another page."""

import re
from collections.abc import Iterator
from itertools import pairwise

from fireside.chat.ids import stable_id
from fireside.chat.places import PLACE
from fireside.chat.records import Attachment, Passage
from fireside.chat.store import documents
from fireside.chat.store.transaction import Transaction

LONGEST = 400  # in bytes of UTF-8, which follow the count of tokens across scripts better than characters do
SHORTEST_SENTENCE = 30  # a shorter one says too little alone

_NOT_A_TITLE = r"(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)(?<!Mrs\.)"  # nor an initial
SENTENCE_END = re.compile(rf"\n\s*\n|[.!?…।؟]{_NOT_A_TITLE}[\"'”’)\]]*\s+|[。！？]\s*")
_ENDS = re.compile(r"\n\s*\n"), SENTENCE_END, re.compile(r"\n"), re.compile(r"\s")  # where to cut, the best first


def store_document(db: Transaction, person: str, attachment: Attachment) -> Attachment:
    """Returns what stands for it. The same text from the same person is stored, and embedded, once."""
    id = stable_id(person, attachment.text)
    documents.add(db, person, id, split(attachment.text))
    return Attachment(attachment.name, "", attachment.tokens, document=id)


def split(text: str) -> Iterator[Passage]:
    marks = [(0, ""), *((mark.start(), mark[1]) for mark in PLACE.finditer(text))]
    for (start, place), (end, _) in zip(marks, [*marks[1:], (len(text), "")], strict=True):
        while start < end:
            length = _first_length(text[start : min(start + 2 * LONGEST, end)])
            yield Passage(start, place, text[start : start + length])
            start += length


def sentences(text: str) -> list[str]:
    """Each is embedded alone. In a whole passage's vector, one sentence is lost among its neighbours."""
    return [" ".join(text[start:end].split()) for start, end in sentence_spans(text)]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    cuts = [mark.end() if (mark := PLACE.match(text)) else 0]
    for end in SENTENCE_END.finditer(text, cuts[0]):
        if len(text[cuts[-1] : end.end()].encode()) >= SHORTEST_SENTENCE <= len(text[end.end() :].encode()):
            cuts.append(end.end())
    return [(start, end) for start, end in pairwise([*cuts, len(text)]) if text[start:end].strip()]


def _first_length(text: str) -> int:
    longest = len(text.encode()[:LONGEST].decode(errors="ignore"))
    if len(text) <= longest * 5 // 4:  # rather than leave a scrap
        return len(text)
    cuts = ([end.end() for end in pattern.finditer(text, longest // 6, longest)] for pattern in _ENDS)
    return next((found[-1] for found in cuts if found), longest)
