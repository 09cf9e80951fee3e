"""The house library."""

from msgspec import Struct

from fireside.chat import house_library
from fireside.chat.store import offers
from fireside.chat.store.offers import Offer, OfferKind
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import changing, person, services
from fireside.server.errors import ForbiddenError
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("offers", "/api/offers")

OFFER = "/<any(character, lorebook, preset, collection):kind>/<id>"


class Copy(Struct):
    id: str


@routes.on("GET ", Who.PERSON)
def listed(db: Transaction) -> list[Offer]:
    return offers.listed(db, person())


@routes.on(f"PUT {OFFER}", Who.PERSON)
def offer(kind: OfferKind, id: str) -> None:
    with changing() as db:
        offers.add(db, person(), kind, id)


@routes.on(f"DELETE {OFFER}", Who.PERSON)
def withdraw(kind: OfferKind, id: str) -> None:
    with services().withdrawing() as (db, borrowed):
        offered = offers.get(db, person(), kind, id)
        if offered.owner != person() and services().accounts.role(person()) != "administrator":
            raise ForbiddenError("Only whoever offered it, or an administrator, can withdraw it.")
        house_library.withdraw(db, offered, borrowed)
    services().notifier.people_changed()


@routes.on(f"POST {OFFER}/copies", Who.UNMANAGED)
def copy(kind: OfferKind, id: str) -> Copy:
    with changing(person()) as db:
        return Copy(house_library.copy(db, person(), offers.get(db, person(), kind, id)))
