"""The lines of a document's text that say where in the file it stands, such as `[Page 12]`. Replies cite these."""

import re
from collections.abc import Iterable
from typing import Literal

PLACE = re.compile(r"^\[((?:Page|Slide|Section) \d{1,9}|Sheet .{1,100})\]$\n*", re.MULTILINE)


def with_places(unit: Literal["Page", "Slide", "Section", "Sheet"], parts: Iterable[tuple[int | str, str]]) -> str:
    """Each part is a number or name, and its text. Empty ones are left out."""
    return "\n\n".join(f"[{unit} {label}]\n{text.strip()}" for label, text in parts if text.strip())
