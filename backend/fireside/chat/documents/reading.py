"""From an attached file's bytes to the text that the model gets."""

import io
import re
import zipfile
from importlib import import_module

from fireside.chat.documents.errors import locked
from fireside.chat.errors import FormatError, TooLargeError
from fireside.chat.transfer.decoding import decode_text
from fireside.chat.transfer.isolation import run_isolated

MAX_FILE_BYTES = 100 * 2**20
MAX_CHARACTERS = 10_000_000

_PDF = re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-")
_RTF = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{\\rtf")
_ZIP, _OLE = b"PK\3\4", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_BY_ZIP_ENTRY = {
    r"word/document\d*\.xml": "word",
    r"ppt/presentation\.xml": "slides",
    r"xl/workbook\.(xml|bin)": "sheets",
    r"META-INF/container\.xml": "epub",
}
_NEVER_TEXT = (".pdf", ".docx", ".pptx", ".xlsx", ".ods", ".epub")
_OPEN_DOCUMENT_SHEETS = b"application/vnd.oasis.opendocument.spreadsheet"


def document_text(name: str, data: bytes) -> str:
    if data.startswith((_ZIP, _OLE)) or _markup_reader(name, data):
        return run_isolated(_read_document, name, data)
    if name.lower().endswith(_NEVER_TEXT):  # such as an empty download, or a site's error page
        raise _damaged(name)
    text = decode_text(data, name)
    if text.count("\0") > 1 + len(text) // 100:
        raise _unknown(name)
    return _within_limit(name, text)


def _read_document(name: str, data: bytes) -> str:
    try:
        reader = _container_reader(name, data) if data.startswith((_ZIP, _OLE)) else _markup_reader(name, data)
        text: str = import_module(f"{__package__}.readers.{reader}").read(name, data)
    except (FormatError, MemoryError, ImportError):
        raise
    except Exception:  # the libraries have no common error, and let their parsers' own through
        raise _damaged(name) from None
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "").strip()
    if not text:
        raise FormatError(f"{name} has no text in it. If it holds pictures, attach those.")
    return _within_limit(name, text)


def _markup_reader(name: str, data: bytes) -> str | None:
    """HTML goes by its name, so that source which is pasted, or saved as anything else, stays source."""
    if _PDF.match(data) or (name.lower().endswith(".pdf") and b"%PDF-" in data[:1024]):
        return "pdf"
    if _RTF.match(data):
        return "rtf"
    return "html" if name.lower().endswith((".html", ".htm", ".xhtml")) else None


def _container_reader(name: str, data: bytes) -> str:
    if data.startswith(_OLE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise locked(name)
        if name.lower().endswith((".xls", ".xlsx")):
            return "sheets"
        raise FormatError(f"{name} is in one of Office's old formats. Save it as .docx, .pptx or PDF.")
    bundle = zipfile.ZipFile(io.BytesIO(data))
    entries = bundle.namelist()
    for pattern, reader in _BY_ZIP_ENTRY.items():
        if any(re.fullmatch(pattern, entry) for entry in entries):
            return reader
    if "mimetype" in entries and bundle.read("mimetype").startswith(_OPEN_DOCUMENT_SHEETS):
        return "sheets"
    raise _unknown(name)


def _within_limit(name: str, text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise TooLargeError(f"{name} has more than {MAX_CHARACTERS:,} characters. Split it, and attach the parts.")
    return text


def _damaged(name: str) -> FormatError:
    return FormatError(f"{name} is damaged or incomplete. Open it, and save or download it again.")


def _unknown(name: str) -> FormatError:
    return FormatError(
        f"{name} is not a kind of file that can be attached. Save it as text, PDF, .docx, .pptx, a spreadsheet, "
        "RTF, HTML or EPUB."
    )
