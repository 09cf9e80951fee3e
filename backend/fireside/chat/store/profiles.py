"""What each person has told the model of themselves."""

from typing import Annotated

import msgspec
from msgspec import Meta

from fireside.chat.errors import TooLargeError
from fireside.chat.records import Id, Name
from fireside.chat.store.transaction import Transaction

MAX_FACTS, LONGEST_FACT = 100, 500

About = Annotated[str, Meta(max_length=2000)]
FactText = Annotated[str, Meta(min_length=1, max_length=LONGEST_FACT)]
UtcOffset = Annotated[int, Meta(ge=-14 * 60, le=14 * 60)]  # in minutes


class ProfileFact(msgspec.Struct, frozen=True):
    id: Id
    text: FactText
    message: Id | None = None  # that asked for it, until it is edited


class Profile(msgspec.Struct, frozen=True):
    name: Name = ""
    about: About = ""
    tells_date: bool = True
    utc_offset: UtcOffset | None = None
    facts: Annotated[tuple[ProfileFact, ...], Meta(max_length=MAX_FACTS)] = ()  # the oldest first


def get(db: Transaction, person: str) -> Profile:
    row = db.execute("SELECT * FROM profiles WHERE person = ?", (person,)).fetchone()
    facts = db.execute("SELECT id, text, message FROM profile_facts WHERE person = ? ORDER BY key", (person,))
    return msgspec.convert(dict(row or {}) | {"facts": [dict(each) for each in facts]}, Profile, strict=False)


def save(db: Transaction, person: str, profile: Profile) -> None:
    """All but its facts. An about-me that is emptied is erased."""
    if get(db, person).about and not profile.about:
        _erase(db, person)
    values = person, profile.name, profile.about, profile.tells_date, profile.utc_offset
    db.execute("INSERT OR REPLACE INTO profiles VALUES (?, ?, ?, ?, ?)", values)


def save_fact(db: Transaction, person: str, fact: ProfileFact) -> None:
    sql = "INSERT INTO profile_facts VALUES (NULL, ?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET text = ?3, message = ?4"
    db.execute(sql, (person, fact.id, fact.text, fact.message))
    if db.one("SELECT count(*) FROM profile_facts WHERE person = ?", person) > MAX_FACTS:
        raise TooLargeError(f"It remembers {MAX_FACTS} things about you already. Delete some, under About you.")


def delete_fact(db: Transaction, person: str, id: str) -> None:
    if db.execute("DELETE FROM profile_facts WHERE person = ? AND id = ?", (person, id)).rowcount:
        _erase(db, person)


def merge(db: Transaction, person: str, imported: Profile) -> None:
    """Adds what is lacking, as far as there is room."""
    own = get(db, person)
    save(db, person, msgspec.structs.replace(own, name=own.name or imported.name, about=own.about or imported.about))
    known = {part for each in own.facts for part in (each.id, each.text)}
    for fact in [each for each in imported.facts if not known & {each.id, each.text}][: MAX_FACTS - len(own.facts)]:
        save_fact(db, person, fact)


def _erase(db: Transaction, person: str) -> None:
    """From the file, and from the cached pages of the chats that were told it."""
    db.execute("INSERT OR IGNORE INTO pending_erasure VALUES (1)")
    told = "SELECT id FROM conversations WHERE owner = ? AND kind = 'chat' AND scene IS NULL"
    db.execute(f"INSERT OR IGNORE INTO forgotten {told}", (person,))
