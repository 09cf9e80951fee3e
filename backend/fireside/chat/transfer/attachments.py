"""The text of a file that is attached to a message."""

from fireside.chat.errors import FormatError
from fireside.chat.roleplay import pictures
from fireside.chat.transfer.decoding import decode_text

_DOCUMENTS = {b"%PDF-": "a PDF", b"{\\rtf": "an RTF document", b"PK\3\4": "an Office document or a ZIP"}


def attachment_text(data: bytes, name: str) -> str:
    """A PDF or an RTF file may well decode, but its source is not the document."""
    if pictures.is_picture(data):
        raise FormatError(f"{name} is a picture, and only text files can be attached. Describe it in words instead.")
    for signature, kind in _DOCUMENTS.items():
        if data[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(signature):
            raise FormatError(f"{name} is {kind}, and only text files can be attached. Save or paste it as plain text.")
    text = decode_text(data, name)
    if text.count("\0") > 1 + len(text) // 100:
        raise FormatError(f"{name} is not a text file, and only text files can be attached.")
    return text
