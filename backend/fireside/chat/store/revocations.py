"""What has been revoked, in a file apart from the database, so that going back to a backup does not undo it."""

from contextlib import closing, suppress
from pathlib import Path

import msgspec

from fireside.chat.errors import StorageError
from fireside.chat.store import backups, credentials, file, people
from fireside.chat.store.folder import DataFolder
from fireside.chat.store.people import PersonRole
from fireside.chat.store.transaction import Transaction


class Revocations(msgspec.Struct, kw_only=True):
    credentials: set[str] = set()
    people: set[str] = set()
    passwords: dict[str, str] = {}  # the hash of each person's latest
    roles: dict[str, PersonRole] = {}


def load(path: Path) -> Revocations:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Revocations)
    except FileNotFoundError:
        return Revocations()
    except (OSError, msgspec.DecodeError):
        raise StorageError(f"{path} cannot be read. Delete it, and check People after the next restore.") from None


def record(path: Path, latest: Revocations) -> None:
    old = load(path)
    new = Revocations(credentials=old.credentials | latest.credentials, people=old.people | latest.people)
    new.passwords = {id: hash for id, hash in (old.passwords | latest.passwords).items() if id not in new.people}
    new.roles = {id: role for id, role in (old.roles | latest.roles).items() if id not in new.people}
    if new == old:
        return
    partial = path.with_suffix(".partial")
    with backups.writing(path):
        partial.touch(mode=0o600)
        partial.write_bytes(msgspec.json.encode(new))
        backups.flush(partial)
        partial.replace(path)


def record_from_format_1(folder: DataFolder) -> None:
    """It kept no record, so what its backups hold and its database lacks counts as revoked.

    A missing person may also be the result of a restore, so they lose only their password and not their conversations.
    """
    if file.inspect(folder.database) != 1:
        return
    held, everyone, hashes = _accounts_of_format_1(folder.database)
    revoked: set[str] = set()
    for backup in folder.backups.glob("*.db"):
        with suppress(StorageError):  # a damaged one cannot be restored
            if file.inspect(backup) == 1:
                once_held, once_here, _ = _accounts_of_format_1(backup)
                revoked |= once_held - held
                hashes |= dict.fromkeys(once_here - everyone, people.NO_PASSWORD)
    record(folder.revocations, Revocations(credentials=revoked, passwords=hashes))


def _accounts_of_format_1(path: Path) -> tuple[set[str], set[str], dict[str, str]]:
    """Its credentials, people and password hashes."""
    with file.explained(path), closing(file.connect(path, file.reading_mode(path))) as db:
        everyone = set(db.column("SELECT id FROM people"))
        return set(db.column("SELECT id FROM passes")), everyone, people.password_hashes(db)


def apply(db: Transaction, revocations: Revocations) -> None:
    """To a restored database. Every link goes, since it may have been used since."""
    for credential in credentials.listed(db):
        if credential.kind in ("invitation", "reset") or credential.id in revocations.credentials:
            credentials.revoke(db, credential.id)
    for id, role in revocations.roles.items():
        people.set_role(db, id, role)
    for person in people.everyone(db):
        if person.id in revocations.people:
            people.remove(db, person.id)
        elif person.id in revocations.passwords and person.name:
            people.save(db, person, revocations.passwords[person.id])
