"""From a file's bytes to what it holds: unpack, decode, detect the format and read it all."""

import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.roleplay import pictures
from fireside.chat.roleplay.card_assets import CHARX_CARD
from fireside.chat.roleplay.fields import Document
from fireside.chat.roleplay.library import MAX_DOCUMENT_BYTES
from fireside.chat.transfer import large_json
from fireside.chat.transfer.decoding import decode_text, parse_json
from fireside.chat.transfer.importers import all_importers, cards, format_names
from fireside.chat.transfer.importers.base import Importer, ParsedFile
from fireside.chat.transfer.spool import Spool, size_of
from fireside.chat.transfer.user_folder import paths as user_folder
from fireside.chat.transfer.user_folder.reading import UserFolder
from fireside.invalid_value import explain

MAX_BYTES = 4 * 2**30
WHOLE_BYTES = 8 * 2**20  # larger JSON is read a conversation at a time
SPARE_BYTES, MAX_EXPANSION = 32 * 2**20, 100  # how far a ZIP may unpack; real exports grow about tenfold
MAX_MESSAGES = 100_000  # in one conversation, which is held in memory
_JPEG = b"\xff\xd8\xff"
_SUFFIX = re.compile(r"\.(jsonl?|lorebook)$", re.IGNORECASE)


@dataclass
class _Objects:
    """Those among a file's values, which an importer may go through more than once."""

    values: Iterable[Any]
    long_lists: set[str]  # where it expects spools

    def __iter__(self) -> Iterator[Document]:
        return (large_json.in_memory(each, but=self.long_lists) for each in self.values if isinstance(each, dict))


def read_file(name: str, data: bytes | IO[bytes], scratch: Path | None = None) -> ParsedFile:
    """With a folder for `scratch` files, little more than one conversation is in memory at a time."""
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    check_size(name, size := size_of(file))
    parsed = ParsedFile(conversations=Spool(scratch), library=Spool(scratch)) if scratch else ParsedFile()
    if is_zip(file):
        _read_zip(name, file, parsed, scratch)
    elif is_picture(file):
        if not _read_png(name, file.read(), parsed):
            raise FormatError(
                f"{name} is a picture with no character card in it. Sites that shrink or convert a picture lose its "
                "card, so download the original PNG."
            )
    elif scratch and size > WHOLE_BYTES:
        _read_values(name, large_json.read_values(name, file, _long_lists(*all_importers()), scratch), parsed)
    else:
        _read_document(name, file.read(), parsed)
    if not parsed.formats:
        raise _unknown(name)
    if any(len(each.messages) > MAX_MESSAGES for each in parsed.conversations):
        raise TooLargeError(f"A conversation in {name} has more than {MAX_MESSAGES:,} messages. Split it.")
    return parsed


def _unknown(name: str) -> FormatError:
    return FormatError(f"{name} holds nothing in a known format. Those are: {', '.join(format_names())}.")


def check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(f"{name} holds more than {MAX_BYTES >> 20:,} MB. Split it and import the parts.")


def is_zip(file: IO[bytes]) -> bool:
    """Some programs put a CHARX behind a JPEG of its portrait."""
    start = _start(file)
    found = start.startswith(b"PK") or (start.startswith(_JPEG) and zipfile.is_zipfile(file))
    file.seek(0)
    return found


def is_picture(file: IO[bytes]) -> bool:
    return pictures.is_picture(_start(file))


def _start(file: IO[bytes]) -> bytes:
    start = file.read(32)
    file.seek(0)
    return start


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"{name} cannot be unpacked ({error}). Unpack it yourself, or export it again.") from None


def _read_charx(name: str, file: IO[bytes], parsed: ParsedFile) -> bool:
    """False for any other ZIP."""
    with _unpacking(name):
        if is_card := CHARX_CARD in (bundle := zipfile.ZipFile(file)).namelist():
            cards.Cards(parsed, name).read_charx(bundle)
    return is_card


def _read_zip(name: str, file: IO[bytes], parsed: ParsedFile, scratch: Path | None) -> None:
    """Of the archives inside it only a CHARX is opened. A damaged file is skipped, unless no other is read."""

    def unpack(entry: zipfile.ZipInfo) -> bytes:
        with _unpacking(name):
            return bundle.read(entry)

    def read(entry: zipfile.ZipInfo) -> bool:
        path = entry.filename
        if not (scratch and entry.file_size > WHOLE_BYTES and _SUFFIX.search(path)):
            return _read_part(path, unpack(entry), parsed)
        with _unpacking(name), bundle.open(entry) as opened:
            values = large_json.read_values(path, opened, _long_lists(*all_importers()), scratch)
        return _read_values(path, values, parsed)

    if _read_charx(name, file, parsed):
        return
    with _unpacking(name):
        packed_size, bundle = size_of(file), zipfile.ZipFile(file)
        entries = [entry for entry in cards.files_in(bundle) if not is_ignored(entry.filename)]
        root = user_folder.find_root(name, [entry.filename for entry in entries])
        wanted = _wanted(bundle, entries, root)
    check_size(name, size := sum(entry.file_size for entry in wanted))  # zipfile yields no more than is declared
    if size > SPARE_BYTES + MAX_EXPANSION * packed_size:
        raise TooLargeError(f"{name} unpacks to over {MAX_EXPANSION} times its size. Unpack it, and import that.")
    parsed.skip("Other files in the ZIP", len(entries) - len(wanted))
    if root is not None:
        inside = {entry.filename.removeprefix(root): partial(unpack, entry) for entry in wanted}
        UserFolder(inside, parsed, _read_part).read()
        return
    first_error: Exception | None = None
    for entry in wanted:
        path, formats = entry.filename, parsed.formats.copy()
        try:
            if not read(entry):
                unknown = f"The file {path}, which is in no known format"
                parsed.skip(unknown if _SUFFIX.search(path) else "Other files in the ZIP")
        except (FormatError, TooLargeError) as error:
            parsed.skip(f"The file {path}: {error}")
            parsed.formats, first_error = formats, first_error or error
        if isinstance(parsed.library, Spool):
            check_size(name, parsed.library.size)  # a CHARX unpacks further
    if first_error and not parsed.formats:
        raise first_error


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
    if is_zip(file := io.BytesIO(data)):
        return _read_charx(name, file, parsed)
    if name.lower().endswith(".png"):
        return _read_png(name, data, parsed)
    try:
        return _read_document(name, data, parsed)
    except FormatError:
        if _SUFFIX.search(name):
            raise
        return False  # it only began as JSON does


def is_ignored(path: str) -> bool:
    """Hidden files, and the one in which SillyTavern keeps API keys."""
    name = PurePosixPath(path).name
    return path.startswith("__MACOSX/") or name.startswith(".") or name.lower() == "secrets.json"


def _read_document(name: str, data: bytes, parsed: ParsedFile) -> bool:
    return _read_values(name, _values(name, decode_text(data, name)), parsed)


def _read_values(name: str, values: list[Any] | Spool[Any], parsed: ParsedFile) -> bool:
    if not (matching := recognizing(value for value in values if isinstance(value, dict))):
        return False
    importer = max(matching, key=lambda each: len(each.__mro__))
    objects = _Objects(values, _long_lists(importer))
    parsed.skip("Entries that are not JSON objects", sum(not isinstance(value, dict) for value in values))
    path = PurePosixPath(name.replace("\\", "/"))
    try:
        importer(parsed, _SUFFIX.sub("", path.name), path.parent.parts).read(objects)
    except msgspec.ValidationError as error:
        raise FormatError(f"{name} is in {importer.name}'s format, but cannot be read: {explain(error)}.") from None
    return True


def recognizing(objects: Iterable[Document]) -> list[type[Importer]]:
    """Those that know one of the objects, or an item that it lists. Each spool is read once."""
    importers, found = all_importers(), set[type[Importer]]()
    by_key = {key: [each for each in importers if each.list_key == key] for key in {e.list_key for e in importers}}
    for document in objects:
        found.update(each for each in importers if each.recognizes(document))
        for key, listing in by_key.items():
            for item in document[key] if key and isinstance(document.get(key), list | Spool) else ():
                found.update(each for each in listing if isinstance(item, dict) and each.recognizes(item))
    return [each for each in importers if each in found]


def _long_lists(*importers: type[Importer]) -> set[str]:
    return {key for each in importers for key in (each.list_key, *each.long_lists) if key}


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
