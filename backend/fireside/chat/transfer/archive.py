"""Whole conversations outside the database. This is Fireside's own JSON format, and what every importer makes."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from fireside.chat import records
from fireside.chat.memory import copying
from fireside.chat.memory_entries import Entry
from fireside.chat.records import (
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
from fireside.chat.store import conversations, documents, messages, witnesses
from fireside.chat.store.transaction import Transaction
from fireside.engine_api.messages import Usage

FORMAT, VERSION = "fireside", 1

LATEST_TIME = 2.0**35  # past the year 3000
Time = Annotated[float, Meta(ge=0, le=LATEST_TIME)]


class ArchivedMessage(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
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
    status: MessageStatus = msgspec.field(default_factory=lambda: "done")  # so that an export always has it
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
            **shared_fields(reader.shown(message), ArchivedMessage),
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
        **shared_fields(conversation, Archived),
        summary=conversation.memory.summary,
        remembered=copying.for_export(db, person, id),
        draft=replace(draft, attachments=documents.with_text(db, draft.attachments)),
        messages=tuple(kept),
    )


def shared_fields(source: msgspec.Struct, target: type[msgspec.Struct]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in source.__struct_fields__ if name in target.__struct_fields__}
