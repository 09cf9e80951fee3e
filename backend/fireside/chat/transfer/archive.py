"""Whole conversations outside the database. This is Fireside's own JSON format, and what every importer makes."""

import time
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from fireside.chat import records
from fireside.chat.ids import stable_id
from fireside.chat.memory import copying
from fireside.chat.memory_entries import Entry
from fireside.chat.records import (
    MAX_NAME,
    Attachments,
    Draft,
    Id,
    Kind,
    MessageStatus,
    Name,
    Scene,
    Settings,
    Token,
)
from fireside.chat.retrieval.passages import store_document
from fireside.chat.store import conversations, documents, library, messages, tree, uploads, witnesses
from fireside.chat.store.transaction import Transaction
from fireside.engine_api.messages import Usage

FORMAT, VERSION = "fireside", 1
_SECOND_COPY = " (imported)"
_ON_IMPORT = {"writing": "interrupted", "pending": "stopped"}  # a file must not bring a call that can be run

LATEST_TIME = 2.0**35  # past the year 3000
Time = Annotated[float, Meta(ge=0, le=LATEST_TIME)]


class ArchivedMessage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: Id
    parent: Id | None
    role: records.MessageRole
    name: Name | None = None
    speaker: Id | None = None
    lore: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    audience: records.Audience = records.Audience()
    direction: str = ""
    content: str
    reasoning: str = ""
    reasoning_seconds: Time = 0.0
    attachments: Attachments = ()  # each with its text, stored documents too
    sources: Annotated[tuple[records.Source, ...], Meta(max_length=100)] = ()
    call: records.ToolCall | None = None
    created: Time
    hidden: bool = False
    deleted: bool = False
    status: MessageStatus = "done"
    error: str | None = None
    model: str | None = None
    usage: Usage | None = None
    prompt: records.PromptDigest | None = None
    tokens: tuple[Token, ...] = ()

    def __post_init__(self) -> None:
        if self.call and (self.role != "tool" or self.model):  # or continuing the message would run the call
            raise ValueError(f"message {self.id} has a tool call, but is not a tool's")


class Archived(msgspec.Struct, frozen=True, kw_only=True):
    id: Id
    kind: Kind = "chat"
    title: Name
    created: Time
    updated: Time
    pinned: bool = False
    trashed: bool = False
    archived: bool = False
    project: Id | None = None
    settings: Settings = Settings()
    scene: Scene | None = None
    persona: Id | None = None
    away: records.Witnesses = ()
    summary: str = ""
    remembered: tuple[Entry, ...] | None = None
    draft: Draft = Draft()
    leaf: Id | None = None
    messages: tuple[ArchivedMessage, ...] = ()  # each after its parent
    pictures: dict[Id, bytes] = {}  # those that its attachments name

    def __post_init__(self) -> None:
        seen: set[str | None] = {None}
        for message in self.messages:
            if message.id in seen or message.parent not in seen:
                raise ValueError(f"message {message.id} is repeated, or does not come after its parent")
            seen.add(message.id)
        if self.leaf not in seen:
            raise ValueError(f"its leaf {self.leaf} is not among its messages")

    def path(self) -> list[ArchivedMessage]:
        """The branch that is shown."""
        by_id = {message.id: message for message in self.messages}
        found, id = [], self.leaf
        while id:
            found.append(by_id[id])
            id = by_id[id].parent
        return [message for message in reversed(found) if not message.deleted]


def load(db: Transaction, person: str, id: str) -> Archived:
    conversation = conversations.get(db, person, id)
    reader = witnesses.Reader(db, person, id)
    kept = [
        ArchivedMessage(
            **_shared_fields(reader.shown(message), ArchivedMessage),
            tokens=tuple(messages.tokens(db, id, message.id)) if reader.witnessed(message) else (),
        )
        for message in messages.everything(db, id)
    ]
    kept = [
        replace(each, attachments=documents.with_text(db, each.attachments)) if each.attachments else each
        for each in kept
    ]
    draft = conversations.draft(db, person, id)
    return Archived(
        **_shared_fields(conversation, Archived),
        summary=conversation.memory.summary,
        remembered=copying.for_export(db, person, id),
        draft=replace(draft, attachments=documents.with_text(db, draft.attachments)),
        messages=tuple(kept),
    )


def store(db: Transaction, person: str, archived: Archived, skip: Callable[[str], None]) -> str | None:
    """Store what is not there yet, and return the conversation's id if that was anything. No text is overwritten."""
    id = archived.id
    if conversations.owner_of(db, id) not in (None, person):
        id = stable_id(person, id)
    created = conversations.create(db, person, id, archived.kind, archived.title, archived.settings)
    if not created and archived.kind == "notepad":
        return _store_notepad_again(db, person, id, archived, skip)
    gains_prompt = not created and _store_system_prompt(db, id, archived.settings.system_prompt, skip)
    known = {message.id: message for message in witnesses.shown(db, person, id, messages.everything(db, id))}
    archived = _with_edits_as_versions(archived, known) if known else archived
    depths: dict[str | None, int] = {None: -1} | {each.id: each.depth for each in known.values()}
    new = [message for message in archived.messages if message.id not in depths]
    if not (created or new):
        return id if gains_prompt else None
    rows, imported = [], _ImportedDocuments(db, person)
    for message in new:
        depths[message.id] = depths[message.parent] + 1
        fields: dict[str, Any] = _shared_fields(message, records.Message) | {
            "depth": depths[message.id],
            "status": _ON_IMPORT.get(message.status, message.status),
            "attachments": imported.attachments(message.attachments),
            "sources": imported.sources(message.sources),
            "probabilities": any(token.logprob is not None for token in message.tokens),
        }
        rows.append(records.Message(**fields))
    messages.insert(db, id, rows)
    for message in new:
        if message.tokens:
            messages.save_tokens(db, id, message.id, message.tokens)
    tree.recompute(db, id, archived.leaf)
    if created:
        memory = records.Memory(summary=archived.summary)
        conversations.change(db, id, created=archived.created, trashed=archived.trashed, memory=memory)
        copying.store_imported(db, id, archived.remembered, archived.summary)
        conversations.change(db, id, scene=archived.scene)
        witnesses.set_away(db, id, archived.away)
        library.set_persona(db, person, id, archived.persona)
        conversations.change_member(
            db, person, id, pinned=archived.pinned, archived=archived.archived, project=archived.project
        )
        draft = replace(archived.draft, attachments=imported.attachments(archived.draft.attachments))
        conversations.save_draft(db, person, id, draft)
    if created or archived.updated > conversations.get(db, person, id).updated:
        conversations.change(db, id, updated=archived.updated)
    return id


def _store_system_prompt(db: Transaction, id: str, theirs: str, skip: Callable[[str], None]) -> bool:
    """Only where the conversation has none."""
    ours = conversations.state(db, id).settings
    if theirs in ("", ours.system_prompt):
        return False
    if ours.system_prompt:
        skip("The system prompt of a conversation that is already here with another")
        return False
    conversations.change(db, id, settings=replace(ours, system_prompt=theirs))
    return True


class _ImportedDocuments:
    """Stores documents from their text. A file's ids are not believed, since naming one gives access to it."""

    def __init__(self, db: Transaction, person: str) -> None:
        self._db, self._person = db, person
        self._ids: dict[str, str | None] = {}

    def attachments(self, given: Attachments) -> Attachments:
        stored = tuple(store_document(self._db, self._person, each) if each.document else each for each in given)
        self._ids |= {old.document: new.document for old, new in zip(given, stored, strict=True) if old.document}
        uploads.claim(self._db, self._person, (each for each in stored if each.document))
        return stored

    def sources(self, given: tuple[records.Source, ...]) -> tuple[records.Source, ...]:
        return tuple(replace(each, document=self._ids.get(each.document) or each.document) for each in given)


def _store_notepad_again(
    db: Transaction, person: str, id: str, archived: Archived, skip: Callable[[str], None]
) -> str | None:
    """Text that has only grown is brought up to date. Where the two differ, the file's becomes a second notepad."""
    ours, theirs = conversations.draft(db, person, id), archived.draft.content
    if ours.content == theirs:
        return None
    if ours.content and theirs.startswith(ours.content):
        conversations.save_draft(db, person, id, replace(ours, content=theirs))
        conversations.change(db, id, updated=time.time())
        return id
    title = (archived.title or "Notepad")[: MAX_NAME - len(_SECOND_COPY)] + _SECOND_COPY
    return store(db, person, replace(archived, id=stable_id(id, theirs), title=title), skip)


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


def _shared_fields(source: msgspec.Struct, target: type[msgspec.Struct]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in source.__struct_fields__ if name in target.__struct_fields__}
