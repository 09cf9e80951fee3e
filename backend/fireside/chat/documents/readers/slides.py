"""PowerPoint's .pptx, with tables, the figures of charts and the speaker's notes."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
            with suppress(ValueError):  # the library knows no 3D, stock or surface chart
                for plot in shape.chart.plots:
                    yield " | ".join(["Chart", *plot.categories])
                    yield from (" | ".join([each.name, *map(cell_text, each.values)]) for each in plot.series)
