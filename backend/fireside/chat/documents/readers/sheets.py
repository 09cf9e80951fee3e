"""Excel's and OpenDocument's spreadsheets. Each sheet becomes CSV, with the saved results in place of formulas."""

import csv
import io

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError

from fireside.chat.documents.errors import locked
from fireside.chat.places import with_places


def read(name: str, data: bytes) -> str:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise locked(name) from None
    try:
        return with_places("Sheet", ((title, _csv(book.get_sheet_by_name(title))) for title in book.sheet_names))
    except CalamineError as error:
        raise MemoryError if "limit exceeded" in str(error) else error from None


def cell_text(value: object) -> str:
    """Excel shows 15 digits, which hides that 0.1 + 0.2 is not 0.3."""
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _csv(sheet: CalamineSheet) -> str:
    text = io.StringIO()
    rows = ([cell_text(value) for value in row] for row in sheet.to_python())
    csv.writer(text, lineterminator="\n").writerows(filter(any, rows))
    return text.getvalue()
