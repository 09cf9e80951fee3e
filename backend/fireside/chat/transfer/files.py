"""From a file's bytes to what it holds: unpack, decode, detect the format and read it all."""

import io
import json
import lzma
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import Any, Protocol

import msgspec

from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.roleplay import pictures
from fireside.chat.transfer.decoding import decode_text, parse_json
from fireside.chat.transfer.importers import cards, chatgpt, exllama, exui, fireside, lorebooks, open_webui, sillytavern
from fireside.chat.transfer.importers.base import ParsedFile

MAX_BYTES = 512 * 2**20
_JPEG = b"\xff\xd8\xff"
_PICTURES = (pictures.PNG, _JPEG, b"RIFF", b"GIF8")


class Importer(Protocol):
    """`values` are the objects of a file: its one object, the items of its array, or its lines."""

    NAME: str

    def recognizes(self, values: list[Any]) -> bool: ...

    def read(self, values: list[Any], title: str, parsed: ParsedFile) -> None: ...


# A card may have a `chat` key, so cards come before Open WebUI. ExLlama's format has no required key, so it is last.
IMPORTERS: tuple[Importer, ...] = (fireside, cards, lorebooks, chatgpt, open_webui, exui, sillytavern, exllama)
_KNOWN = ", ".join(importer.NAME for importer in IMPORTERS)


def read_file(name: str, data: bytes) -> ParsedFile:
    check_size(name, len(data))
    parsed = ParsedFile()
    if _is_zip(data):
        _read_zip(name, data, parsed)
    elif not data.startswith(_PICTURES):
        _read_document(name, data, parsed)
    elif not (data.startswith(pictures.PNG) and cards.read_png(name, data, parsed)):
        raise FormatError(
            f"{name} is a picture with no character card in it. Sites that shrink or convert a picture lose its card, "
            "so download the original PNG."
        )
    if not parsed.formats:
        raise _unknown(name)
    return parsed


def _unknown(name: str) -> FormatError:
    return FormatError(f"{name} holds nothing in a known format. Those are: {_KNOWN}.")


def check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError(f"{name} holds more than {MAX_BYTES >> 20} MB. Split it and import the parts.")


def _is_zip(data: bytes) -> bool:
    """Some programs put a CHARX behind a JPEG of its portrait."""
    return data.startswith(b"PK") or (data.startswith(_JPEG) and zipfile.is_zipfile(io.BytesIO(data)))


def _read_zip(name: str, data: bytes, parsed: ParsedFile, *, is_inner: bool = False) -> bool:
    """Of the archives inside it only a CHARX is opened."""
    try:
        bundle = zipfile.ZipFile(io.BytesIO(data))
        if cards.CHARX_CARD in bundle.namelist():
            cards.read_charx(name, bundle, parsed)
            return True
        if is_inner:
            return False
        entries = [entry for entry in cards.files_in(bundle) if not _is_litter(entry.filename)]
        is_chatgpt = any(entry.filename.endswith("conversations.json") for entry in entries)  # with pictures galore
        suffixes = (".json", ".jsonl") if is_chatgpt else (".json", ".jsonl", ".png", ".charx")
        wanted = [entry for entry in entries if entry.filename.lower().endswith(suffixes)]
        check_size(name, sum(entry.file_size for entry in wanted))  # zipfile yields no more than is declared
        documents = [(entry.filename, bundle.read(entry)) for entry in wanted]
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError) as error:
        raise FormatError(f"{name} cannot be unpacked ({error}). Unpack it yourself, or export it again.") from None
    others = len(entries) - len(wanted) + sum(not _read_part(*document, parsed) for document in documents)
    parsed.skip("Other files in the ZIP", others)
    return True


def _read_part(name: str, data: bytes, parsed: ParsedFile) -> bool:
    check_size("The ZIP", sum(len(found.record.picture or b"") for found in parsed.library))
    if _is_zip(data):
        return _read_zip(name, data, parsed, is_inner=True)
    if name.lower().endswith(".png"):
        return data.startswith(pictures.PNG) and cards.read_png(name, data, parsed)
    return _read_document(name, data, parsed)


def _is_litter(path: str) -> bool:
    return path.startswith("__MACOSX/") or PurePosixPath(path).name.startswith(".")


def _read_document(name: str, data: bytes, parsed: ParsedFile) -> bool:
    values = _values(name, decode_text(data, name))
    objects = [value for value in values if isinstance(value, dict)]
    importer = next((importer for importer in IMPORTERS if objects and importer.recognizes(objects)), None)
    if not importer:
        return False
    parsed.skip("Entries that are not JSON objects", len(values) - len(objects))
    try:
        importer.read(objects, PurePosixPath(name.replace("\\", "/")).stem, parsed)
    except msgspec.ValidationError as error:
        raise FormatError(f"{name} is in {importer.NAME}'s format, but cannot be read: {error}.") from None
    parsed.note_format(importer.NAME)
    return True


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
        if not (name.lower().endswith((".json", ".jsonl")) or text.lstrip().startswith(("{", "["))):
            raise _unknown(name) from None  # it was never meant as JSON, so there is nothing to mend
        where = f"line {line_number + error.lineno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
        raise FormatError(f"{name} is not valid JSON ({where}). Mend it there, or export it again.") from None
