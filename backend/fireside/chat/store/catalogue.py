"""The library as one person has ordered and used it: their favourites, and the scenes that each thing is in."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec.structs import asdict

from fireside.chat.library_items import Item, ItemKind
from fireside.chat.store.transaction import Transaction

Order = Literal["name", "added", "edited", "played", "scenes"]

_IN_USE = "FROM conversations c JOIN members ON conversation = c.id AND person = ? AND NOT trashed"
# Each conversation of a person's, once for each thing of that kind in it.
_USES = {
    "character": f"SELECT json_extract(value, '$.character') AS item, c.id, updated {_IN_USE},"
    " json_each(scene, '$.cast')",
    "persona": f"SELECT persona AS item, c.id, updated {_IN_USE}",
    "lorebook": f"SELECT value AS item, c.id, updated {_IN_USE}, json_each(scene, '$.lorebooks')",
    "background": f"SELECT json_extract(scene, '$.background') AS item, c.id, updated {_IN_USE}",
}


class CatalogueItem(Item, frozen=True, kw_only=True):
    favourite: bool
    scenes: int
    played: float | None  # when the latest of them last changed


def arranged(db: Transaction, person: str, kind: ItemKind, items: list[Item], order: Order) -> list[CatalogueItem]:
    """Those that tie stay as they are given."""
    sql = f"SELECT item, count(*), max(updated) FROM ({_USES[kind]}) GROUP BY item"
    uses = {item: (scenes, played) for item, scenes, played in db.execute(sql, (person,))}
    starred = favourites(db, person)
    added = dict(db.execute("SELECT id, rowid FROM library").fetchall()) if order == "added" else {}
    rank: dict[Order, Callable[[CatalogueItem], float]] = {
        "name": lambda each: 0,
        "added": lambda each: added[each.id],
        "edited": lambda each: each.updated,
        "played": lambda each: each.played or 0,
        "scenes": lambda each: each.scenes,
    }
    listed = []
    for item in items:
        scenes, played = uses.get(item.id, (0, None))
        listed.append(CatalogueItem(**asdict(item), favourite=item.id in starred, scenes=scenes, played=played))
    return sorted(listed, key=rank[order], reverse=True)


def scenes(db: Transaction, person: str, kind: ItemKind, id: str) -> list[str]:
    """The latest first."""
    return db.column(f"SELECT id FROM ({_USES[kind]}) WHERE item = ? ORDER BY updated DESC", person, id)


def favourites(db: Transaction, person: str) -> set[str]:
    return set(db.column("SELECT item FROM favourites WHERE person = ?", person))


def set_favourite(db: Transaction, person: str, ids: Iterable[str], *, favourite: bool) -> None:
    add = "INSERT OR IGNORE INTO favourites VALUES (?, ?)"
    remove = "DELETE FROM favourites WHERE (item, person) = (?, ?)"
    db.executemany(add if favourite else remove, ((id, person) for id in ids))
