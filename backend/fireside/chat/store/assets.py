"""The files that cards carry, as rows."""

import hashlib
from typing import NamedTuple

from fireside.chat.errors import NotFoundError
from fireside.chat.library_items import Asset
from fireside.chat.store.transaction import Transaction


class ListedAsset(NamedTuple):
    id: str
    path: str
    type: str
    name: str
    is_picture: bool
    size: int


def add(db: Transaction, item: str, asset: Asset, *, is_picture: bool) -> None:
    """One that the card already has at that path stays."""
    id = hashlib.sha256(asset.path.encode() + asset.data).hexdigest()[:24]
    values = (item, id, asset.path, asset.type, asset.name, is_picture, asset.data)
    db.execute("INSERT OR IGNORE INTO assets VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def listed(db: Transaction, item: str) -> list[ListedAsset]:
    sql = "SELECT id, path, type, name, is_picture, length(data) FROM assets WHERE item = ? ORDER BY rowid"
    return [ListedAsset(*row) for row in db.execute(sql, (item,))]


def take(db: Transaction, item: str) -> tuple[Asset, ...]:
    sql = "SELECT path, type, name, data FROM assets WHERE item = ? ORDER BY rowid"
    return tuple(Asset(*row) for row in db.execute(sql, (item,)))


def picture(db: Transaction, item: str, id: str) -> bytes:
    if found := db.one("SELECT data FROM assets WHERE item = ? AND id = ? AND is_picture", item, id):
        return bytes(found)
    raise NotFoundError("There is no such picture.")


def delete(db: Transaction, item: str, id: str) -> None:
    db.execute("DELETE FROM assets WHERE item = ? AND id = ?", (item, id))
