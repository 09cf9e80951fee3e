"""Copies a branch into a new conversation, which nobody sees until it is whole."""

import re
from functools import cache, partial
from itertools import count

from msgspec.structs import replace

from fireside.chat.commands import Fork
from fireside.chat.memory import copying
from fireside.chat.prompt.branch import Branch
from fireside.chat.prompt.stored_window import current_summary
from fireside.chat.records import MAX_NAME, Memory, as_witness
from fireside.chat.roleplay import scenes
from fireside.chat.store import bulk, conversations, memory, messages, projects, tree, unfinished, witnesses
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction


class _Original:
    """What is to be copied. It is read at once, since the log cannot be emptied while a transaction is open."""

    def __init__(self, db: Transaction, person: str, id: str, until: str) -> None:
        self.state, self.depth = conversations.state(db, id), messages.get(db, id, until).depth
        own_audience, reader = cache(partial(scenes.own_audience, db, person)), witnesses.Reader(db, person, id)
        known = map(reader.shown, filter(reader.witnessed, messages.path(db, id, until)))
        self.messages = list(tree.worth_copying(replace(each, audience=own_audience(each.audience)) for each in known))
        self.sizes = bulk.sizes_of_messages(db, id)
        # What tells of messages that the fork lacks stays behind. Both then have the same prefix, and so its pages.
        digests = {each.digest for each in Branch(db, id, until, (as_witness(person),)).messages}
        self.entries = [
            each
            for each in copying.readable(db, person, id)
            if not each.span.count or {each.span.first, each.span.last} <= digests
        ]
        self.vectors = {digest: size for digest, size in bulk.sizes_of_vectors(db, id).items() if digest in digests}


def make_fork(database: Database, person: str, id: str, fork: Fork) -> None:
    """Unless the person has already made it."""
    with bulk.working_on(database, [fork.id]):
        with database.read() as db:
            original = _Original(db, person, id, fork.message)
        source = original.state
        with database.write() as db:
            settings = replace(source.settings, summarize=True) if fork.new_scene else source.settings
            if not conversations.create(db, person, fork.id, source.kind, "", settings):
                return
            unfinished.hide(db, fork.id)
            conversations.change(db, fork.id, seq=source.seq)  # which its chapters are dated by
            if original.depth >= source.window_state.start:  # it has the same past, and so the same cached window
                remembered = Memory(tokens=source.memory.tokens)
                conversations.change(db, fork.id, memory=remembered, window_state=source.window_state)
        _copy(database, person, original, fork.id)
        with database.read() as db:
            summary = current_summary(db, fork.id, ())
        with database.write() as db:
            title = _title(db, person, source.title, "continued" if fork.new_scene else "fork")
            unfinished.publish(db, person, fork.id)
            remembered = replace(conversations.state(db, fork.id).memory, summary=summary)
            conversations.change(db, fork.id, title=title, memory=remembered)
            if project := projects.holding(db, person, id):
                projects.file(db, person, [fork.id], project.id)
            scenes.copy_scene(db, person, id, fork.id)  # which fails if the person has lost the source meanwhile
            if fork.new_scene:
                copying.break_scene(db, fork.id)


def _copy(database: Database, person: str, original: _Original, target: str) -> None:
    source = original.state
    for part in bulk.in_parts(original.messages, lambda each: original.sizes[each.id]):
        with database.write() as db:
            tree.append_copies(db, source.id, part, target)
            if person != source.owner:
                messages.name_authors(db, target, source.owner, since=conversations.touch(db, target))
    for entries in bulk.in_parts(original.entries, lambda _: bulk.MESSAGE_SIZE):
        with database.write() as db:
            for entry in entries:
                memory.save(db, target, entry)
    for digests in bulk.keys_in_parts(original.vectors):
        with database.write() as db:
            memory.copy_vectors(db, source.id, target, digests)


def _title(db: Transaction, person: str, title: str, word: str) -> str:
    """An untitled one is left for the model to name."""
    stem = re.sub(rf" \({word}(?: \d+)?\)$", "", title)[: MAX_NAME - 20]
    titles = (f"{stem} ({word}{f' {number}' * (number > 1)})" for number in count(1))
    return title and next(each for each in titles if not conversations.has_title(db, person, each))
