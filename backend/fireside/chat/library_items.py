"""What the library holds, as the editors and the prompt see it. The files that these come from hold more."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from fireside.chat.records import MAX_NAME, Count, Id, Ids, Name, Note, Role, Scripts

MAX_ENTRIES = 10_000
MAX_ASSETS = 5000

ItemKind = Literal["character", "persona", "lorebook", "background"]
Position = Literal[
    "before_character", "after_character", "before_note", "after_note", "depth", "before_examples", "after_examples"
]
Logic = Literal["any", "not_all", "none", "all"]
Number = Annotated[float, Meta(ge=-1e15, le=1e15)]
SpokenName = Annotated[str, Meta(max_length=MAX_NAME, pattern=r"\S")]


class Shape(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Entry(Shape, frozen=True, kw_only=True):
    title: str = ""
    content: str = ""
    enabled: bool = True
    constant: bool = False
    keys: tuple[str, ...] = ()
    secondary_keys: tuple[str, ...] = ()
    logic: Logic = "any"
    use_regex: bool = False
    case_sensitive: bool = False
    whole_words: bool = False
    scan_depth: Count | None = None
    by_meaning: bool = False
    # Texts that are searched for keys besides the messages.
    in_persona: bool = False
    in_description: bool = False
    in_personality: bool = False
    in_scenario: bool = False
    in_depth_prompt: bool = False
    in_creator_notes: bool = False
    characters: tuple[str, ...] = ()  # by name: it is for their turns alone
    character_tags: tuple[str, ...] = ()
    exclude_characters: bool = False  # or for everyone else's
    order: Number = 100
    priority: Number | None = None
    position: Position = "before_character"
    depth: Count = 4
    role: Role = "system"
    probability: Annotated[float, Meta(ge=0, le=100)] = 100
    exclude_recursion: bool = False
    prevent_recursion: bool = False
    only_recursion: bool = False
    sticky: Count = 0
    cooldown: Count = 0
    delay: Count = 0
    group: str = ""
    group_weight: Annotated[float, Meta(ge=0, le=1e9)] = 100
    group_override: bool = False
    group_scoring: bool = False
    ignore_budget: bool = False
    source: dict[str, Any] = {}  # the entry as its file has it, less the content, so that an edit loses nothing


class Lorebook(Shape, frozen=True, kw_only=True):
    name: Name = ""
    description: str = ""
    scan_depth: Count | None = None
    token_budget: Count | None = None
    recursive: bool = True
    entries: Annotated[tuple[Entry, ...], Meta(max_length=MAX_ENTRIES)] = ()


class Character(Shape, frozen=True, kw_only=True):
    name: SpokenName = "Unnamed"
    nickname: Name = ""
    description: str = ""
    personality: str = ""
    scenario: str = ""
    first_mes: str = ""
    alternate_greetings: tuple[str, ...] = ()
    group_only_greetings: tuple[str, ...] = ()
    mes_example: str = ""
    system_prompt: str = ""
    post_history_instructions: str = ""
    depth_prompt: Note = Note()
    talkativeness: Annotated[float, Meta(ge=0, le=1)] = 0.5
    creator: str = ""
    creator_notes: str = ""
    character_version: str = ""
    tags: tuple[str, ...] = ()
    scripts: Scripts = ()
    lore: Lorebook | None = None
    lorebooks: Ids = ()


class Persona(Shape, frozen=True, kw_only=True):
    name: SpokenName
    description: str = ""


class Background(Shape, frozen=True, kw_only=True):
    """A scene's picture, which is this one's portrait."""

    name: Name


Content = Character | Persona | Lorebook | Background


class Asset(msgspec.Struct, frozen=True):
    """A file that a card carries besides its portrait."""

    path: str  # in a CHARX
    type: Name  # such as "emotion" or "background"; empty for a file that the card does not list
    name: Name
    data: bytes


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One thing of the library as it is stored and exported. `document` is its file's JSON, untouched until edited."""

    id: Id
    kind: ItemKind
    name: Name
    document: dict[str, Any]
    lorebooks: Ids = ()
    picture: bytes | None = None
    assets: tuple[Asset, ...] = ()
    favourite: bool = False  # of the person whose file it is in


class Item(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: ItemKind
    name: str
    tags: tuple[str, ...]
    blurb: str
    portrait: str | None
    updated: float
