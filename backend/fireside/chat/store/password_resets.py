"""Each time that a person's password was set without the old one."""

import msgspec

from fireside.chat.store.transaction import Transaction


class PasswordReset(msgspec.Struct, frozen=True):
    time: float
    maker: str | None = None  # the name of who made the link, or None for the terminal
    device: str | None = None  # on which the link was used


def listed(db: Transaction, person: str) -> list[PasswordReset]:
    """The latest first."""
    rows = db.execute("SELECT time, maker, device FROM password_resets WHERE person = ? ORDER BY time DESC", (person,))
    return [PasswordReset(*row) for row in rows]


def add(db: Transaction, person: str, reset: PasswordReset) -> None:
    db.execute("INSERT OR IGNORE INTO password_resets VALUES (?, ?, ?, ?)", (person, *msgspec.structs.astuple(reset)))
