"""What a person is shown of a conversation's memory, and their changes to it."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from fireside.chat.commands import Command
from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.memory.writing import discard_folds_of
from fireside.chat.memory_entries import MAX_FACTS, SUMMARY, Entry, Span
from fireside.chat.prompt.builder import History
from fireside.chat.prompt.remembered import LATEST, Placed, Remembered, overlap
from fireside.chat.prompt.stored_window import refresh_summary
from fireside.chat.records import Id, Prose, View
from fireside.chat.store import conversations, memory, messages
from fireside.chat.store.transaction import Transaction
from fireside.errors import OptionError

FACT_CHARACTERS = 2000

# `waiting` for the next step, `crowded` out of the prompt, or `outdated` by a change to its messages.
Standing = Literal["given", "off", "waiting", "crowded", "outdated"]


class ShownEntry(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    text: str
    edited: bool
    standing: Standing
    message: str | None  # the first that it covers, or the one that it was pinned from
    first: int  # the numbers, from 1, of the messages that it covers. 0 for none
    last: int


class Panel(msgspec.Struct, frozen=True):
    facts: list[ShownEntry]
    chapters: list[ShownEntry]
    unsummarised: int  # dropped messages that no chapter covers


class NewFact(Command, frozen=True):
    id: Id
    text: Annotated[str, Meta(max_length=FACT_CHARACTERS)] | None = None  # by default the message's
    message: Id | None = None


class EntryChange(Command, frozen=True):
    text: Prose | None = None
    off: bool | None = None


def shown(remembered: Remembered, start: int, edition: int, history: History | None, is_owner: bool) -> Panel:
    """`history` tells what has room, if a model is loaded."""
    branch, entered = remembered.branch, remembered.chapters(start, edition)
    chapters = _as_they_will_be(remembered, start, entered)
    given = history.remembered(start, edition) if history and history.memory else None

    def standing(each: Placed) -> Standing:
        if each.entry.off:
            return "off"
        if each.entry.kind == "chapter" and not (start and each in entered):
            return "waiting"
        return "given" if given is None or each in given else "crowded"

    def row(each: Placed, standing: Standing) -> ShownEntry:
        entry, place = each
        id, first = (branch.messages[place.start].id, place.start + 1) if place else (None, 0)
        return ShownEntry(
            id=entry.id,
            text=entry.text,
            edited=entry.edited,
            standing=standing,
            message=id,
            first=first,
            last=place.stop,
        )

    rows = [(each, standing(each)) for each in (*remembered.facts, *chapters)]
    rows += [(each, "outdated") for each in _outdated(remembered)] if is_owner else []
    dropped = branch.position(start)
    return Panel(
        [row(*each) for each in rows if each[0].entry.kind == "fact"],
        sorted((row(*each) for each in rows if each[0].entry.kind == "chapter"), key=lambda each: each.first),
        dropped - sum(len(range(each.place.start, min(each.place.stop, dropped))) for each in chapters),
    )


def pin(db: Transaction, conversation: str, view: View, new: NewFact) -> None:
    """`view` is the person's own. A fact from a message is known only to those who witnessed that."""
    known = memory.entries(db, conversation)
    if any(each.id == new.id for each in known):
        return
    if sum(each.kind == "fact" for each in known) >= MAX_FACTS:
        raise ConflictError(f"A conversation holds {MAX_FACTS} pinned facts. Delete one first.")
    text, span = new.text, Span()
    if new.message:
        message = messages.get(db, conversation, new.message)
        branch = Remembered(db, conversation, message.id, view).branch
        if message.status == "writing" or [each.id for each in branch.messages[-1:]] != [message.id]:
            raise ConflictError("Only a finished message that the model is given can be pinned.")
        span = branch.span(range(len(branch.messages))[-1:])
        text = text or ": ".join(filter(None, [message.name, message.content]))[:FACT_CHARACTERS]
    memory.save(db, conversation, Entry(id=new.id, kind="fact", text=_not_empty(text), span=span, edited=True))


def change(db: Transaction, remembered: Remembered, conversation: str, id: str, change: EntryChange) -> None:
    """New text for an outdated chapter makes it hold for its messages as they are now."""
    entry, place = placed(remembered, id)
    if entry.kind == "chapter" and (change.text is not None or (entry, place) in remembered.entries):
        entry = replace(entry, span=remembered.branch.span(place, remembered.view))
    if change.text is not None:
        entry = replace(entry, text=_not_empty(change.text), edited=True)
    if entry.kind == "chapter":
        discard_folds_of(db, conversation, remembered, place)
    memory.save(db, conversation, replace(entry, off=entry.off if change.off is None else change.off))


def set_summary(db: Transaction, conversation: str, view: View, text: str) -> None:
    """The person's words stand for all that has been dropped, in place of its chapters."""
    state = conversations.state(db, conversation, view)
    branch = Remembered(db, conversation, state.leaf, view).branch
    span = branch.span(range(branch.position(state.window_state.start)), view)
    seq = conversations.touch(db, conversation)
    memory.save(db, conversation, Entry(id=SUMMARY, kind="chapter", text=text, span=span, edited=True, seq=seq))
    refresh_summary(db, conversation, view)


def placed(remembered: Remembered, id: str) -> Placed:
    if found := next((each for each in (*remembered.entries, *_outdated(remembered)) if each.entry.id == id), None):
        return found
    raise NotFoundError("There is no such chapter or fact on this branch.")


def _as_they_will_be(remembered: Remembered, start: int, entered: list[Placed]) -> list[Placed]:
    """Those that have entered, and where there are none, those that are ready. A prepared fold is left out."""
    ready = remembered.chapters(start, LATEST)
    later = [each for each in ready if not any(each == other or overlap(each.place, other.place) for other in entered)]
    return [*entered, *later]


def _outdated(remembered: Remembered) -> list[Placed]:
    """A person's entries for this view whose messages have been edited or deleted. They are kept, but not given."""
    branch, holding, found = remembered.branch, {each.entry.id for each in remembered.entries}, []
    for entry in remembered.stored:
        if entry.id in holding or not (entry.edited and entry.span.count):
            continue
        if entry.kind == "fact":
            if entry.span.last not in branch.missed:
                found.append(Placed(entry, range(0)))
        elif (place := branch.find_changed(entry.span)) and (
            entry.span.view == remembered.view or entry.span.missed == branch.span(place).missed
        ):
            found.append(Placed(entry, place))
    return found


def _not_empty(text: str | None) -> str:
    if not (text and text.strip()):
        raise OptionError("The text is empty. Write something, or delete it.")
    return text.strip()
