"""What a client may ask of a conversation. These are the bodies of the routes."""

import json
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from fireside.chat.errors import ConflictError
from fireside.chat.records import (
    Answers,
    Attachments,
    Audience,
    Id,
    Kind,
    Name,
    Prose,
    Role,
    Scene,
    Settings,
    Witness,
    Witnesses,
)
from fireside.errors import OptionError

MAX_VERSIONS = 8


class Command(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def given(self) -> dict[str, Any]:
        """The fields of a change, without those that are left as they are."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}


def require_unchanged(now: msgspec.Struct, base: dict[str, Any]) -> None:
    """`base` has some of its fields, as they were when a change to them began."""
    for name, value in base.items():
        if name not in now.__struct_fields__:
            raise OptionError(f"`base` has an unknown field, `{name}`. Leave it out.")
        if _as_a_browser_reads(value) != _as_a_browser_reads(getattr(now, name)):
            raise ConflictError(f"`{name}` has been changed elsewhere. Fetch it again, and make your change on that.")


def _as_a_browser_reads(value: object) -> object:
    """It rounds a large integer, such as a seed."""
    return json.loads(msgspec.json.encode(value), parse_int=float)


class NewConversation(Command, frozen=True):
    id: Id
    kind: Kind = "chat"
    title: Name = ""
    settings: Settings | None = None  # None is the person's default preset
    scene: Scene | None = None
    persona: Id | UnsetType | None = UNSET
    project: Id | None = None  # whose settings it begins with, unless it has its own


class ConversationChange(Command, frozen=True):
    title: Name | None = None
    pinned: bool | None = None
    trashed: bool | None = None
    settings: Settings | None = None
    summary: Prose | None = None
    select: Id | None = None
    answers: Answers | None = None
    away: Witnesses | None = None
    catch_up: Witness | None = None
    scene: Scene | UnsetType | None = UNSET
    persona: Id | UnsetType | None = UNSET
    project: Id | UnsetType | None = UNSET
    archived: bool | None = None
    base: dict[str, Any] = {}  # fields that must still be as the change found them


class BulkChange(Command, frozen=True):
    ids: Annotated[tuple[Id, ...], Meta(max_length=1000)]
    project: Id | UnsetType | None = UNSET
    archived: bool | None = None
    trashed: bool | None = None


class Fork(Command, frozen=True):
    id: Id
    message: Id
    new_scene: bool = False  # in which the model has those messages only as memory


class NewMessage(Command, frozen=True):
    """`role` and `attachments` are by default those of the message that it replaces."""

    id: Id
    content: str
    role: Role | None = None
    attachments: Attachments | None = None
    replaces: Id | None = None
    keep_later: bool = False
    reply: Id | None = None
    speaker: Id | None = None
    whisper: Witnesses = ()
    base: str | None = None  # the version of the draft that it was typed over; any other is not cleared


class MessageChange(Command, frozen=True):
    hidden: bool | None = None
    deleted: bool | None = None
    audience: Audience | None = None


class TokenChoice(Command, frozen=True):
    index: Annotated[int, Meta(ge=0)]
    id: int


class NewReply(Command, frozen=True):
    id: Id
    replaces: Id | None = None
    prefix: str = ""
    token: TokenChoice | None = None
    before: str | None = None
    after: str = ""
    base: str | None = None  # the version of the notepad that `before` and `after` were cut from
    speaker: Id | None = None
    turns: Annotated[int, Meta(ge=1, le=100)] | None = None
    whisper: Witnesses | None = None
    direction: Annotated[str, Meta(max_length=1000)] = ""
    versions: Annotated[int, Meta(ge=1, le=MAX_VERSIONS)] = 1
