"""Joining, signing in and out, and the credentials that stand for a password afterwards."""

import hashlib
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from fireside.chat.errors import ConflictError, NotFoundError, StorageError
from fireside.chat.records import OWNER
from fireside.chat.store import bulk, credentials, password_resets, people, revocations
from fireside.chat.store.credentials import Credential, CredentialKind
from fireside.chat.store.database import Database
from fireside.chat.store.password_resets import PasswordReset
from fireside.chat.store.people import Person, PersonRole
from fireside.chat.store.revocations import Revocations
from fireside.chat.store.transaction import Transaction
from fireside.errors import OptionError, suggest
from fireside.server.auth import passwords
from fireside.server.errors import ForbiddenError, UnknownCallerError

log = logging.getLogger(__name__)

MAX_PERSON_NAME = 40
MAX_CREDENTIALS = 100  # of one kind, for one person
IDLE_DEVICE_SECONDS = 90 * 86_400
USE_RECORDED_SECONDS = 600
# An administrator could use a reset link themselves, so it waits while the person can see it and cancel it.
RESET_WAIT_SECONDS = 86_400
RESET_SECONDS = 7 * 86_400


class Caller(NamedTuple):
    person: str | None  # None for a stranger
    credential: Credential | None = None
    is_terminal: bool = False


class Issued(NamedTuple):
    record: Credential
    secret: str


class Accounts:
    """It keeps a copy of credentials and roles, so that the event loop knows a caller without reading the disk."""

    def __init__(self, database: Database, on_change: Callable[[Container[str]], None] = lambda valid: None) -> None:
        self._on_change = on_change
        self._database = database
        self._throttle = passwords.Throttle()
        self._lock = threading.Lock()  # or an older copy of the credentials could replace a newer
        with database.read() as db:
            self._credentials = {each.id: each for each in credentials.listed(db)}
            self._roles = people.roles(db)
            # The secret of the owner's link, until they have used it.
            self.owner_secret = None if people.password_hash(db, OWNER) else secrets.token_urlsafe(24)

    def get(self, id: str) -> Credential | None:
        found = self._credentials.get(id)
        return found if found and (found.expires is None or found.expires > time.time()) else None

    def role(self, person: str) -> PersonRole:
        """Someone who has just been removed has the least."""
        return self._roles.get(person, "managed")

    def recognize(self, kind: CredentialKind, secret: str) -> Credential | None:
        found = self.get(_id_of(secret))
        return found if found and found.kind == kind else None

    def listed(self) -> list[Credential]:
        return [each for each in self._credentials.values() if self.get(each.id)]

    def record_use(self, id: str) -> None:
        now = time.time()
        if (used := self.get(id)) and now - (used.used or 0) > USE_RECORDED_SECONDS:
            with suppress(StorageError), self._changing() as db:  # on a full disk, people can still read
                credentials.record_use(db, id, now, used.expires and now + IDLE_DEVICE_SECONDS)

    def make_key(self, person: str, name: str) -> Issued:
        with self._changing() as db:
            return self._issue(db, "key", person, name)

    def invite(self, maker: str, seconds: float, places: int, role: PersonRole) -> Issued:
        with self._changing() as db:
            return self._issue(db, "invitation", maker, "", seconds, places, role)

    def make_reset_link(self, maker: str, person: str) -> Issued:
        if person == OWNER:  # whose account can run programs here, and so read everything
            raise ConflictError("The owner's password is reset in the terminal, with `fireside password`.")
        if person == maker:  # or an unlocked screen would be enough to take the account
            raise ConflictError("Ask another administrator to make your link.")
        with self._changing() as db:
            credentials.revoke_all(db, "reset", people.get(db, person).id)
            return self._issue(db, "reset", person, people.get(db, maker).name, RESET_SECONDS)

    def revoke(self, id: str) -> None:
        with self._changing() as db:
            credentials.revoke(db, id)

    def check_link(self, secret: str, *kinds: CredentialKind) -> Credential:
        if (link := self.get(_id_of(secret))) and link.kind in kinds:
            return link
        raise _spent_link()

    def is_owners_link(self, secret: str) -> bool:
        return bool(self.owner_secret and _id_of(secret) == _id_of(self.owner_secret))

    def join(self, secret: str, name: str, password: str, device: str) -> Issued:
        is_owner = self.is_owners_link(secret)
        role = "administrator" if is_owner else self.check_link(secret, "invitation").role or "member"
        person = Person(OWNER if is_owner else secrets.token_hex(8), _checked_name(name), role)
        password_hash = passwords.hashed(password)
        with self._changing() as db:
            if people.password_hash(db, OWNER) if is_owner else not credentials.take_place(db, _id_of(secret)):
                raise _spent_link()  # while the password was hashed
            people.save(db, person, password_hash)
            issued = self._issue(db, "device", person.id, device, IDLE_DEVICE_SECONDS)
        if is_owner:
            self.owner_secret = None
        return issued

    def sign_in(self, name: str, password: str, address: str, device: str) -> Issued:
        person, password_hash = self._verify(name, password, address)
        with self._changing() as db:
            if people.password_hash(db, person) != password_hash:
                raise UnknownCallerError("The password has just been changed. Give the new one.")
            return self._issue(db, "device", person, device, IDLE_DEVICE_SECONDS)

    def change_password(self, device: Credential, old: str, new: str, address: str) -> None:
        with self._database.read() as db:
            name = people.get(db, device.person).name
        try:
            self._verify(name, old, address)
        except UnknownCallerError:
            raise ForbiddenError("That is not your present password.") from None
        password_hash = passwords.hashed(new)
        with self._changing() as db:
            self._replace_password(db, device.person, password_hash, keeping=device.id)

    def reset_by_link(self, secret: str, password: str, signed_in: Credential | None, device: str) -> Issued:
        link = self.check_link(secret, "reset")
        if seconds := reset_wait(link, signed_in):
            raise ConflictError(
                f"This link works in {math.ceil(seconds / 3600)} h, or now on a device where you are still signed in."
            )
        password_hash = passwords.hashed(password)
        with self._changing() as db:
            self.check_link(secret, "reset")  # it may have gone while the password was hashed
            self._replace_password(db, link.person, password_hash)
            password_resets.add(db, link.person, PasswordReset(time.time(), link.name, device))
            return self._issue(db, "device", link.person, device, IDLE_DEVICE_SECONDS)

    def reset_from_terminal(self, name: str, password: str) -> None:
        password_hash = passwords.hashed(password)
        with self._changing() as db:
            id = people.named(db, name)
            if not id:
                names = [person.name for person in people.everyone(db) if person.name]
                mend = suggest(name, names) if names else "Start Fireside with --lan to make the first account."
                raise NotFoundError(f"Nobody is called {name!r}. {mend}")
            self._replace_password(db, id, password_hash)
            password_resets.add(db, id, PasswordReset(time.time()))

    def set_role(self, person: str, role: PersonRole) -> None:
        if person == OWNER:
            raise ConflictError("The server's owner is always an administrator.")
        with self._changing() as db:
            if role != "administrator":
                credentials.revoke_links_made_by(db, people.get(db, person))
            if role == "managed":
                credentials.revoke_all(db, "key", person)
            people.set_role(db, people.get(db, person).id, role)

    def lock_out(self, person: str) -> None:
        """Before `remove`, which takes a while if they have many conversations."""
        if person == OWNER:
            raise ConflictError("The server's owner cannot be removed.")
        with self._changing() as db:
            credentials.revoke_links_made_by(db, people.get(db, person))
            people.lock_out(db, person)

    def remove(self, person: str) -> None:
        bulk.delete_owned(self._database, person, only_trashed=False)
        with self._changing() as db:
            people.remove(db, person)

    def _replace_password(self, db: Transaction, id: str, password_hash: str, keeping: str | None = None) -> None:
        """Whoever knew the old one is signed out."""
        person = people.get(db, id)
        people.save(db, person, password_hash)
        credentials.revoke_all(db, "device", id, but=keeping)
        credentials.revoke_all(db, "reset", id)
        self._throttle.reset(people.plain(person.name))

    def _verify(self, name: str, password: str, address: str) -> tuple[str, str | None]:
        with self._throttle.trying(address, people.plain(name)):
            with self._database.read() as db:
                person = people.named(db, name)
                password_hash = people.password_hash(db, person)
            if not passwords.matches(password_hash, password) or not person:
                raise UnknownCallerError("The name or the password is wrong.")
        return person, password_hash

    def _issue(
        self,
        db: Transaction,
        kind: CredentialKind,
        person: str,
        name: str,
        seconds: float = 0,
        places: int | None = None,
        role: PersonRole | None = None,
    ) -> Issued:
        held = [each for each in self.listed() if (each.kind, each.person) == (kind, person)]
        if len(held) >= MAX_CREDENTIALS:
            if kind != "device":
                raise ConflictError(f"You have {MAX_CREDENTIALS} {kind}s, which is the limit. Revoke one first.")
            credentials.revoke(db, min(held, key=lambda each: each.used or 0).id)
        secret, now = ("fs-" if kind == "key" else "") + secrets.token_urlsafe(24), time.time()
        expires = now + seconds if seconds else None
        new = Credential(
            id=_id_of(secret),
            kind=kind,
            person=person,
            name=name,
            created=now,
            expires=expires,
            places=places,
            role=role,
        )
        credentials.add(db, new)
        return Issued(new, secret)

    @contextmanager
    def _changing(self) -> Iterator[Transaction]:
        with self._lock:
            with self._database.write() as db:
                everyone = people.password_hashes(db).keys()
                yield db
                credentials.delete_expired(db, time.time())
                valid, hashes = {each.id: each for each in credentials.listed(db)}, people.password_hashes(db)
                roles = people.roles(db)
            self._roles = roles
            revoked, self._credentials = self._credentials.keys() - valid, valid
            self._on_change(valid)
            try:
                latest = Revocations(credentials=revoked, people=everyone - hashes, passwords=hashes, roles=roles)
                revocations.record(self._database.folder.revocations, latest)
            except StorageError as error:  # the change itself has been made
                log.warning("Restoring a backup would undo a change to the accounts. %s", error)


def reset_wait(link: Credential, device: Credential | None) -> float:
    """The seconds until the link works on that device. Being signed in as the person proves what the wait is for."""
    is_theirs = device and device.person == link.person
    return 0 if is_theirs else max(link.created + RESET_WAIT_SECONDS - time.time(), 0)


def _id_of(secret: str) -> str:
    """Secrets are long and random, so a quick hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _spent_link() -> NotFoundError:
    return NotFoundError("This link has expired or has been used. Ask for a new one.")


def _checked_name(name: str) -> str:
    name = " ".join(name.split())
    visible = name.replace("\u200c", "").replace("\u200d", "")  # joiners belong to Persian, and to emoji
    if not visible.strip() or len(name) > MAX_PERSON_NAME or not visible.isprintable():
        raise OptionError(f"A name has 1 to {MAX_PERSON_NAME} characters, all of them visible.")
    return name
