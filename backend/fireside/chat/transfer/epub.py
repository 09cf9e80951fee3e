"""A story as an EPUB 3 book."""

import io
import uuid
import zipfile
from datetime import UTC, datetime

from fireside.chat.roleplay import pictures
from fireside.chat.transfer.story import Part, Story, heading
from fireside.chat.transfer.story_html import escaped

MEDIA_TYPE = "application/epub+zip"
PICTURE = (1000, 1500)

_XML = '<?xml version="1.0" encoding="utf-8"?>\n'
_CONTAINER = f"""{_XML}<container version="1.0" xmlns="urn:oasis:names:tc:opendocument:xmlns:container">
<rootfiles><rootfile full-path="book.opf" media-type="application/oebps-package+xml"/></rootfiles>
</container>"""
# No colours or fonts, which are for the reader's device to choose.
_STYLE = """
h1, h2, .cast { text-align: center; }
h1, h2 { margin: 2em 0 1.5em; font-weight: normal; }
p { margin: 0.4em 0; }
img { max-width: 100%; }
pre { white-space: pre-wrap; }
td, th { padding: 0.1em 0.5em; text-align: left; }
.cast div { display: inline-block; width: 9em; margin: 0.5em; vertical-align: bottom; }
.speaker { margin: 1.3em 0 0; font-size: 0.85em; page-break-after: avoid; }
.speaker strong { font-variant: small-caps; letter-spacing: 0.05em; }
.narration { margin: 1.3em 8%; font-style: italic; text-align: center; }
"""
_TYPES = {"xhtml": "application/xhtml+xml", "css": "text/css", "jpg": "image/jpeg"}


def as_epub(story: Story) -> bytes:
    files: dict[str, str | bytes] = {"style.css": _STYLE}

    def image(data: bytes) -> str:
        files[name := f"picture-{len(files)}.jpg"] = pictures.as_jpeg(data, PICTURE)
        return f'<img src="{name}" alt=""/>'

    def passage(part: Part) -> str:
        body = "".join(f"<p>{image(data)}</p>" for data in part.pictures) + part.html
        return heading(part) + (body if part.speaker else f'<div class="narration">{body}</div>')

    cast = (f"<div>{image(portrait) if portrait else ''}<p>{escaped(name)}</p></div>" for name, portrait in story.cast)
    pages = {"title.xhtml": (story.title, f'<h1>{escaped(story.title)}</h1><div class="cast">{"".join(cast)}</div>')}
    cover = next((name for name in files if name.endswith(".jpg")), None)
    for number, chapter in enumerate(story.chapters, start=1):
        title = f"Chapter {number}"
        pages[f"chapter-{number}.xhtml"] = title, "\n".join([f"<h2>{title}</h2>", *map(passage, chapter)])
    links = "".join(f'<li><a href="{name}">{escaped(title)}</a></li>' for name, (title, _) in pages.items())
    files |= {name: _page(*page) for name, page in pages.items()}
    files["nav.xhtml"] = _page("Contents", f'<nav epub:type="toc"><ol>{links}</ol></nav>')
    files["book.opf"] = _package(story, list(files), list(pages), cover)

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("mimetype", MEDIA_TYPE, zipfile.ZIP_STORED)  # first and plain, so that the format can be told
        for name, data in ({"META-INF/container.xml": _CONTAINER} | files).items():
            book.writestr(name, data)
    return buffer.getvalue()


def _page(title: str, body: str) -> str:
    return f"""{_XML}<!DOCTYPE html>
<html xmlns="http://www.w3.org/1999/xhtml" xmlns:epub="http://www.idpf.org/2007/ops">
<head><title>{escaped(title)}</title><link rel="stylesheet" href="style.css"/></head>
<body dir="auto">{body}</body>
</html>"""


def _package(story: Story, files: list[str], order: list[str], cover: str | None) -> str:
    """Its language is "und", the tag for one that is not known."""
    properties = {"nav.xhtml": ' properties="nav"', cover: ' properties="cover-image"'}
    items = (
        f'<item id="{name}" href="{name}" media-type="{_TYPES[name.rpartition(".")[2]]}"{properties.get(name, "")}/>'
        for name in files
    )
    return f"""{_XML}<package xmlns="http://www.idpf.org/2007/opf" version="3.0" unique-identifier="id">
<metadata xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:identifier id="id">{uuid.uuid5(uuid.NAMESPACE_URL, story.id).urn}</dc:identifier>
<dc:title>{escaped(story.title)}</dc:title>
<dc:language>und</dc:language>
<meta property="dcterms:modified">{datetime.fromtimestamp(story.updated, UTC):%Y-%m-%dT%H:%M:%SZ}</meta>
</metadata>
<manifest>{"".join(items)}</manifest>
<spine>{"".join(f'<itemref idref="{name}"/>' for name in order)}</spine>
</package>"""
