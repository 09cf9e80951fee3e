"""Adds archived conversations to the database. Each comes whole or not at all, and no text is overwritten."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from fireside.chat import records
from fireside.chat.ids import stable_id
from fireside.chat.library_items import Item
from fireside.chat.memory import copying
from fireside.chat.records import MAX_NAME, Attachments, Audience, Listing
from fireside.chat.retrieval.passages import store_document
from fireside.chat.roleplay import scenes
from fireside.chat.roleplay.library import own_id
from fireside.chat.store import bulk, conversations, library, messages, tree, unfinished, uploads, witnesses
from fireside.chat.store.database import Database
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer import linking, pictures, projects
from fireside.chat.transfer.archive import Archived, ArchivedMessage, shared_fields
from fireside.chat.transfer.importers.base import ParsedFile

_SECOND_COPY = " (imported)"
_ON_IMPORT = {"writing": "interrupted", "pending": "stopped"}  # a file must not bring a call that can be run
_TOKEN_SIZE = 10


class Stored(NamedTuple):
    listing: Listing | None  # None if it was all there
    persona: Item | None  # that had to be made for it


def store_conversations(database: Database, person: str, parsed: ParsedFile) -> Iterator[Stored]:
    for part in bulk.in_parts(parsed.conversations, _conversation_size):
        for batch in _without_repeats(part):
            with bulk.working_on(database, [id for each in batch for id in (each.id, stable_id(person, each.id))]):
                with database.read() as db:
                    imports = [_ConversationImport(db, person, each, parsed) for each in batch]
                for each in imports:
                    each.stage(database)
                with database.write() as db:
                    ids = [each.finish(db) for each in imports]
                    if parsed.links:
                        linking.resolve(db, person)
                    listings = conversations.listings(db, person, [id for id in ids if id])
            yield from (Stored(listings.get(id or ""), each.persona) for id, each in zip(ids, imports, strict=True))


def _without_repeats(part: list[Archived]) -> Iterator[list[Archived]]:
    """The second with an id can be compared with the first only once that is stored."""
    batch: dict[str, Archived] = {}
    for each in part:
        if each.id in batch:
            yield list(batch.values())
            batch.clear()
        batch[each.id] = each
    yield list(batch.values())


def _conversation_size(archived: Archived) -> int:
    own = bulk.CONVERSATION_SIZE + len(archived.draft.content) // bulk.BYTES_PER_CHARACTER
    return own + sum(_message_size(archived, each) for each in archived.messages)


def _message_size(archived: Archived, message: ArchivedMessage) -> int:
    size = bulk.MESSAGE_SIZE + len(message.content) + _TOKEN_SIZE * len(message.tokens)
    for each in message.attachments:
        size += len(archived.pictures[each.picture.id]) // bulk.BYTES_PER_CHARACTER if each.picture else len(each.text)
    return size + len(message.reasoning) // bulk.BYTES_PER_CHARACTER


class _ConversationImport:
    """What a file adds to one conversation. That is worked out by reading alone, so nobody waits for it."""

    def __init__(self, db: Transaction, person: str, archived: Archived, parsed: ParsedFile) -> None:
        self._person, self._parsed, self._links = person, parsed, parsed.links.get(archived.id)
        is_taken = conversations.owner_of(db, archived.id) not in (None, person)
        self._id = stable_id(person, archived.id) if is_taken else archived.id
        self._is_new = not conversations.owner_of(db, self._id)
        self._is_second_notepad = not self._is_new and archived.kind == "notepad"
        here = () if self._is_new else witnesses.shown(db, person, self._id, messages.everything(db, self._id))
        known = {message.id: message for message in here}
        self._archived = _with_edits_as_versions(archived, known) if known and archived.kind == "chat" else archived
        self._depths: dict[str | None, int] = {None: -1} | {each.id: each.depth for each in known.values()}
        new = [each for each in self._archived.messages if each.id not in known and not self._is_second_notepad]
        self._parts = list(bulk.in_parts(new, partial(_message_size, archived)))
        # In a conversation that people see, a subtree counts as pruned until all of it is there.
        self._roots = [each.id for each in new if not self._is_new and each.parent in self._depths]
        pruned = _pruned(new)
        self._pruned = pruned.union(self._roots)
        last = next((each.id for each in reversed(new) if each.id not in pruned), None)
        self._leaf = self._archived.leaf or (last if self._is_new else None)
        self._names = linking.unknown_speakers(archived) if self._links else []
        self._speakers: dict[tuple[str, str | None], str] | None = None  # by role and name
        self._own_ids: dict[str, str] = {}
        self._own_audiences: dict[Audience, Audience] = {}
        self._documents: dict[str, str | None] = {}
        self.persona: Item | None = None

    def stage(self, database: Database) -> None:
        """Store all but the last part of its messages, out of sight."""
        while len(self._parts) > 1:
            with database.write() as db:
                if self._begin(db):
                    unfinished.hide(db, self._id)
                self._insert(db, part := self._parts.pop(0))
                if not self._is_new:
                    unfinished.stage(db, self._id, [each.id for each in part])

    def finish(self, db: Transaction) -> str | None:
        """The conversation's id, if it has gained anything."""
        id, archived = self._id, self._archived
        if self._is_second_notepad:
            return self._store_notepad_again(db)
        gains_prompt = not self._is_new and self._store_system_prompt(db)
        if not (self._is_new or self._parts):
            return id if gains_prompt else None
        self._begin(db)
        unfinished.publish(db, self._person, id)
        for part in self._parts:
            self._insert(db, part)
        tree.attach(db, id, self._roots)
        tree.select(db, id, self._leaf)
        if self._is_new:
            self._describe(db)
        if self._is_new or archived.updated > conversations.get(db, self._person, id).updated:
            conversations.change(db, id, updated=archived.updated)
        if self._links:
            linking.link_by_name(db, self._person, id, self._names, self._links)
        return id

    def _begin(self, db: Transaction) -> bool:
        """Whether this has made the conversation."""
        if self._speakers is not None:
            return False
        archived, self._speakers = self._archived, {}
        if self._links:
            self.persona = linking.make_persona(db, self._person, self._links)
            self._speakers = linking.speakers(db, self._person, archived, self._names, self._links)
        return conversations.create(db, self._person, self._id, archived.kind, archived.title, archived.settings)

    def _insert(self, db: Transaction, part: list[ArchivedMessage]) -> None:
        messages.insert(db, self._id, [self._row(db, each) for each in part], self._pruned)
        for message in part:
            if message.tokens:
                messages.save_tokens(db, self._id, message.id, message.tokens)

    def _row(self, db: Transaction, message: ArchivedMessage) -> records.Message:
        """The person's copies of what it names by id may have other ids."""
        person, speaker, audience = self._person, message.speaker, message.audience
        if speaker and speaker not in self._own_ids:
            own = own_id(db, person, "character", speaker) or own_id(db, person, "persona", speaker)
            self._own_ids[speaker] = own or speaker
        if audience not in self._own_audiences:
            self._own_audiences[audience] = scenes.own_audience(db, person, audience)
        self._depths[message.id] = self._depths[message.parent] + 1
        fields: dict[str, Any] = shared_fields(message, records.Message) | {
            "depth": self._depths[message.id],
            "speaker": self._own_ids[speaker] if speaker else (self._speakers or {}).get((message.role, message.name)),
            "audience": self._own_audiences[audience],
            "status": _ON_IMPORT.get(message.status, message.status),
            "attachments": self._attachments(db, message.attachments),
            "sources": tuple(
                replace(each, document=self._documents.get(each.document) or each.document) for each in message.sources
            ),
            "probabilities": any(token.logprob is not None for token in message.tokens),
        }
        return records.Message(**fields)

    def _attachments(self, db: Transaction, given: Attachments) -> Attachments:
        """Stores their pictures and documents. A file's ids are not believed, since naming one gives access to it."""
        if not given:
            return given
        pictured = (pictures.stored(db, self._person, self._archived, each) for each in given)
        stored = tuple(store_document(db, self._person, each) if each.document else each for each in pictured)
        self._documents |= {old.document: new.document for old, new in zip(given, stored, strict=True) if old.document}
        uploads.claim(db, self._person, stored)
        return stored

    def _describe(self, db: Transaction) -> None:
        """All of a new conversation but its messages."""
        id, person, archived = self._id, self._person, self._archived
        memory = records.Memory(summary=archived.summary)
        conversations.change(db, id, created=archived.created, trashed=archived.trashed, memory=memory)
        copying.store_imported(db, id, archived.remembered, archived.summary)
        conversations.change(db, id, scene=archived.scene and scenes.owned_part(db, person, archived.scene))
        witnesses.set_away(db, id, scenes.own_audience(db, person, Audience(absent=archived.away)).absent)
        library.set_persona(db, person, id, archived.persona and own_id(db, person, "persona", archived.persona))
        project = projects.own_id(db, person, archived.project)
        conversations.change_member(db, person, id, pinned=archived.pinned, archived=archived.archived, project=project)
        draft = replace(archived.draft, attachments=self._attachments(db, archived.draft.attachments))
        conversations.save_draft(db, person, id, draft)

    def _store_system_prompt(self, db: Transaction) -> bool:
        """Only where the conversation has none."""
        ours, theirs = conversations.state(db, self._id).settings, self._archived.settings.system_prompt
        if theirs in ("", ours.system_prompt):
            return False
        if ours.system_prompt:
            self._parsed.skip("The system prompt of a conversation that is already here with another")
            return False
        conversations.change(db, self._id, settings=replace(ours, system_prompt=theirs))
        return True

    def _store_notepad_again(self, db: Transaction) -> str | None:
        """Text that has only grown is brought up to date. Where the two differ, the file's becomes a second notepad."""
        id, archived = self._id, self._archived
        ours, theirs = conversations.draft(db, self._person, id), archived.draft.content
        if ours.content == theirs:
            return None
        if ours.content and theirs.startswith(ours.content):
            conversations.save_draft(db, self._person, id, replace(ours, content=theirs))
            conversations.change(db, id, updated=time.time())
            return id
        title = (archived.title or "Notepad")[: MAX_NAME - len(_SECOND_COPY)] + _SECOND_COPY
        second = replace(archived, id=stable_id(id, theirs), title=title)
        return _ConversationImport(db, self._person, second, self._parsed).finish(db)


def _pruned(new: list[ArchivedMessage]) -> set[str]:
    """Those that are deleted, like everything below them."""
    pruned, needed = set(), set()
    for message in reversed(new):
        if message.deleted and message.id not in needed:
            pruned.add(message.id)
        else:
            needed.add(message.parent)
    return pruned


def _with_edits_as_versions(archived: Archived, known: Mapping[str, records.Message]) -> Archived:
    """A message whose text has changed since it was imported gets a new id, and so stands beside the old one."""
    ids: dict[str | None, str] = {}
    listed = []
    for message in archived.messages:
        if message.id in known and message.content not in known[message.id].content:
            ids[message.id] = stable_id(message.id, message.content)
        listed.append(
            replace(message, id=ids.get(message.id, message.id), parent=ids.get(message.parent, message.parent))
        )
    return replace(archived, messages=tuple(listed), leaf=ids.get(archived.leaf, archived.leaf))
