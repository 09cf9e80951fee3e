"""What a scene looks like: its background, and the pictures of its cast."""

import msgspec

from fireside.chat.errors import NotFoundError
from fireside.chat.records import Scene
from fireside.chat.roleplay.library import own_id
from fireside.chat.store import assets, conversations
from fireside.chat.store import library as rows
from fireside.chat.store.conversations import State
from fireside.chat.store.library import Stored
from fireside.chat.store.transaction import Transaction

NO_BACKGROUND = "none"


class StagePicture(msgspec.Struct, frozen=True):
    id: str
    character: str
    type: str  # "portrait", or that of an asset
    name: str
    path: str
    url: str


class Stage(msgspec.Struct, frozen=True):
    background: str | None  # its address
    pictures: list[StagePicture]


def describe(db: Transaction, conversation: str) -> Stage:
    """With no background chosen, or one that has gone, it is the cast's own."""
    state = conversations.state(db, conversation)

    def address(item: str, picture: str) -> str:
        return f"/api/conversations/{conversation}/stage/{item}/{picture}"

    pictures = []
    for card in _cast(db, state):
        if card.portrait:
            pictures.append(StagePicture(card.portrait, card.id, "portrait", "", "", address(card.id, card.portrait)))
        pictures += [
            StagePicture(each.id, card.id, each.type, each.name, each.path, address(card.id, each.id))
            for each in assets.listed(db, card.id)
            if each.is_picture
        ]
    chosen = (state.scene or Scene()).background
    if chosen == NO_BACKGROUND:
        return Stage(None, pictures)
    if (own := _own_background(db, state)) and own.portrait:
        return Stage(address(own.id, own.portrait), pictures)
    brought = (each for each in pictures if each.type == "background")
    best = min(brought, key=lambda each: (each.id != chosen, each.name != "main"), default=None)
    return Stage(best.url if best else None, pictures)


def picture(db: Transaction, conversation: str, item: str, id: str) -> bytes:
    """Anyone in the conversation may see these, whoever owns them."""
    state = conversations.state(db, conversation)
    for stored in (*_cast(db, state), _own_background(db, state)):
        if stored and stored.id == item:
            return rows.picture(db, item) if id == stored.portrait else assets.picture(db, item, id)
    raise NotFoundError("There is no such picture.")


def _cast(db: Transaction, state: State) -> list[Stored]:
    return [stored for id in (state.scene or Scene()).characters if (stored := rows.find(db, id))]


def _own_background(db: Transaction, state: State) -> Stored | None:
    """Only the owner's, so that naming another person's shows nothing of it."""
    chosen = state.scene and state.scene.background
    return rows.find(db, own_id(db, state.owner, "background", chosen)) if chosen else None
