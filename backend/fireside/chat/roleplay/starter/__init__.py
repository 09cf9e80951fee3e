"""Three characters and a scene for them, so that a newcomer has something to play."""

import tomllib
from pathlib import Path

import msgspec

from fireside.chat.commands import NewConversation
from fireside.chat.ids import stable_id
from fireside.chat.library_items import Character, Content, ItemKind, Lorebook
from fireside.chat.roleplay import library, pictures
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction

_FOLDER = Path(__file__).parent


def prepare(db: Transaction, person: str, id: str) -> NewConversation:
    """Put in the person's library whatever of it is missing. What they have edited stays as it is."""
    written = tomllib.loads((_FOLDER / "scene.toml").read_text(encoding="utf-8"))

    def stock(kind: ItemKind, key: str, content: Content) -> str:
        own = stable_id(person, "starter", key)
        if not rows.find(db, own):
            library.edit(db, person, kind, own, content)
            if kind == "character":
                picture = (_FOLDER / f"{key}.png").read_bytes()
                rows.set_portrait(db, own, picture, pictures.thumbnail(picture, key))
        return rows.item(db, person, kind, own).id

    book = stock("lorebook", "lore", msgspec.convert(written["lore"], Lorebook))
    cast = [
        {"character": stock("character", key, msgspec.convert(card | {"lorebooks": [book]}, Character))}
        for key, card in written["cast"].items()
    ]
    background = library.background("The pass", (_FOLDER / "pass.webp").read_bytes())
    library.add(db, person, background)
    conversation = written["conversation"]
    scene = conversation["scene"] | {
        "cast": cast,
        "background": library.own_id(db, person, "background", background.record.id),
    }
    return msgspec.convert(conversation | {"id": id, "scene": scene}, NewConversation)
