"""A SillyTavern world file, or a card's lorebook on its own."""

import msgspec

from fireside.chat.roleplay import library
from fireside.chat.roleplay.fields import Document, one_line
from fireside.chat.roleplay.items import Record
from fireside.chat.roleplay.lorebooks import is_book
from fireside.chat.transfer.archive import stable_id
from fireside.chat.transfer.importers.base import (
    Importer,
)


class Lorebooks(Importer):
    name = "Lorebook"
    recognizes = staticmethod(is_book)

    def read_item(self, item: Document) -> None:
        if not is_book(item):
            raise msgspec.ValidationError("it is not a lorebook")
        record = Record(id=stable_id(item), kind="lorebook", name=one_line(self.title), document=item)
        self.parsed.library.append(library.validate(record, self.title, self.skip))
