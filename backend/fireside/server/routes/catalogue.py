"""Many things of the library at once, and the scenes of one."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta

from fireside.chat.commands import Command
from fireside.chat.library_items import Item
from fireside.chat.records import Id, Listing, Name
from fireside.chat.roleplay import library, scenes
from fireside.chat.store import bulk, catalogue, conversations
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.exporting import File, export_items
from fireside.errors import OptionError
from fireside.server.calls import person, services
from fireside.server.permissions import Who
from fireside.server.routes.library import COLLECTION, Collection, kind_of
from fireside.server.routing import Routes

routes = Routes("catalogue", "/api")

MAX_CHOSEN = 20_000
ITEM_SIZE = bulk.PART_SIZE // 50

Tags = Annotated[tuple[Name, ...], Meta(max_length=100)]


class Chosen(Command, frozen=True):
    ids: Annotated[list[Id], Meta(min_length=1, max_length=MAX_CHOSEN)]


class ItemsChange(Chosen, frozen=True):
    favourite: bool | None = None
    add_tags: Tags = ()
    remove_tags: Tags = ()


@routes.on(f"PATCH {COLLECTION}", Who.PERSON)
def change(collection: Collection, body: ItemsChange) -> None:
    ids = _checked(collection, body, rows.item if body.add_tags or body.remove_tags else rows.usable)
    if body.add_tags or body.remove_tags:
        if collection != "characters":
            raise OptionError("Only characters have tags.")
        for part in bulk.in_parts(ids, lambda _: ITEM_SIZE):
            with services().database.write() as db:
                for id in part:
                    library.retag(db, person(), id, body.add_tags, body.remove_tags)
    if body.favourite is not None:
        with services().database.write() as db:
            catalogue.set_favourite(db, person(), filter(lambda id: rows.find(db, id), ids), favourite=body.favourite)


@routes.on(f"DELETE {COLLECTION}", Who.PERSON)
def delete(collection: Collection, body: Chosen) -> None:
    for part in bulk.in_parts(_checked(collection, body, rows.item), lambda _: ITEM_SIZE):
        with services().withdrawing() as (db, borrowed):
            for id in part:
                scenes.delete_item(db, rows.item(db, person(), kind_of(collection), id).id, borrowed)
    services().notifier.people_changed()  # it may have been offered


@routes.on(f"POST {COLLECTION}/exports", Who.PERSON)
def download(collection: Collection, body: Chosen) -> File:
    with services().database.read() as db:
        return export_items(db, person(), kind_of(collection), list(dict.fromkeys(body.ids)))


@routes.on(f"GET {COLLECTION}/<id>/scenes", Who.PERSON)
def list_scenes(db: Transaction, collection: Collection, id: str) -> list[Listing]:
    kind = kind_of(collection)
    ids = catalogue.scenes(db, person(), kind, rows.usable(db, person(), kind, id).id)
    found = conversations.listings(db, person(), ids)
    return [found[each] for each in ids]


def _checked(collection: Collection, chosen: Chosen, find: Callable[..., Item]) -> list[str]:
    """Before any is changed, so that one wrong id changes none."""
    with services().database.read() as db:
        return [find(db, person(), kind_of(collection), id).id for id in dict.fromkeys(chosen.ids)]
