"""A SillyTavern world file, or a card's lorebook on its own. Other programs' lorebooks are converted to the first."""

from collections.abc import Iterable

import msgspec

from fireside.chat.ids import stable_id
from fireside.chat.library_items import Record
from fireside.chat.roleplay import library
from fireside.chat.roleplay.fields import Document, one_line
from fireside.chat.roleplay.lorebooks import is_book
from fireside.chat.transfer.decoding import without_nulls
from fireside.chat.transfer.importers.base import Importer


class Lorebooks(Importer):
    name = "Lorebook"
    recognizes = staticmethod(is_book)

    def read_item(self, item: Document) -> None:
        if not self.recognizes(item):
            raise msgspec.ValidationError("it is not a lorebook")
        add_lorebook(self, self.converted(item))

    def converted(self, item: Document) -> Document:
        return item


def world_file(entries: Iterable[Document], **settings: object) -> Document:
    """`entries` have SillyTavern's names, and are read as leniently as its own. Null leaves the default."""
    blank = {"key": [], "keysecondary": [], "content": ""}
    numbered = {str(uid): blank | without_nulls(entry) | {"uid": uid} for uid, entry in enumerate(entries)}
    return without_nulls(settings) | {"entries": numbered}


def add_lorebook(importer: Importer, document: Document) -> str:
    """Returns the id by which a scene of the same file may name it."""
    record = Record(id=stable_id(document), kind="lorebook", name=one_line(importer.title), document=document)
    importer.parsed.library.append(library.validate(record, importer.title, importer.skip))
    return record.id
