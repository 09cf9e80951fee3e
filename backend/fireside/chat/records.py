"""What is stored about conversations. Routes, events and exports carry these same shapes."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from fireside.engine_api.messages import Usage
from fireside.picture import LONGEST_SIDE
from fireside.text.instruct import Instruct
from fireside.text.reasoning import Effort

OWNER = "owner"  # the person who runs the server

NARRATOR, PLAYER = "narrator", "player"  # speakers that are not in the library
SCENE_BREAK = "break"  # the speaker of a system message, above which the model has only its memory

MAX_NAME = 200
MAX_CAST = 16
MAX_LOREBOOKS = 64
MAX_ATTACHMENTS = 20
MAX_SCRIPTS = 500
MAX_WITNESSES = 1000
UNSENT_SECONDS = 7 * 86_400  # how long an upload is kept for a draft that only a browser has

Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$(?!\n)")]  # means the same in JavaScript
Name = Annotated[str, Meta(max_length=MAX_NAME)]
Prose = Annotated[str, Meta(max_length=100_000)]
Ids = Annotated[tuple[Id, ...], Meta(max_length=MAX_LOREBOOKS)]
Count = Annotated[int, Meta(ge=0, le=2**24)]
Witness = Annotated[str, Meta(pattern=r"^@?[A-Za-z0-9_-]{1,64}$(?!\n)")]  # a character, the narrator, or @ and a person
Witnesses = Annotated[tuple[Witness, ...], Meta(max_length=MAX_WITNESSES)]
View = tuple[str, ...]  # witnesses. It holds the messages that all of them witnessed
Kind = Literal["chat", "notepad"]
Access = Literal["own", "play", "read"]
Answers = Literal["always", "asked", "round"]  # when the model speaks in a room
Role = Literal["user", "assistant", "system"]
MessageRole = Literal["user", "assistant", "system", "tool"]
# The last two are a tool call's, which is `writing` while it runs.
MessageStatus = Literal["writing", "done", "length", "stopped", "interrupted", "failed", "pending", "declined"]

PresetKind = Literal["whole", "sampler", "instruct", "context", "system_prompt", "chat_completion"]
ScriptSource = Literal["player", "character", "narrator", "reasoning", "lore"]
ScriptTarget = Literal["display", "prompt", "both", "text"]  # the last is both, as if the text had come that way


class Script(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A regex script: a search and its replacement."""

    name: Name = ""
    enabled: bool = True
    find: Prose = ""  # `/pattern/flags`, or the bare pattern
    replacement: Annotated[str, Meta(max_length=1_000_000)] = ""
    trim: Annotated[tuple[str, ...], Meta(max_length=100)] = ()  # taken out of what was captured
    sources: tuple[ScriptSource, ...] = ("character",)
    target: ScriptTarget = "display"
    min_depth: Count | None = None
    max_depth: Count | None = None
    macros_in_find: Literal["none", "raw", "escaped"] = "none"
    source: dict[str, Any] = {}  # what else its file says of it


Scripts = Annotated[tuple[Script, ...], Meta(max_length=MAX_SCRIPTS)]


class LayoutPart(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Name = ""
    text: Prose = ""
    enabled: bool = True
    place: Literal["system", "depth", "end"] = "system"
    depth: Count = 0
    role: Role = "system"


class Layout(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a scene's prompt is arranged, in place of Fireside's own way. All its texts may hold macros."""

    name: Name = ""
    parts: Annotated[tuple[LayoutPart, ...], Meta(max_length=1000)] = ()
    examples: bool = True
    example_separator: Prose = ""
    chat_start: Prose = ""
    group_chat_start: Prose = ""
    group_nudge: Prose = ""
    impersonation: Prose = ""
    stop: Annotated[tuple[Annotated[str, Meta(min_length=1, max_length=256)], ...], Meta(max_length=4)] = ()
    scripts: Scripts = ()


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    model: Annotated[str, Meta(max_length=4096)] | None = None  # by name; None is the current one
    system_prompt: Prose = ""
    pin_system: bool = True
    summarize: bool = True  # all of memory: chapters, recall and pinned facts
    stop_at_newline: bool = False
    prompt_format: Name | None = None
    instruct: Instruct | None = None  # takes the place of `prompt_format`
    layout: Layout | None = None
    post_history: Prose = ""  # in a scene, instructions that follow the story
    reasoning_effort: Effort | None = None  # None is the model's own default, and in a story "none"
    reasoning_budget: Count | None = None
    tools: Annotated[tuple[Name, ...], Meta(max_length=100)] = ()  # the servers whose tools the model is offered
    sampling: dict[str, Any] = {}  # the fields of `Sampling` that replace the model's defaults


class Note(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Words for the model alone, which stay `depth` messages from the end."""

    text: Prose = ""
    depth: Count = 0
    role: Role = "system"


class CastMember(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    character: Id
    colour: Annotated[str, Meta(pattern=r"^#[0-9a-fA-F]{6}$(?!\n)")] | None = None
    muted: bool = False


class Scene(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    cast: Annotated[tuple[CastMember, ...], Meta(max_length=MAX_CAST)] = ()
    order: Literal["model", "fixed", "mention", "manual"] = "model"
    scenario: Prose = ""  # replaces those of the cards
    note: Note = Note()
    lorebooks: Ids = ()
    lore_placement: Literal["end", "file"] = "end"
    lore_budget: Count | None = None  # in tokens; None is a quarter of the context
    scan_depth: Count = 2
    background: Id | None = None  # of the library, an asset of the cast's, or "none"; None is the cast's main one
    began: Annotated[float, Meta(ge=0, le=2**35)] = 0  # the clock and the seed of macros that must not change
    variables: dict[str, str] = {}
    imported_until: Annotated[float, Meta(ge=0, le=2**35)] = 0  # the time of its last message from SillyTavern

    def __post_init__(self) -> None:
        if len(set(self.characters)) < len(self.cast):
            raise ValueError("a character is in the cast twice")

    @property
    def characters(self) -> list[str]:
        return [member.character for member in self.cast]


class Preset(msgspec.Struct, frozen=True):
    id: Id
    name: Name
    settings: Settings
    kind: PresetKind = "whole"  # one of any other kind stands for only some of the settings


class QuickReply(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A button that sends its text, puts it in the draft, or regenerates the last reply with it as the direction."""

    id: Id
    label: Name
    text: Prose
    action: Literal["send", "insert", "direct"] = "send"
    shown_in: Literal["all", "scenes", "chats", "none"] = "all"


class Audience(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Who witnessed a message: those in `whisper` alone, or else everyone but the `absent`."""

    whisper: Witnesses = ()
    absent: Witnesses = ()

    def includes(self, *view: str) -> bool:
        return all(each in self.whisper if self.whisper else each not in self.absent for each in view)

    def including(self, *witnesses: str) -> "Audience":
        """In the one form that is stored for it."""
        if self.whisper:
            return Audience(tuple(sorted({*self.whisper, *witnesses})))
        return Audience(absent=tuple(sorted(set(self.absent).difference(witnesses))))


def as_witness(person: str) -> str:
    """Marked, since a character may have any id, a person's too."""
    return f"@{person}"


class AttachedPicture(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: Id
    width: Annotated[int, Meta(ge=1, le=LONGEST_SIDE)]
    height: Annotated[int, Meta(ge=1, le=LONGEST_SIDE)]


class Attachment(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    text: str
    tokens: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    picture: AttachedPicture | msgspec.UnsetType = msgspec.UNSET  # in place of any text
    document: Id | None = None  # one that is too long to give whole is stored apart, and has no `text` here


class Passage(msgspec.Struct, frozen=True):
    start: int  # in its document's text, in code points
    place: str  # such as "Page 12", or empty
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Source(msgspec.Struct, frozen=True):
    """A stretch of a document that a reply was given. The reply cites the first as [1]."""

    document: Id
    name: Name
    place: Name
    start: Annotated[int, Meta(ge=0, le=2**31)]
    end: Annotated[int, Meta(ge=0, le=2**31)]


Attachments = Annotated[tuple[Attachment, ...], Meta(max_length=MAX_ATTACHMENTS)]


class Draft(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    content: str = ""
    attachments: Attachments = ()

    def digest(self) -> str:
        """Its version, which a save names as its base. That of an empty draft is empty."""
        parts = self.content, self.attachments
        return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:16] if any(parts) else ""


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: Kind
    title: str
    owner: str
    created: float
    updated: float
    pinned: bool
    trashed: bool
    replying: bool
    access: Access  # the asker's
    shared: bool
    project: str | None  # the asker's, as are `pinned` and `archived`
    archived: bool


class Member(msgspec.Struct, frozen=True):
    id: str
    name: str
    access: Access


class Memory(msgspec.Struct, frozen=True):
    """How much of a conversation the model sees."""

    start: str | None = None  # the oldest message in the window, once some have been dropped
    tokens: int = 0
    summary: str = ""


class Conversation(Listing, frozen=True, kw_only=True):
    settings: Settings
    leaf: str | None
    memory: Memory
    members: list[Member]
    answers: Answers
    scene: Scene | None
    persona: str | None  # of the person who asks
    away: tuple[str, ...]
    absentees: tuple[str, ...]  # who missed something by being away or joining late


class Recalled(msgspec.Struct, frozen=True, array_like=True):
    """Sentences of an old message that a reply was given."""

    depth: Count
    start: Count
    end: Count


class PromptDigest(msgspec.Struct, frozen=True):
    """Enough to build a reply's prompt again, and to tell whether it came out the same."""

    start: Count = 0  # the depth at which the window began
    prefix_length: Count = 0  # how much of the reply was given
    hash: Name = ""
    edition: Annotated[int, Meta(ge=0, le=2**53)] = 0  # of its chapters
    recalled: Annotated[tuple[Recalled, ...], Meta(max_length=100)] = ()


class ToolCall(msgspec.Struct, frozen=True):
    server: Name
    tool: str
    function: str  # the tool's name in the prompt
    arguments: dict[str, Any]


# Kept from the collector, which would hold up every thread to walk the thousands that a large job holds.
class Message(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    id: str
    parent: str | None = None
    depth: int = 0
    siblings: tuple[str, ...] = ()
    role: MessageRole
    name: str | None = None  # the speaker, where that is more than the role
    speaker: str | None = None  # in a scene: a character, a persona or the narrator
    lore: tuple[str, ...] = ()  # the marks of the sticky and cooling entries that this reply set off
    variables: dict[str, str] = {}  # that its macros set, which hold on its branch
    author: str | None = None  # the person who wrote it
    audience: Audience = Audience()
    direction: str = ""  # what this reply alone was told
    content: str
    reasoning: str = ""  # a reply's, which came before its content
    reasoning_seconds: Annotated[float, Meta(ge=0)] = 0.0
    attachments: tuple[Attachment, ...] = ()
    call: ToolCall | None = None  # a tool's, whose result is the content
    sources: tuple[Source, ...] = ()
    created: float
    hidden: bool = False
    deleted: bool = False
    status: MessageStatus = "done"
    error: str | None = None
    model: str | None = None
    usage: Usage | None = None
    prompt: PromptDigest | None = None
    probabilities: bool = False

    def heard_by(self, audience: Audience) -> "Message":
        """Whoever wrote or spoke it has always witnessed it."""
        author = self.author and as_witness(self.author)
        speaker = None if self.role == "user" else self.speaker  # a persona is its player
        return msgspec.structs.replace(self, audience=audience.including(*filter(None, [author, speaker])))


class Token(msgspec.Struct, frozen=True, array_like=True):
    """One token of a reply. It keeps its spelling, so that it can be shown after its model is gone."""

    id: Annotated[int, Meta(ge=0, le=2**31)] | None  # None for words that the model did not choose
    spelling: bytes
    logprob: float | None = None
    alternatives: tuple["Token", ...] = ()


def generated_ids(tokens: Sequence[Token]) -> list[int]:
    """The last unbroken run of ids that the model chose."""
    runs = [list(run) for chosen, run in groupby(tokens, key=lambda token: token.id is not None) if chosen]
    return [token.id for token in runs[-1] if token.id is not None] if runs else []
