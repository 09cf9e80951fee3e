"""HTML as Markdown, which keeps headings, lists and tables. Word and EPUB come through here too."""

import warnings

from bs4 import BeautifulSoup, UnusualUsageWarning
from bs4.dammit import EncodingDetector
from markdownify import ATX, MarkdownConverter

from fireside.chat.errors import FormatError
from fireside.chat.transfer.decoding import decode_text

# Not all of `head`: lxml leaves newer elements such as `main` there when a page has no `body` tag.
_UNSEEN = "title, script, style, template, svg, [hidden]"
_MAX_INLINE_DEPTH, _MAX_DEPTH = 100, 150
_INLINE = {"a", "b", "big", "em", "font", "i", "nobr", "small", "span", "strong", "tt", "u"}


def read(name: str, data: bytes) -> str:
    """A page that only a script fills is given as its source."""
    source = decode_html(name, data)
    return markdown(source) or source


def decode_html(name: str, data: bytes) -> str:
    """Unicode comes before what the page declares, since an editor that converts it leaves the declaration."""
    try:
        return decode_text(data, name)
    except FormatError:
        if not (declared := EncodingDetector.find_declared_encoding(data, is_html=True)):
            raise
        return data.decode("cp1252" if declared == "iso-8859-1" else declared, "replace")  # as browsers do


def markdown(source: str) -> str:
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(source, "lxml")
    for unseen in page.select(_UNSEEN):
        unseen.decompose()
    for picture in page.select("img"):
        picture.replace_with(f"(Picture: {picture['alt']})" if picture.get("alt") else "")
    _limit_depth(page)
    converter = MarkdownConverter(
        heading_style=ATX,
        bullets="-",
        strip=["a", "b", "strong", "i", "em"],
        sup_symbol="^",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return converter.convert_soup(page).strip()


def _limit_depth(page: BeautifulSoup) -> None:
    """Unclosed tags nest, and the converter recurses. Inline ones go first, to leave room for lists and tables."""
    depths = {id(page): 0}
    for tag in page.select("*"):
        depths[id(tag)] = depth = depths[id(tag.parent)] + 1
        if tag.name in _INLINE and depth > _MAX_INLINE_DEPTH:
            tag.unwrap()
        elif depth > _MAX_DEPTH:
            tag.insert_before("\n")
            tag.unwrap()
