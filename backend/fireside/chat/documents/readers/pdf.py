"""PDF, by PDFium. Pages are numbered by their position in the file, as a viewer counts them."""

from contextlib import closing

import pypdfium2 as pdfium
from pypdfium2 import raw

from fireside.chat.documents.errors import locked
from fireside.chat.errors import FormatError
from fireside.chat.places import with_places

STAMP_CHARACTERS = 40  # a scan may carry a page number or its app's name as text
_PICTURE_NOTE = "(This page is a picture, which was not read.)"
_CLEANED = {0x02: None, 0xFFFE: None, ord("\r"): None}  # the first two are PDFium's hyphen at the end of a line


def read(name: str, data: bytes) -> str:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise locked(name) from None
        raise
    pages = [_page_text(document, index) for index in range(len(document))]
    if any(pages) and all(page.endswith(_PICTURE_NOTE) for page in pages if page):
        raise FormatError(f"{name} is a scan, with no text. Run it through OCR, or attach its pages as pictures.")
    return with_places("Page", enumerate(pages, 1))


def _page_text(document: pdfium.PdfDocument, index: int) -> str:
    if document.get_formtype():  # what was filled in lies above the page, until it is made a part of it
        with closing(document[index]) as page:
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    with closing(document[index]) as page:
        text: str = page.get_textpage().get_text_bounded().translate(_CLEANED).strip()
        is_picture = len(text) < STAMP_CHARACTERS and _is_mostly_pictures(page)
    return f"{text}\n{_PICTURE_NOTE}" if is_picture else text


def _is_mostly_pictures(page: pdfium.PdfPage) -> bool:
    bounds = (picture.get_bounds() for picture in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    return bool(area > page.get_width() * page.get_height() / 4)
