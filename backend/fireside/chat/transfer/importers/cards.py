"""A character card, as JSON, inside a PNG or in a CHARX archive."""

import zipfile

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.ids import stable_id
from fireside.chat.library_items import Record
from fireside.chat.roleplay import library, pictures
from fireside.chat.roleplay.cards import data_of, is_card
from fireside.chat.roleplay.fields import Document
from fireside.chat.roleplay.library import MAX_DOCUMENT_BYTES
from fireside.chat.transfer.decoding import decode_text, parse_json
from fireside.chat.transfer.importers.base import Importer

CHARX_CARD = "card.json"
MAX_CHARX_BYTES = 128 * 2**20


class Cards(Importer):
    name = "Character card"
    recognizes = staticmethod(is_card)

    def read_item(self, item: Document) -> None:
        if not is_card(item):
            raise msgspec.ValidationError("it is not a character card")
        self._add(item, self._inline_portrait(item))

    def read_png(self, text: bytes, picture: bytes) -> None:
        self._add(self._parse(text), picture)

    def read_charx(self, bundle: zipfile.ZipFile) -> None:
        """zipfile yields no more than an entry declares."""
        files = {entry.filename: entry for entry in files_in(bundle)}
        if sum(entry.file_size for entry in files.values()) > MAX_CHARX_BYTES:
            raise TooLargeError(f"{self.title} holds more than {MAX_CHARX_BYTES >> 20} MB. Take out some assets.")
        card = self._parse(bundle.read(files.pop(CHARX_CARD)))
        icon = files.pop(_portrait_address(card).partition("://")[2], None)
        self.skip("A CHARX's files other than the card and its portrait", len(files))
        self._add(card, bundle.read(icon) if icon else self._inline_portrait(card))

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

    def _add(self, card: Document, picture: bytes | None) -> None:
        record = Record(id=stable_id(card), kind="character", name="", document=card, picture=picture)
        self.parsed.library.append(library.validate(record, self.title, self.skip))

    def _inline_portrait(self, card: Document) -> bytes | None:
        address = _portrait_address(card)
        self.skip("Portraits on the web, which are never fetched", address.lower().startswith("http"))
        try:
            return pictures.from_base64(address.partition(",")[2].encode()) if address.startswith("data:") else None
        except ValueError:
            raise FormatError(f"The portrait in {self.title} is not valid base64. Export it again.") from None


def files_in(bundle: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """`is_dir` raises for an entry with no name."""
    return [entry for entry in bundle.infolist() if entry.filename and not entry.is_dir()]


def _portrait_address(card: Document) -> str:
    assets = data_of(card).get("assets")
    listed = [asset for asset in assets if isinstance(asset, dict)] if isinstance(assets, list) else []
    icons = sorted((asset for asset in listed if asset.get("type") == "icon"), key=lambda a: a.get("name") != "main")
    return str(icons[0].get("uri")) if icons else ""
