"""Puts retrieved passages in a prompt.

They stand in its last user message, for one reply only, so all before that stays cached. The window is chosen without
them, in a context that leaves them room, so they never move it.
"""

import csv
from collections.abc import Sequence

from msgspec.structs import replace

from fireside.chat.places import PLACE
from fireside.chat.prompt.builder import History, Prompt, longest_prompt, sources_budget
from fireside.chat.records import Source
from fireside.chat.store import documents
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.text.messages import PICTURE_PLACE

_LONGEST = 2000  # characters, which only an imported source can be past
_OPENING = "Passages from the attached files:\n\n"
_CLOSING = "Use those that help, and cite them by number, like [1].\n\n"


def room_for_sources(history: History) -> int:
    """In tokens. It is less than the budget after a very long message."""
    room = min(sources_budget(history.model), longest_prompt(history) - len(history.prompt().tokens))
    return max(room - history.model.tokenizer.count(_OPENING + _CLOSING, room), 0)


def excerpt(db: Transaction, number: int, source: Source) -> str:
    text = documents.text_between(db, source.document, source.start, min(source.end, source.start + _LONGEST))
    text = PLACE.sub("", _header_row(db, source) + text).replace(PICTURE_PLACE, "").strip()
    return f"[{number}] {', '.join(filter(None, [source.name, source.place]))}\n{text}\n\n"


def with_sources(database: Database, history: History, prompt: Prompt, sources: Sequence[Source]) -> Prompt:
    """As many as fit, of those whose documents are still on the branch."""
    if not sources:
        return prompt
    with database.read() as db:
        excerpts = [
            excerpt(db, number, each) for number, each in enumerate(sources, 1) if each.document in history.documents
        ]
    asking = [index for index, message in enumerate(prompt.messages) if message.role == "user"]
    while excerpts and asking:
        messages, question = list(prompt.messages), prompt.messages[asking[-1]]
        messages[asking[-1]] = replace(question, content="".join([_OPENING, *excerpts, _CLOSING, question.content]))
        tokens = history.format.encode(messages, continue_last=prompt.is_begun)
        if len(tokens) <= longest_prompt(history):
            return prompt._replace(tokens=tokens, messages=messages)
        excerpts.pop()
    return prompt


def _header_row(db: Transaction, source: Source) -> str:
    """A spreadsheet's rows mean little without it. It is the first of the widest, since a title may stand above."""
    opening = source.place.startswith("Sheet ") and documents.opening_of(db, source.document, source.place)
    if not opening or opening.start == source.start:
        return ""
    rows = PLACE.sub("", opening.text).splitlines()
    return max(rows, key=lambda row: sum(map(bool, next(csv.reader([row])))), default="") + "\n"
