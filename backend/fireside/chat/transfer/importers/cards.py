"""A character card, as JSON, inside a PNG or in a CHARX archive."""

import zipfile
from typing import Any

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.roleplay import library, pictures
from fireside.chat.roleplay.cards import data_of, is_card
from fireside.chat.roleplay.fields import Document
from fireside.chat.roleplay.items import Record
from fireside.chat.roleplay.library import MAX_DOCUMENT_BYTES
from fireside.chat.transfer.archive import stable_id
from fireside.chat.transfer.decoding import decode_text, parse_json
from fireside.chat.transfer.importers.base import ParsedFile

NAME = "Character card"

CHARX_CARD = "card.json"
MAX_CHARX_BYTES = 128 * 2**20


def recognizes(values: list[Any]) -> bool:
    return is_card(values[0])


def read(values: list[Any], title: str, parsed: ParsedFile) -> None:
    cards = [value for value in values if is_card(value)]
    parsed.skip("Entries that are not cards", len(values) - len(cards))
    for card in cards:
        _add(card, _inline_portrait(card, title, parsed), title, parsed)


def read_png(name: str, data: bytes, parsed: ParsedFile) -> bool:
    """False if it is only a picture."""
    text, picture = pictures.split_card(data, name, MAX_DOCUMENT_BYTES)
    if text is not None:
        _add(_card(name, text), picture, name, parsed)
    return text is not None


def read_charx(name: str, bundle: zipfile.ZipFile, parsed: ParsedFile) -> None:
    """zipfile yields no more than an entry declares."""
    files = {entry.filename: entry for entry in files_in(bundle)}
    if sum(entry.file_size for entry in files.values()) > MAX_CHARX_BYTES:
        raise TooLargeError(f"{name} holds more than {MAX_CHARX_BYTES >> 20} MB. Take out some of its assets.")
    card = _card(name, bundle.read(files.pop(CHARX_CARD)))
    icon = files.pop(_portrait_address(card).partition("://")[2], None)
    parsed.skip("A CHARX's files other than the card and its portrait", len(files))
    _add(card, bundle.read(icon) if icon else _inline_portrait(card, name, parsed), name, parsed)


def files_in(bundle: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """`is_dir` raises for an entry with no name."""
    return [entry for entry in bundle.infolist() if entry.filename and not entry.is_dir()]


def _card(name: str, text: bytes) -> Document:
    if len(text) > MAX_DOCUMENT_BYTES:
        raise TooLargeError(f"The card in {name} has more than {MAX_DOCUMENT_BYTES >> 20} MB of JSON. Shorten it.")
    try:
        card = parse_json(decode_text(text, f"The card in {name}"))
    except ValueError as error:
        raise FormatError(f"The card in {name} is not valid JSON ({error}). Download or export it again.") from None
    if not (isinstance(card, dict) and is_card(card)):
        raise FormatError(f"What {name} holds is not a character card. Download or export it again.")
    return card


def _add(card: Document, picture: bytes | None, name: str, parsed: ParsedFile) -> None:
    record = Record(id=stable_id(card), kind="character", name="", document=card, picture=picture)
    parsed.library.append(library.validate(record, name, parsed.skip))
    parsed.note_format(NAME)


def _portrait_address(card: Document) -> str:
    assets = data_of(card).get("assets")
    listed = [asset for asset in assets if isinstance(asset, dict)] if isinstance(assets, list) else []
    icons = sorted((asset for asset in listed if asset.get("type") == "icon"), key=lambda a: a.get("name") != "main")
    return str(icons[0].get("uri")) if icons else ""


def _inline_portrait(card: Document, name: str, parsed: ParsedFile) -> bytes | None:
    address = _portrait_address(card)
    parsed.skip("Portraits on the web, which are never fetched", address.lower().startswith("http"))
    if not address.startswith("data:"):
        return None
    try:
        return pictures.from_base64(address.partition(",")[2].encode())
    except ValueError:
        raise FormatError(f"The portrait in {name} is not valid base64. Download or export it again.") from None
