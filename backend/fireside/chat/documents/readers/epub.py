"""EPUB: a ZIP of HTML sections, which its package file lists in reading order."""

import io
import posixpath
import zipfile
from urllib.parse import unquote

from bs4 import BeautifulSoup

from fireside.chat.documents.errors import locked
from fireside.chat.documents.readers.html import decode_html, markdown
from fireside.chat.places import with_places

_ENCRYPTION = "META-INF/encryption.xml"


def read(name: str, data: bytes) -> str:
    book = zipfile.ZipFile(io.BytesIO(data))

    def attributes(path: str, tag: str, attribute: str) -> list[str]:
        return [str(each[attribute]) for each in BeautifulSoup(book.read(path), "xml").find_all(tag)]

    package = attributes("META-INF/container.xml", "rootfile", "full-path")[0]
    addresses = dict(zip(attributes(package, "item", "id"), attributes(package, "item", "href"), strict=True))
    sections = [
        posixpath.normpath(posixpath.join(posixpath.dirname(package), unquote(addresses[id])))
        for id in attributes(package, "itemref", "idref")
    ]
    encrypted = attributes(_ENCRYPTION, "CipherReference", "URI") if _ENCRYPTION in book.namelist() else []
    if set(map(unquote, encrypted)).intersection(sections):  # fonts are often listed there too, in any book
        raise locked(name, "DRM")
    return with_places("Section", enumerate((markdown(decode_html(name, book.read(path))) for path in sections), 1))
