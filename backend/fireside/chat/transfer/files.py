"""From a file's bytes to what it holds: unpack, decode, detect the format and read it all."""

import io
import json
import lzma
import re
import zipfile
import zlib
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.roleplay import pictures
from fireside.chat.roleplay.card_assets import CHARX_CARD
from fireside.chat.roleplay.fields import Document
from fireside.chat.roleplay.library import MAX_DOCUMENT_BYTES
from fireside.chat.transfer.decoding import decode_text, parse_json
from fireside.chat.transfer.importers import all_importers, cards, format_names
from fireside.chat.transfer.importers.base import Importer, ParsedFile
from fireside.chat.transfer.user_folder import paths as user_folder
from fireside.chat.transfer.user_folder.reading import UserFolder
from fireside.invalid_value import explain

MAX_BYTES = 512 * 2**20
SPARE_BYTES, MAX_EXPANSION = 32 * 2**20, 100  # how far a ZIP may unpack; real exports grow about tenfold
MAX_MESSAGES = 100_000  # in one conversation, which is stored in one transaction
_JPEG = b"\xff\xd8\xff"
_SUFFIX = re.compile(r"\.(jsonl?|lorebook)$", re.IGNORECASE)


def read_file(name: str, data: bytes) -> ParsedFile:
    check_size(name, len(data))
    parsed = ParsedFile()
    if is_zip(data):
        _read_zip(name, data, parsed)
    elif not pictures.is_picture(data):
        _read_document(name, data, parsed)
    elif not _read_png(name, data, parsed):
        raise FormatError(
            f"{name} is a picture with no character card in it. Sites that shrink or convert a picture lose its card, "
            "so download the original PNG."
        )
    if not parsed.formats:
        raise _unknown(name)
    if any(len(each.messages) > MAX_MESSAGES for each in parsed.conversations):
        raise TooLargeError(f"A conversation in {name} has more than {MAX_MESSAGES:,} messages. Split it.")
    return parsed


def _unknown(name: str) -> FormatError:
    return FormatError(f"{name} holds nothing in a known format. Those are: {', '.join(format_names())}.")


def check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(f"{name} holds more than {MAX_BYTES >> 20} MB. Split it and import the parts.")


def is_zip(data: bytes) -> bool:
    """Some programs put a CHARX behind a JPEG of its portrait."""
    return data.startswith(b"PK") or (data.startswith(_JPEG) and zipfile.is_zipfile(io.BytesIO(data)))


def _read_zip(name: str, data: bytes, parsed: ParsedFile, *, is_inner: bool = False) -> bool:
    """Of the archives inside it only a CHARX is opened."""
    try:
        bundle = zipfile.ZipFile(io.BytesIO(data))
        if CHARX_CARD in bundle.namelist():
            cards.Cards(parsed, name).read_charx(bundle)
            return True
        if is_inner:
            return False
        entries = [entry for entry in cards.files_in(bundle) if not is_litter(entry.filename)]
        root = user_folder.find_root(name, [entry.filename for entry in entries])
        wanted = _wanted(bundle, entries, root)
        check_size(name, size := sum(entry.file_size for entry in wanted))  # zipfile yields no more than is declared
        if size > SPARE_BYTES + MAX_EXPANSION * len(data):
            raise TooLargeError(f"{name} unpacks to over {MAX_EXPANSION} times its size. Unpack it, and import that.")
        documents = [(entry.filename, bundle.read(entry)) for entry in wanted]
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"{name} cannot be unpacked ({error}). Unpack it yourself, or export it again.") from None
    parsed.skip("Other files in the ZIP", len(entries) - len(wanted))
    if root is not None:
        UserFolder({path.removeprefix(root): document for path, document in documents}, parsed, _read_part).read()
        return True
    for path, document in documents:
        if not _read_part(path, document, parsed):
            parsed.skip(
                f"The file {path}, which is in no known format" if _SUFFIX.search(path) else "Other files in the ZIP"
            )
    return True


def _wanted(bundle: zipfile.ZipFile, entries: list[zipfile.ZipInfo], root: str | None) -> list[zipfile.ZipInfo]:
    if root is not None:
        return [entry for entry in entries if user_folder.is_wanted(root, entry.filename)]
    is_history = any(PurePosixPath(entry.filename).name.startswith("conversations") for entry in entries)
    cards_too = () if is_history else (".png", ".charx")  # a history's pictures are many, and none is a card
    return [entry for entry in entries if entry.filename.lower().endswith(cards_too) or _is_json(bundle, entry)]


def _is_json(bundle: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    """By its name, or else by its first byte, since AI Studio's files have no suffix."""
    return bool(_SUFFIX.search(entry.filename)) or bundle.open(entry).read(1) == b"{"


def _read_part(name: str, data: bytes, parsed: ParsedFile) -> bool:
    check_size("The ZIP", sum(found.record.file_bytes for found in parsed.library))
    if is_zip(data):
        return _read_zip(name, data, parsed, is_inner=True)
    if name.lower().endswith(".png"):
        return _read_png(name, data, parsed)
    try:
        return _read_document(name, data, parsed)
    except FormatError:
        if _SUFFIX.search(name):
            raise
        return False  # it only began as JSON does


def is_litter(path: str) -> bool:
    """With it goes the file in which SillyTavern keeps API keys."""
    name = PurePosixPath(path).name
    return path.startswith("__MACOSX/") or name.startswith(".") or name.lower() == "secrets.json"


def _read_document(name: str, data: bytes, parsed: ParsedFile) -> bool:
    values = _values(name, decode_text(data, name))
    objects = [value for value in values if isinstance(value, dict)]
    matching = [each for each in all_importers() if recognizes(each, objects)]
    if not matching:
        return False
    importer = max(matching, key=lambda each: len(each.__mro__))
    parsed.skip("Entries that are not JSON objects", len(values) - len(objects))
    path = PurePosixPath(name.replace("\\", "/"))
    try:
        importer(parsed, _SUFFIX.sub("", path.name), path.parent.parts).read(objects)
    except msgspec.ValidationError as error:
        raise FormatError(f"{name} is in {importer.name}'s format, but cannot be read: {explain(error)}.") from None
    return True


def recognizes(importer: type[Importer], objects: list[Document]) -> bool:
    listed = (each[importer.list_key] for each in objects if isinstance(each.get(importer.list_key), list))
    return any(isinstance(item, dict) and importer.recognizes(item) for item in chain(objects, *listed))


def _read_png(name: str, data: bytes, parsed: ParsedFile) -> bool:
    """False if it is only a picture."""
    text, picture = pictures.split_card(data, name, MAX_DOCUMENT_BYTES)
    if text is not None:
        cards.Cards(parsed, name).read_png(text, picture)
    return text is not None


def _values(name: str, text: str) -> list[Any]:
    if not text.strip():
        raise FormatError(f"{name} is empty. Export it again.")
    line_number = 0
    try:
        try:
            whole = parse_json(text)
            return whole if isinstance(whole, list) else [whole]
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or "\n" in text[: error.pos].strip():
                raise
        values = []
        for line_number, line in enumerate(text.split("\n")):  # noqa: B007  (the error below names the line)
            if line := line.strip().lstrip("\ufeff"):
                values.append(parse_json(line))
        return values
    except ValueError as error:
        if not (_SUFFIX.search(name) or text.lstrip().startswith(("{", "["))):
            raise _unknown(name) from None  # it was never meant as JSON, so there is nothing to mend
        where = f"line {line_number + error.lineno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
        raise FormatError(f"{name} is not valid JSON ({where}). Mend it there, or export it again.") from None
