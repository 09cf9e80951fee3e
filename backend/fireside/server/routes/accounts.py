"""Each person's role, use and limits, and the house's instructions."""

from datetime import date
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict

from fireside.chat.commands import Command
from fireside.chat.errors import NotFoundError
from fireside.chat.records import OWNER
from fireside.chat.store import daily_use, managed, offers, password_resets, people
from fireside.chat.store.credentials import Credential
from fireside.chat.store.managed import Choice, ChoiceKind
from fireside.chat.store.people import Person, PersonRole
from fireside.chat.store.transaction import Transaction
from fireside.server.calls import changing, person, services
from fireside.server.permissions import Who
from fireside.server.routing import Routes

routes = Routes("accounts", "/api")


class Chosen(Struct, frozen=True):
    kind: ChoiceKind
    id: str


class AccountChange(Command, frozen=True):
    role: PersonRole | None = None
    daily_limit: Annotated[int, Meta(ge=0, le=1_000_000)] | UnsetType | None = UNSET
    chosen: Annotated[list[Chosen], Meta(max_length=10_000)] | None = None


class House(Command, frozen=True):
    instructions: Annotated[str, Meta(max_length=10_000)]


class Account(Person, frozen=True, kw_only=True):
    daily_limit: int | None
    use: list[daily_use.DayOfUse]
    chosen: list[Choice]
    reset_link: Credential | None
    password_resets: list[password_resets.PasswordReset]


@routes.on("GET /account", Who.PERSON)
def show(db: Transaction) -> Account:
    return _account(db, people.get(db, person()))


@routes.on("GET /accounts", Who.ADMINISTRATOR)
def listed(db: Transaction) -> list[Account]:
    return [_account(db, each) for each in people.everyone(db)]


@routes.on("GET /people/<member>/choices", Who.ADMINISTRATOR)
def list_choices(member: str) -> list[Choice]:
    return list(_choices(member).values())


@routes.on("PATCH /people/<member>", Who.ADMINISTRATOR)
def change(member: str, body: AccountChange) -> None:
    choices = _choices(member)
    if missing := next((each for each in body.chosen or () if each not in choices), None):
        raise NotFoundError(f"There is no such {missing.kind} to choose. It may have been withdrawn.")
    if body.role:
        services().accounts.set_role(member, body.role)
    with changing() as db:
        if body.daily_limit is not UNSET:
            daily_use.set_limit(db, member, body.daily_limit)
        if body.chosen is not None:
            managed.set_choices(db, member, [choices[each] for each in body.chosen])


@routes.on("GET /house", Who.PERSON)
def show_house(db: Transaction) -> House:
    return House(managed.instructions(db))


@routes.on("PUT /house", Who.ADMINISTRATOR)
def change_house(body: House) -> None:
    with changing() as db:
        managed.set_instructions(db, body.instructions.strip())


def _account(db: Transaction, whose: Person) -> Account:
    links = (each for each in services().accounts.listed() if (each.kind, each.person) == ("reset", whose.id))
    return Account(
        **asdict(whose),
        daily_limit=daily_use.limit(db, whose.id),
        use=daily_use.until(db, whose.id, date.today()),
        chosen=managed.choices(db, whose.id),
        reset_link=next(links, None),
        password_resets=password_resets.listed(db, whose.id),
    )


def _choices(member: str) -> dict[Chosen, Choice]:
    """All that can be chosen. What is chosen already can stay, even if it is no longer offered."""
    models = [Choice("model", each.model, each.name) for each in services().models.usable(OWNER)]
    with services().database.read() as db:
        offered = [Choice(each.kind, each.id, each.name) for each in offers.listed(db, OWNER)]
        kept = managed.choices(db, people.get(db, member).id)
    return {Chosen(each.kind, each.id): each for each in (*kept, *models, *offered)}
