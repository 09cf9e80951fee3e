"""Who is away, who joined late, and what a person is shown of the messages."""

import math
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from fireside.chat.errors import NotFoundError
from fireside.chat.records import NARRATOR, Audience, Message, View, as_witness
from fireside.chat.store import conversations, messages
from fireside.chat.store.transaction import Transaction, to_json


class Knowledge:
    """How one view's past differs from that of whoever wrote a message.

    A reply keeps the timed lore and the variables that its prompt set off, and so passes on what its speaker knew.
    """

    def __init__(self, db: Transaction, conversation: str, view: View) -> None:
        self._view = view
        self._audiences = conversations.audiences(db, conversation).items()

    def covers_writer(self, depth: int, author: str | None, speaker: str | None) -> bool:
        """Whether the view witnessed all that the writer of a message at `depth` had."""
        return self._knows_as_much(self._view, _writer(author, speaker), depth)

    def shares_variables(self, depth: int, author: str | None, speaker: str | None) -> bool:
        """Nor does a character take them from one who knew less, whose counters would set its own back."""
        knew_less = _is_character(self._view) and not self._knows_as_much(_writer(author, speaker), self._view, depth)
        return self.covers_writer(depth, author, speaker) and not knew_less

    def _knows_as_much(self, view: View, other: View, depth: int) -> bool:
        return all(each.includes(*view) for each, first in self._audiences if first < depth and each.includes(*other))


class Reader:
    """One person's view of a conversation. Every message that leaves the server for them goes through `shown`."""

    def __init__(self, db: Transaction, person: str, conversation: str) -> None:
        self._witness = as_witness(person)
        self._knowledge = Knowledge(db, conversation, (self._witness,))
        self._first_missed = conversations.first_missed(db, conversation, (self._witness,))
        self._missed_since, self._missed_documents = math.inf, set[str]()
        if self._first_missed is not None:
            missed = "WHERE conversation = ? AND audience != '{}' AND NOT witnessed(audience, ?)"
            values = conversation, self._witness
            sql = f"SELECT min(created) FROM messages {missed} AND depth = ?"
            self._missed_since = db.one(sql, *values, self._first_missed)
            self._missed_documents.update(db.column(f"SELECT upload FROM uploads_in_messages {missed}", *values))

    def witnessed(self, message: Message) -> bool:
        return message.audience.includes(self._witness)

    def may_know_prompt(self, message: Message) -> bool:
        """Its time counts too, since a copy moves up into the place of what was deleted above it."""
        is_above = self._first_missed is None or message.depth <= self._first_missed
        return is_above and message.created < self._missed_since

    def shown(self, message: Message) -> Message:
        """One that they missed is only a link in the tree. One that follows it loses what would tell of its prompt."""
        if not self.witnessed(message):
            place = {name: getattr(message, name) for name in ("id", "parent", "depth", "siblings", "created")}
            return Message(**place, role="system", content="", deleted=True, audience=Audience(absent=(self._witness,)))
        if self.may_know_prompt(message):
            return message
        sources = () if any(each.document in self._missed_documents for each in message.sources) else message.sources
        is_typed = message.author and not message.model
        if not (is_typed or self._knowledge.shares_variables(message.depth, message.author, message.speaker)):
            message = replace(message, variables={})
        return replace(message, reasoning="", reasoning_seconds=0.0, usage=None, prompt=None, lore=(), sources=sources)


def shown(db: Transaction, person: str, conversation: str, found: Iterable[Message]) -> list[Message]:
    return list(map(Reader(db, person, conversation).shown, found))


def require(db: Transaction, person: str, conversation: str, id: str) -> None:
    """For whoever missed a message, there is no such message to act on."""
    if (message := messages.find(db, conversation, id)) and not message.audience.includes(as_witness(person)):
        raise NotFoundError("There is no such message.")


def variables(db: Transaction, conversation: str, until: str | None, view: View) -> dict[str, str]:
    """As the messages of `view` down to `until` have set them.

    A greeting's set the scene up, so a character has them however late it came.
    """
    setting = "FROM messages WHERE conversation = ?1 AND variables != '{}'"
    if not db.one(f"SELECT 1 {setting}", conversation):  # spares most conversations the walk to the root
        return {}
    knowledge = Knowledge(db, conversation, view)
    sql = f"""
        SELECT variables, audience, model IS NULL, depth, author, speaker
        {setting} AND NOT deleted AND key IN ({messages.ANCESTRY}) ORDER BY depth
    """
    found: dict[str, str] = {}
    for values, stored, is_written, depth, author, speaker in db.execute(sql, (conversation, until, 0)):
        audience = msgspec.json.decode(stored, type=Audience)
        is_greeting = is_written and not (depth or author or audience.whisper)
        if (is_greeting and _is_character(view)) or (
            audience.includes(*view) and ((is_written and author) or knowledge.shares_variables(depth, author, speaker))
        ):
            found |= msgspec.json.decode(values)
    return found


def count_missed(db: Transaction, conversation: str, until: str | None, view: View) -> int:
    """Among the messages down to `until`."""
    sql = f"""
        SELECT count(*) FROM messages WHERE key IN ({messages.ANCESTRY})
        AND NOT deleted AND NOT witnessed(audience{", ?" * len(view)})
    """
    return int(db.one(sql, conversation, until, 0, *view))


def set_away(db: Transaction, conversation: str, away: Iterable[str]) -> None:
    """Those who are not in the conversation are left out."""
    scene = conversations.state(db, conversation).scene
    known = {*(scene.characters if scene else ()), *map(as_witness, conversations.member_ids(db, conversation))}
    conversations.change(db, conversation, away=to_json(sorted(known.intersection(away))))


def join_late(db: Transaction, conversation: str, witness: str, name: str | None = None) -> None:
    """They have missed all that was said since they last spoke here, or a character of that `name` did."""
    sql = """
        UPDATE messages SET seq = ?4, audience = json_object('absent', json_insert(
            coalesce(json_extract(audience, '$.absent'), '[]'), '$[#]', ?2
        ))
        WHERE conversation = ?1 AND json_type(audience, '$.whisper') IS NULL AND witnessed(audience, ?2) AND key > (
            SELECT coalesce(max(key), 0) FROM messages
            WHERE conversation = ?1 AND (?2 IN (speaker, '@' || author) OR (role = 'assistant' AND name = ?3))
        )
    """
    db.execute(sql, (conversation, witness, name, conversations.touch(db, conversation)))


def catch_up(db: Transaction, conversation: str, witness: str) -> None:
    """They now know all that they were absent for. Whispers stay as they are."""
    sql = "UPDATE messages SET audience = ?, seq = ? WHERE conversation = ? AND audience = ? AND audience != '{}'"
    seq = conversations.touch(db, conversation)
    for audience in conversations.audiences(db, conversation):
        if witness in audience.absent:
            db.execute(sql, (to_json(audience.including(witness)), seq, conversation, to_json(audience)))


def _is_character(view: View) -> bool:
    return any(not each.startswith(as_witness("")) for each in view)


def _writer(author: str | None, speaker: str | None) -> View:
    return (as_witness(author) if author else speaker or NARRATOR,)
