"""A SillyTavern world file, or a card's lorebook on its own."""

from typing import Any

from fireside.chat.roleplay import library
from fireside.chat.roleplay.fields import one_line
from fireside.chat.roleplay.items import Record
from fireside.chat.roleplay.lorebooks import is_book
from fireside.chat.transfer.archive import stable_id
from fireside.chat.transfer.importers.base import ParsedFile

NAME = "Lorebook"


def recognizes(values: list[Any]) -> bool:
    return is_book(values[0])


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    books = [value for value in values if is_book(value)]
    parsed.skip("Entries that are not lorebooks", len(values) - len(books))
    for book in books:
        record = Record(id=stable_id(book), kind="lorebook", name=one_line(title), document=book)
        parsed.library.append(library.validate(record, title, parsed.skip))
