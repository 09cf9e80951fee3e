"""PowerPoint's .pptx, with tables, the figures of charts and the speaker's notes."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from pptx import Presentation
from pptx.shapes.group import GroupShape
from pptx.slide import Slide

from fireside.chat.documents.readers.sheets import cell_text
from fireside.chat.places import with_places


def read(name: str, data: bytes) -> str:
    return with_places("Slide", enumerate(map(_slide_text, Presentation(io.BytesIO(data)).slides), 1))


def _slide_text(slide: Slide) -> str:
    lines = list(_lines(slide.shapes))
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text.strip():
        lines.append(f"Notes: {notes.text}")
    return "\n".join(line for line in lines if line.strip()).replace("\v", "\n")


def _lines(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if isinstance(shape, GroupShape):
            yield from _lines(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield from (" | ".join(cell.text for cell in row.cells) for row in shape.table.rows)
        elif shape.has_chart:
            yield from _chart_lines(shape.chart.element)


def _chart_lines(chart: Any) -> Iterator[str]:
    """From its XML, since the library knows no 3D, stock or surface chart."""
    shown = None
    epoch = date(1904, 1, 1) if chart.xpath("c:date1904[@val='1']") else date(1899, 12, 30)
    for series in chart.xpath(".//c:ser"):
        labels, values = _points(series, "c:cat | c:xVal"), _points(series, "c:val | c:yVal")
        if series.xpath("(c:cat | c:xVal)//c:formatCode[contains(., 'yy') or contains(., 'mmm')]"):
            labels = {index: str(epoch + timedelta(float(days))) for index, days in labels.items()}
        if labels != shown:
            yield " | ".join(["Chart", *(shown := labels).values()])
        figures = (_figure(values.get(index, "")) for index in labels or values)
        yield " | ".join(["".join(series.xpath("c:tx//c:v/text()")), *figures])


def _points(series: Any, path: str) -> dict[str, str]:
    """By index, since an empty cell has no point. Of nested categories, the first are the innermost."""
    points: dict[str, str] = {}
    for point in series.xpath(f"({path})//c:pt"):
        points.setdefault(point.get("idx"), point.findtext("{*}v") or "")
    return points


def _figure(saved: str) -> str:
    with suppress(ValueError):  # such as #N/A
        return cell_text(float(saved))
    return saved
