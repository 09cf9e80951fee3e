"""Finds the fact in a message such as "Remember that I am vegan". A pattern does this, so it works with any model."""

import re

from fireside.chat.ids import stable_id
from fireside.chat.records import Message
from fireside.chat.store import conversations, profiles
from fireside.chat.store.database import Database
from fireside.chat.store.profiles import LONGEST_FACT, MAX_FACTS, ProfileFact

_ASKING = r"(?:please,? )?(?:remember|(?:don['’]?t|do not) forget)"
_END = r"(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St))(?<!Mrs)[.!]+(?:\s|$)|\n|$"  # of a sentence that is no question
# Only at its start, so that pasted text cannot plant a fact. "Remember that time…" and "Remember when…" ask for none.
_BEFORE = re.compile(
    rf"(?i:{_ASKING}(?:(?: this| that)?[:,]\s+| that (?!time\b|day\b)| (?=(?:i|my|we|our)\b)))([^?\n]+?)(?:{_END})"
)
_AFTER = re.compile(rf"([^?\n]+?)[.!,;] +{_ASKING} (?:that|this|it)(?:,? please)?[.!]*", re.IGNORECASE)


def asked_fact(text: str) -> str | None:
    text = text.strip()[: 2 * LONGEST_FACT]
    found = _BEFORE.match(text) or _AFTER.fullmatch(text)
    fact = found[1].strip() if found else ""
    return f"{fact[0].upper()}{fact[1:]}." if 0 < len(fact) < LONGEST_FACT - 2 else None


def remember_if_asked(database: Database, person: str, conversation: str, message: Message) -> bool:
    """Whether there is a new fact. What is said in a room, a story or a temporary chat is not kept."""
    if message.role != "user" or not (text := asked_fact(message.content)):
        return False
    with database.write() as db:
        is_plain = not (db.is_temporary or conversations.state(db, conversation).scene)
        known = [each.text for each in profiles.get(db, person).facts]
        is_new = text not in known and len(known) < MAX_FACTS
        if is_due := is_plain and is_new and conversations.member_ids(db, conversation) == [person]:
            profiles.save_fact(db, person, ProfileFact(stable_id(conversation, message.id), text, message.id))
    return is_due
