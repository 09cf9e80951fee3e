"""A chat from Chub. It is SillyTavern's, except that a text may be wrapped in an object."""

from collections.abc import Iterable
from typing import Any

from fireside.chat.roleplay.fields import Document
from fireside.chat.transfer.importers.sillytavern import SillyTavern


class Chub(SillyTavern):
    name = "Chub"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "mes" in item and _flattened(item) != item

    def read(self, objects: Iterable[Document]) -> None:
        super().read([_flattened(line) for line in objects])


def _flattened(line: Document) -> Document:
    def text(value: Any) -> Any:
        return value.get("message", value) if isinstance(value, dict) else value

    if isinstance(line.get("swipes"), list):
        line = line | {"swipes": [text(swipe) for swipe in line["swipes"]]}
    return line | {"mes": text(line["mes"])} if "mes" in line else line
