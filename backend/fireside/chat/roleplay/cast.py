"""A scene with all that it names looked up: its cast, its players and its lorebooks."""

import dataclasses
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat.errors import NotFoundError
from fireside.chat.library_items import Character, Persona
from fireside.chat.records import NARRATOR, PLAYER, Audience, MessageRole, Scene, View
from fireside.chat.roleplay.library import Parsed, parsed
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.variables import Variables
from fireside.chat.store import library as rows
from fireside.chat.store import people, witnesses
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction
from fireside.text.messages import Message


@dataclass(frozen=True)
class Speaker:
    id: str | None
    name: str
    role: MessageRole


@dataclass(frozen=True)
class CastCharacter(Speaker):
    card: Character
    muted: bool


@dataclass(frozen=True)
class Player(Speaker):
    description: str = ""


class AttachedBook(NamedTuple):
    parsed: Parsed
    char: CastCharacter | None  # who brought it


THE_NARRATOR = Speaker(NARRATOR, "Narrator", "system")

_CARD_MACROS = {
    "description": attrgetter("description"),
    "personality": attrgetter("personality"),
    "mesexamples": attrgetter("mes_example"),
    "mesexamplesraw": attrgetter("mes_example"),
    "charprompt": attrgetter("system_prompt"),
    "charinstruction": attrgetter("post_history_instructions"),
    "charjailbreak": attrgetter("post_history_instructions"),
    "chardepthprompt": attrgetter("depth_prompt.text"),
    "charcreatornotes": attrgetter("creator_notes"),
    "charfirstmessage": attrgetter("first_mes"),
    "charversion": attrgetter("character_version"),
}


@dataclass(frozen=True)
class LoadedScene:
    settings: Scene
    cast: list[CastCharacter]
    players: dict[str, Player]  # by person
    books: list[AttachedBook]

    @classmethod
    def load(cls, db: Transaction, state: State, view: View = ()) -> "LoadedScene":
        """Its variables are as the messages of `view` have set them."""
        scene, cast = state.scene or Scene(), []
        books: dict[str, AttachedBook] = {}
        for member in scene.cast:
            if (stored := rows.find(db, member.character)) and isinstance(card := parsed(stored).content, Character):
                cast.append(CastCharacter(stored.id, card.nickname or card.name, "assistant", card, member.muted))
                books = _books(db, (stored.id, *card.lorebooks), cast[-1]) | books
        books = _books(db, scene.lorebooks, None) | books
        players = {}
        for person, name, persona_id in rows.players(db, state.id):
            players[person] = Player(None, name or "User", "user")
            if (stored := rows.find(db, persona_id)) and isinstance(persona := parsed(stored).content, Persona):
                description = "" if people.is_managed(db, person) else persona.description
                players[person] = Player(stored.id, persona.name, "user", description)
        if not players:  # not even its owner, so it has been deleted since `state` was read
            raise NotFoundError("There is no such conversation.")
        scene = replace(scene, variables=scene.variables | witnesses.variables(db, state.id, state.leaf, view))
        return cls(scene, cast, players, list(books.values()))

    @property
    def unmuted(self) -> list[CastCharacter]:
        return [char for char in self.cast if not char.muted]

    @property
    def host(self) -> Player:
        """`{{user}}` in a card is the same whoever asks, or each player would need a prompt of their own."""
        return next(iter(self.players.values()))

    def before(self, audience: Audience) -> "LoadedScene":
        """With the characters outside it muted."""
        cast = [
            each if audience.includes(str(each.id)) else dataclasses.replace(each, muted=True) for each in self.cast
        ]
        return dataclasses.replace(self, cast=cast)

    def name_of(self, message: Message) -> str:
        """One from before the scene, or from a plain chat's import, has none of its own."""
        if message.role == "assistant":
            return message.name or (self.cast[0].name if self.cast else "")
        return message.name or self.host.name

    def player(self, person: str) -> Player:
        return self.players.get(person, self.host)

    def speaker(self, person: str, id: str) -> Speaker:
        """Whom a request means."""
        known = {each.id: each for each in (*self.cast, THE_NARRATOR)} | {PLAYER: self.player(person)}
        if id not in known or not (self.cast or id == PLAYER):
            raise NotFoundError("There is no such speaker in this scene. Add the character to its cast.")
        return known[id]

    def card_variables(self) -> Variables:
        return Variables(self.settings.variables, sets_defaults=True)

    def macros(self, char: CastCharacter | None, variables: Variables, **names: str) -> Macros:
        """Frozen at the moment when the scene began."""
        char = char or (self.cast[0] if len(self.cast) == 1 else None)
        card, group = char.card if char else Character(), ", ".join(each.name for each in self.cast)
        texts = {name: field(card) for name, field in _CARD_MACROS.items()} | {
            "scenario": self.settings.scenario or card.scenario,
            "persona": self.host.description,
            "authorsnote": self.settings.note.text,
        }
        known = {
            "char": char.name if char else group or "Assistant",
            "user": self.host.name,
            "group": group,
            "charifnotgroup": group,
            "groupnotmuted": ", ".join(each.name for each in self.cast if not each.muted),
            "notchar": ", ".join(each.name for each in (*self.cast, *self.players.values()) if each is not char),
            "original": "",
        }
        return Macros(known | names, texts, str(self.settings.began), "", self.settings.began, variables)


def _books(db: Transaction, ids: tuple[str, ...], char: CastCharacter | None) -> dict[str, AttachedBook]:
    return {
        id: AttachedBook(parsed(stored), char) for id in ids if (stored := rows.find(db, id)) and parsed(stored).book
    }
