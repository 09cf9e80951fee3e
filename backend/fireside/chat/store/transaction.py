"""What queries are written with."""

import sqlite3
from collections.abc import Iterable
from typing import Any

import msgspec

AMONG = "IN (SELECT value FROM json_each(?))"  # of a JSON array, which unlike parameters may be of any length


class Transaction(sqlite3.Connection):
    """What the store's functions are given. Several of them in one `with` happen together or not at all."""

    changed: dict[str, list[str]]
    is_temporary = False

    def one(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        row = self.execute(sql, values).fetchone()
        return row[0] if row else None

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.execute(sql, values)]

    def run(self, statements: Iterable[str]) -> None:
        for statement in statements:
            self.execute(statement)


def decoded(row: sqlite3.Row, *json_columns: str) -> dict[str, Any]:
    return dict(row) | {name: msgspec.json.decode(row[name]) for name in json_columns if row[name]}


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
