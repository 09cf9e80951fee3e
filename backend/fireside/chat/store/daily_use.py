"""How much each person has asked of the model, by day, and their limit. It holds counts and nothing else."""

from datetime import date, timedelta

import msgspec

from fireside.chat.store.transaction import Transaction

KEPT_DAYS = 30


class DayOfUse(msgspec.Struct, frozen=True):
    day: date
    replies: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0


def add(db: Transaction, person: str, use: DayOfUse) -> None:
    sql = """
        INSERT INTO daily_use SELECT id, ?2, ?3, ?4, ?5 FROM people WHERE id = ?1 ON CONFLICT DO UPDATE
        SET replies = replies + ?3, prompt_tokens = prompt_tokens + ?4, reply_tokens = reply_tokens + ?5
    """
    db.execute(sql, (person, use.day.isoformat(), use.replies, use.prompt_tokens, use.reply_tokens))
    db.execute("DELETE FROM daily_use WHERE day <= ?", ((use.day - timedelta(KEPT_DAYS)).isoformat(),))


def until(db: Transaction, person: str, today: date) -> list[DayOfUse]:
    """Every day that is kept, used or not, with `today` last."""
    rows = db.execute("SELECT day, replies, prompt_tokens, reply_tokens FROM daily_use WHERE person = ?", (person,))
    counts = {day: rest for day, *rest in rows}
    days = (today - timedelta(ago) for ago in reversed(range(KEPT_DAYS)))
    return [DayOfUse(day, *counts.get(day.isoformat(), ())) for day in days]


def limit(db: Transaction, person: str) -> int | None:
    replies: int | None = db.one("SELECT daily_limit FROM people WHERE id = ? AND role != 'administrator'", person)
    return replies


def set_limit(db: Transaction, person: str, replies: int | None) -> None:
    db.execute("UPDATE people SET daily_limit = ? WHERE id = ?", (replies, person))
