"""A character card, as JSON, inside a PNG or in a CHARX archive."""

import zipfile

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.ids import stable_id
from fireside.chat.library_items import Record
from fireside.chat.roleplay import card_assets, library, pictures
from fireside.chat.roleplay.card_assets import CHARX_CARD, MAX_CHARX_BYTES
from fireside.chat.roleplay.cards import is_card
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.roleplay.library import MAX_DOCUMENT_BYTES
from fireside.chat.transfer.decoding import decode_text, parse_json
from fireside.chat.transfer.importers.base import Importer


class Cards(Importer):
    name = "Character card"
    recognizes = staticmethod(is_card)

    def read_item(self, item: Document) -> None:
        if not is_card(item):
            raise msgspec.ValidationError("it is not a character card")
        self._add(item, {})

    def read_png(self, text: bytes, picture: bytes) -> None:
        self._add(self._parse(text), *pictures.split_assets(picture))

    def read_charx(self, bundle: zipfile.ZipFile) -> None:
        """zipfile yields no more than an entry declares."""
        files = {entry.filename: entry for entry in files_in(bundle)}
        if sum(entry.file_size for entry in files.values()) > MAX_CHARX_BYTES:
            raise TooLargeError(f"{self.title} holds more than {MAX_CHARX_BYTES >> 20} MB. Take out some assets.")
        card = self._parse(bundle.read(files.pop(CHARX_CARD)))
        self._add(card, {path: bundle.read(entry) for path, entry in files.items()})

    def _parse(self, text: bytes) -> Document:
        if len(text) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(f"The card in {self.title} has over {MAX_DOCUMENT_BYTES >> 20} MB of JSON. Shorten it.")
        try:
            card = parse_json(decode_text(text, f"the card in {self.title}"))
        except ValueError as error:
            raise FormatError(f"The card in {self.title} is not valid JSON ({error}). Export it again.") from None
        if not (isinstance(card, dict) and is_card(card)):
            raise FormatError(f"What {self.title} holds is not a character card. Download or export it again.")
        return card

    def _add(self, card: Document, files: dict[str, bytes], picture: bytes | None = None) -> None:
        icon, assets = card_assets.gather(card, files, self.skip)
        record = Record(
            id=stable_id(card),
            kind="character",
            name="",
            document=card,
            picture=picture or icon,
            assets=assets,
            favourite=look_up(card, "data.extensions.fav") is True,
        )
        self.parsed.library.append(library.validate(record, self.title, self.skip))


def files_in(bundle: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """`is_dir` raises for an entry with no name."""
    return [entry for entry in bundle.infolist() if entry.filename and not entry.is_dir()]
