"""Each person's quick replies, in the order that they gave them."""

from collections.abc import Sequence

from fireside.chat.records import QuickReply
from fireside.chat.store.transaction import AMONG, Transaction, to_json

MAX_QUICK_REPLIES = 500


def listed(db: Transaction, person: str) -> list[QuickReply]:
    sql = "SELECT id, label, text, action, shown_in FROM quick_replies WHERE owner = ? ORDER BY position"
    return [QuickReply(*row) for row in db.execute(sql, (person,))]


def replace_all(db: Transaction, person: str, replies: Sequence[QuickReply]) -> None:
    """Only those that are gone are deleted, since a deletion has the whole file rewritten."""
    sql = f"DELETE FROM quick_replies WHERE owner = ? AND id NOT {AMONG}"
    db.execute(sql, (person, to_json([each.id for each in replies])))
    db.executemany(
        "INSERT OR REPLACE INTO quick_replies VALUES (?, ?, ?, ?, ?, ?, ?)",
        ((person, each.id, at, each.label, each.text, each.action, each.shown_in) for at, each in enumerate(replies)),
    )


def add_new(db: Transaction, person: str, replies: Sequence[QuickReply]) -> int:
    """Append those whose ids are new, as far as there is room. Returns how many were left out for lack of it."""
    merged = {each.id: each for each in listed(db, person)}
    for each in replies:
        merged.setdefault(each.id, each)
    replace_all(db, person, list(merged.values())[:MAX_QUICK_REPLIES])
    return max(len(merged) - MAX_QUICK_REPLIES, 0)
