"""A SillyTavern world file, or a card's lorebook on its own."""

from typing import Any

from fireside.chat.archive import stable_id
from fireside.chat.importers.common import Findings
from fireside.chat.story import library
from fireside.chat.story.books import is_book
from fireside.chat.story.fields import one_line
from fireside.chat.story.shapes import Record

NAME = "Lorebook"


def recognizes(values: list[Any]) -> bool:
    return is_book(values[0])


def read(values: list[Any], title: str, findings: Findings) -> None:
    books = [value for value in values if is_book(value)]
    findings.skip("Entries that are not lorebooks", len(values) - len(books))
    for book in books:
        record = Record(id=stable_id(book), kind="lorebook", name=one_line(title), document=book)
        findings.library.append(library.checked(record, title, findings.skip))
