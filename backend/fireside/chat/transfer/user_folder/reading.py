"""Reads the folder's files, and ties them together by the names under which SillyTavern keeps them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from fireside.chat.errors import FormatError
from fireside.chat.ids import stable_id
from fireside.chat.library_items import Character, Lorebook, Record
from fireside.chat.records import MAX_CAST, MAX_LOREBOOKS, CastMember, Scene
from fireside.chat.roleplay import card_assets, library
from fireside.chat.roleplay.cards import data_of, write_card
from fireside.chat.roleplay.fields import Document, look_up, one_line
from fireside.chat.roleplay.library import ValidRecord
from fireside.chat.roleplay.lorebooks import TAG_IDS, write_book
from fireside.chat.roleplay.scripts import read_scripts
from fireside.chat.roleplay.variables import GLOBAL
from fireside.chat.transfer.decoding import decode_text, parse_json, without_nulls
from fireside.chat.transfer.importers.base import ParsedFile, convert
from fireside.chat.transfer.importers.sillytavern import SillyTavern, spelled_variables
from fireside.chat.transfer.importers.sillytavern_presets import Presets
from fireside.chat.transfer.linking import Links
from fireside.chat.transfer.user_folder.paths import PRESET_FOLDERS, SETTINGS
from fireside.chat.transfer.user_folder.settings import PersonaDetails, UserSettings, presets_in_use, read_settings
from fireside.errors import FiresideError
from fireside.invalid_value import explain

FORMAT_NAME = "SillyTavern user folder"
PRESET_IN_USE = "As in SillyTavern"

Unpack = Callable[[], bytes]
ReadPart = Callable[[str, bytes, ParsedFile], bool]  # False for a file in no known format

_ORDERS: dict[int, Literal["fixed", "manual"]] = {1: "fixed", 2: "manual"}  # the others leave it to the model
_UNNAMED_PERSONA = "[Unnamed Persona]"  # made for any picture that has none, so chats go by their own name


class _Group(msgspec.Struct):
    id: str | int
    name: str = ""
    members: list[str] = []  # cards' files, or in the first releases their names
    disabled_members: list[str] = []
    activation_strategy: int = 0
    allow_self_responses: bool = False
    chat_id: str | int | None = None
    chats: list[str | int] = []
    # Where older releases kept what is now in a chat's first line.
    chat_metadata: Document | None = None
    past_metadata: dict[str, Document | None] = {}


class UserFolder:
    """A file that cannot be read is reported, and costs no other."""

    def __init__(self, files: Mapping[str, Unpack], parsed: ParsedFile, read_part: ReadPart) -> None:
        """`files` are by their paths within the folder."""
        self._parsed, self._read_part = parsed, read_part
        self._folders: dict[str, dict[str, Unpack]] = defaultdict(dict)
        for path, data in sorted(files.items(), key=lambda file: file[0]):
            folder, _, name = path.rpartition("/")
            self._folders[folder][name] = data
        self._settings = UserSettings()
        # Each by its file's name, and the first two without the suffix.
        self._cards: dict[str, ValidRecord] = {}
        self._worlds: dict[str, ValidRecord] = {}
        self._personas: dict[str, ValidRecord] = {}
        self._backgrounds: dict[str, ValidRecord] = {}

    def read(self) -> None:
        with self._reporting(SETTINGS):
            self._read_settings()
        for folder in PRESET_FOLDERS:
            for name, data in self._folders[folder].items():
                self._read(f"{folder}/{name}", data)
        cards = dict(self._items("characters", "character"))
        self._worlds = {stem: self._with_filters_named(each, cards) for stem, each in self._items("worlds", "lorebook")}
        self._cards = {stem: self._completed(stem, card) for stem, card in cards.items()}
        for name in (name for name in self._settings.global_worlds if name not in self._worlds):
            self._parsed.skip(f"The global world {name}, which is not in the folder")
        self._read_personas()
        for name, data in self._folders["backgrounds"].items():
            with self._reporting(f"backgrounds/{name}"):
                self._backgrounds[name] = library.background(name, data())
        for items in (self._worlds, self._cards, self._personas, self._backgrounds):
            self._parsed.library.extend(each._replace(keeps_id=True) for each in items.values())
        self._read_chats()
        self._parsed.formats[:] = [FORMAT_NAME]

    @contextmanager
    def _reporting(self, path: str) -> Iterator[None]:
        try:
            yield
        except FiresideError as error:
            self._parsed.skip(f"The file {path}: {error}")
        except msgspec.ValidationError as error:
            self._parsed.skip(f"The file {path}: {explain(error)}")

    def _read(self, path: str, data: Unpack) -> ParsedFile:
        """Its presets and the like are taken at once. Its items and chats are left to the caller."""
        whole = self._parsed
        part = ParsedFile(skipped=whole.skipped, presets=whole.presets, quick_replies=whole.quick_replies)
        with self._reporting(path):
            if not self._read_part(path, data(), part):
                whole.skip(f"The file {path}, which is in no known format")
        return part

    def _items(self, folder: str, kind: str) -> Iterator[tuple[str, ValidRecord]]:
        for name, data in self._folders[folder].items():
            found = self._read(f"{folder}/{name}", data).library
            yield from ((PurePosixPath(name).stem, each) for each in islice(found, 1) if each.record.kind == kind)

    def _read_settings(self) -> None:
        document = _object(SETTINGS, self._folders[""][SETTINGS]())
        self._settings = read_settings(document, self._parsed.skip)
        self._parsed.scripts += read_scripts(self._settings.scripts, self._parsed.skip)
        self._parsed.skip("Global worlds in new scenes: attach them there", bool(self._settings.global_worlds))
        Presets(self._parsed, PRESET_IN_USE).add_combined(PRESET_IN_USE, presets_in_use(document))

    def _with_filters_named(self, world: ValidRecord, cards: Mapping[str, ValidRecord]) -> ValidRecord:
        """Its filters hold cards' files and tags' ids. These stay, so that SillyTavern can still read it."""
        book = library.read("lorebook", "", world.record.document)
        assert isinstance(book, Lorebook)
        entries = []
        for entry in book.entries:
            names = _union(entry.characters, (cards[stem].record.name for stem in entry.characters if stem in cards))
            tags = _union(entry.character_tags, self._settings.tag_names(entry.character_tags))
            entries.append(replace(entry, characters=names, character_tags=tags))
        self._parsed.skipped.pop(TAG_IDS, None)
        document = write_book(world.record.document, replace(book, entries=tuple(entries)))
        return world._replace(record=replace(world.record, document=document))

    def _completed(self, stem: str, valid: ValidRecord) -> ValidRecord:
        """With its tags, its worlds and its expression pictures, which SillyTavern keeps outside it."""
        record, card = valid.record, valid.content
        assert isinstance(card, Character)
        card = replace(
            card, tags=_union(card.tags, self._settings.tag_names(self._settings.tag_map.get(f"{stem}.png", [])))
        )
        worlds = [] if card.lore else [str(look_up(data_of(record.document), "extensions.world"))]
        worlds += [name for each in self._settings.extra_books if each.name == stem for name in each.extra_books]
        record = replace(record, document=write_card(record.document, card), lorebooks=self._world_ids(worlds))
        folder = next((name for name in (f"characters/{card.name}", f"characters/{stem}") if name in self._folders), "")
        sprites = []
        for name, data in self._folders[folder].items() if folder else ():
            with self._reporting(f"{folder}/{name}"):
                sprites.append(card_assets.named("emotion", name, data()))
        with self._reporting(folder):
            record = replace(record, assets=card_assets.check((*record.assets, *sprites), folder, self._parsed.skip))
        return valid._replace(record=record, content=card)

    def _read_personas(self) -> None:
        for file, name in self._settings.personas.items():
            details = self._settings.details.get(file, PersonaDetails())
            if name == _UNNAMED_PERSONA and not details.description:
                continue
            self._parsed.skip(
                "The place of a persona's description, which stays in the system prompt", details.has_own_place
            )
            document = {"name": one_line(name), "description": details.description or ""}
            record = Record(id=stable_id(file, document), kind="persona", name=one_line(name), document=document)
            with self._reporting(f"User Avatars/{file}"):
                self._personas[file] = library.validate(record, file)  # so that a bad picture costs only itself
                if picture := self._folders["User Avatars"].get(file):
                    self._personas[file] = library.validate(replace(record, picture=picture()), file)

    def _read_chats(self) -> None:
        for folder in [name for name in self._folders if name.startswith("chats/")]:
            cards = [self._cards[stem]] if (stem := folder.removeprefix("chats/")) in self._cards else []
            for name, data in self._folders[folder].items():
                self._add_chats(self._read(f"{folder}/{name}", data), cards, None)
        unclaimed = dict(self._folders["group chats"])
        for name, data in self._folders["groups"].items():
            with self._reporting(path := f"groups/{name}"):
                self._read_group(path, convert(without_nulls(_object(name, data())), _Group), unclaimed)
        for name, data in unclaimed.items():
            self._add_chats(self._read(f"group chats/{name}", data), [], None)

    def _read_group(self, path: str, group: _Group, unclaimed: dict[str, Unpack]) -> None:
        cards = self._members(group.members)
        self._parsed.skip("Members of groups whose cards are missing", len(set(group.members)) - len(cards))
        self._parsed.skip(f"Members of a group after the first {MAX_CAST}", max(len(cards) - MAX_CAST, 0))
        self._parsed.skip("A group's setting that a character may answer itself", group.allow_self_responses)
        chats = [id for id in dict.fromkeys(map(str, [*group.chats, group.chat_id])) if f"{id}.jsonl" in unclaimed]
        for id in chats:
            metadata = group.chat_metadata if id == str(group.chat_id) else group.past_metadata.get(id)
            data = unclaimed.pop(f"{id}.jsonl")
            with self._reporting(path):
                _empty_chat(metadata or {})  # tried alone, so that a fault in it does not cost the chat
                data = partial(_with_header, data, metadata)
            self._add_chats(self._read(f"group chats/{id}.jsonl", data), cards[:MAX_CAST], group)
        if not chats:  # a scene is all that Fireside has for a group
            self._add_chats(_empty_chat({}), cards[:MAX_CAST], group)

    def _members(self, files: Sequence[str]) -> list[ValidRecord]:
        known = {card.record.name: card for card in self._cards.values()} | self._cards
        found = (known.get(file.removesuffix(".png")) for file in files)
        return list({card.record.id: card for card in found if card}.values())

    def _add_chats(self, part: ParsedFile, cards: Sequence[ValidRecord], group: _Group | None) -> None:
        for chat in part.conversations:
            links = part.links.get(chat.id, Links())
            file = self._persona_file(links)
            persona = self._personas[file].record if file else None
            speakers = {("assistant", name): card.record.id for card in reversed(cards) for name in _names(card)}
            speakers |= {("user", persona.name): persona.id} if persona else {}
            alone = cards[0].record.id if cards and not group else None  # whose name may have changed since
            messages = []
            for each in chat.messages:
                usual = alone if each.role == "assistant" and not each.hidden else None
                messages.append(replace(each, speaker=speakers.get((each.role, each.name or ""), usual)))
            own_world = self._settings.details.get(file or "", PersonaDetails()).lorebook
            scene = self._scene(chat.scene or Scene(), cards, group, links, own_world)
            title = one_line(" - ".join(filter(None, [group.name, chat.title]))) if group else chat.title
            id = chat.id if messages else stable_id(scene.characters, title)  # it has no words to be known by
            chat = replace(chat, id=id, title=title, scene=scene, messages=tuple(messages))
            self._parsed.conversations.append(replace(chat, persona=persona and persona.id))
            lacks_world = links.lorebook not in self._worlds
            self._parsed.links[id] = Links(None if persona else links.player, links.lorebook if lacks_world else None)

    def _scene(
        self, scene: Scene, cards: Sequence[ValidRecord], group: _Group | None, links: Links, persona_world: str | None
    ) -> Scene:
        muted = [card.record.id for card in self._members(group.disabled_members)] if group else []
        background = self._backgrounds.get(_file_in(links.background))
        variables = spelled_variables(self._settings.variables)
        return replace(
            scene,
            cast=tuple(CastMember(card.record.id, muted=card.record.id in muted) for card in cards),
            order=_ORDERS.get(group.activation_strategy, "model") if group else "model",
            lorebooks=self._world_ids([links.lorebook, persona_world, *self._settings.global_worlds]),
            scan_depth=self._settings.scan_depth,
            background=background and background.record.id,
            variables={GLOBAL + name: value for name, value in variables.items()},
        )

    def _persona_file(self, links: Links) -> str | None:
        """Several personas often share a name, so the picture is asked first."""
        named = (
            file for file, persona in self._personas.items() if persona.record.name == one_line(links.player or "")
        )
        return next((file for file in (_file_in(links.portrait), *named) if file in self._personas), None)

    def _world_ids(self, names: Iterable[str | None]) -> tuple[str, ...]:
        ids = dict.fromkeys(self._worlds[name].record.id for name in names if name in self._worlds)
        return tuple(ids)[:MAX_LOREBOOKS]


def _empty_chat(metadata: Document) -> ParsedFile:
    parsed = ParsedFile()
    SillyTavern(parsed, "").read([{"chat_metadata": metadata}])
    return parsed


def _with_header(chat: Unpack, metadata: Document | None) -> bytes:
    data = chat()
    if metadata and b'"chat_metadata"' not in data.partition(b"\n")[0]:
        return msgspec.json.encode({"chat_metadata": metadata}) + b"\n" + data
    return data


def _names(card: ValidRecord) -> list[str]:
    assert isinstance(card.content, Character)
    return [*filter(None, (card.record.name, card.content.nickname))]


def _object(name: str, data: bytes) -> Document:
    try:
        return convert(parse_json(decode_text(data, name)), Document)
    except ValueError as error:
        raise FormatError(f"{name} is not a JSON object ({error}).") from None


def _file_in(address: str | None) -> str:
    """Of `url("backgrounds/a%20b.jpg")`, `/thumbnail?type=persona&file=a.png` or `User Avatars/a.png`."""
    return unquote((address or "").rstrip("\"')").rpartition("file=")[2].rpartition("/")[2].partition("&t=")[0])


def _union(own: Sequence[str], others: Iterable[str]) -> tuple[str, ...]:
    known = set(map(str.casefold, own))
    return (*own, *dict.fromkeys(each for each in others if each.casefold() not in known))
