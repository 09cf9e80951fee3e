"""Gives one character's part in a conversation to another."""

import msgspec

from fireside.chat.records import Audience
from fireside.chat.store import conversations
from fireside.chat.store.transaction import Transaction, to_json


def recast(db: Transaction, conversation: str, old: str, new: str) -> None:
    """`new` has said all that `old` said, and knows just what `old` knew."""

    def renamed(witnesses: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted(new if each == old else each for each in witnesses))

    seq = conversations.touch(db, conversation)
    conversations.change(db, conversation, away=to_json(renamed(conversations.state(db, conversation).away)))
    sql = "UPDATE messages SET speaker = ?, seq = ? WHERE conversation = ? AND speaker = ?"
    db.execute(sql, (new, seq, conversation, old))
    sql = "SELECT DISTINCT audience FROM messages WHERE conversation = ? AND instr(audience, ?)"
    for stored in db.column(sql, conversation, to_json(old)):
        audience = msgspec.json.decode(stored, type=Audience)
        values = to_json(Audience(renamed(audience.whisper), renamed(audience.absent))), seq, conversation, stored
        db.execute("UPDATE messages SET audience = ?, seq = ? WHERE conversation = ? AND audience = ?", values)
