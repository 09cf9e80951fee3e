"""The Memory panel's requests. Each is for what one speaker knows, as far as the person has witnessed it too."""

import threading
from functools import partial

from fireside.chat.errors import ConflictError
from fireside.chat.generation.context import ChatContext
from fireside.chat.generation.prefetch import Prefetcher
from fireside.chat.memory import panel
from fireside.chat.memory.panel import EntryChange, NewFact, Panel
from fireside.chat.memory.planning import job_for
from fireside.chat.memory.writing import discard_folds_of, write_chapter
from fireside.chat.prompt.remembered import Remembered
from fireside.chat.prompt.stored_window import refresh_summary
from fireside.chat.records import View, as_witness
from fireside.chat.store import conversations, memory
from fireside.chat.store.transaction import Transaction


class MemoryService:
    def __init__(self, context: ChatContext, prefetcher: Prefetcher) -> None:
        self._context, self._database, self._prefetcher = context, context.database, prefetcher

    def show(self, person: str, conversation: str, speaker: str | None) -> Panel:
        view = self._view(person, conversation, speaker)
        model = self._context.models.of(self._context.state(conversation))
        history = self._context.history(model, conversation, person, view=view) if model else None
        with self._database.read() as db:
            state = conversations.state(db, conversation, view[:1])
            remembered = (history and history.memory) or Remembered(db, conversation, state.leaf, view)
        window = state.window_state
        shown = panel.shown(remembered, window.start, window.edition, history, is_owner=person == state.owner)
        if shown.unsummarised and person == state.owner:
            self._prefetcher.prepare(person, conversation)
        return shown

    def pin(self, person: str, conversation: str, new: NewFact) -> None:
        with self._database.write() as db:
            if conversations.state(db, conversation).kind != "chat":
                raise ConflictError("A notepad has no memory. Write what it must keep in its text.")
            panel.pin(db, conversation, (as_witness(person),), new)
        self._prefetcher.prepare(person, conversation)

    def change(self, person: str, conversation: str, speaker: str | None, id: str, change: EntryChange) -> None:
        view = self._view(person, conversation, speaker)
        with self._database.write() as db:
            panel.change(db, _remembered(db, conversation, view), conversation, id, change)
            refresh_summary(db, conversation, view)
        self._prefetcher.prepare(person, conversation)

    def delete(self, person: str, conversation: str, speaker: str | None, id: str) -> None:
        """A chapter's messages are then summarised afresh."""
        view = self._view(person, conversation, speaker)
        with self._database.write() as db:
            remembered = _remembered(db, conversation, view)
            entry, place = panel.placed(remembered, id)
            memory.delete(db, conversation, [id])
            if entry.kind == "chapter":
                discard_folds_of(db, conversation, remembered, place)
                refresh_summary(db, conversation, view)
        self._prefetcher.prepare(person, conversation)

    def rewrite(self, person: str, conversation: str, speaker: str | None, id: str) -> None:
        view = self._view(person, conversation, speaker)
        with self._context.models.hold(self._context.state(conversation), threading.Event()) as model:
            if not model:
                raise ConflictError("A chapter is written by the model, and none is ready.")
            load = partial(self._context.history, model, conversation, person, view=view)
            if not (history := load(None)).memory:
                raise ConflictError("Memory is turned off. Turn it on first.")
            chapter = panel.placed(history.memory, id)
            if chapter.entry.kind != "chapter" or not chapter.place:
                raise ConflictError("Only a chapter that covers messages can be rewritten.")
            if not write_chapter(self._database, history, load, job_for(history.memory, chapter), chapter.entry):
                raise ConflictError("The chapter or its messages changed while it was being rewritten. Try again.")
        self._prefetcher.prepare(person, conversation)

    def _view(self, person: str, conversation: str, speaker: str | None) -> View:
        return *((speaker,) if speaker else self._context.views(conversation)[0]), as_witness(person)


def _remembered(db: Transaction, conversation: str, view: View) -> Remembered:
    return Remembered(db, conversation, conversations.state(db, conversation).leaf, view)
