"""A RisuAI lorebook."""

from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import convert, pick
from fireside.chat.transfer.importers.lorebooks import Lorebooks, world_file

_ENTRY = {
    "keysecondary": "secondkey",
    "order": "insertorder",
    "probability": "activationPercent",
    "use_regex": "useRegex",
}


class Risu(Lorebooks):
    name = "Risu lorebook"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return item.get("type") == "risu" and isinstance(item.get("data"), list)

    def converted(self, item: Document) -> Document:
        return world_file(
            _entry(each) for each in convert(item["data"], list[Document]) if each.get("mode") != "folder"
        )


def _entry(source: Document) -> Document:
    return pick(source, "key", "comment", "content", "selective", **_ENTRY) | {
        "constant": source.get("alwaysActive") or source.get("mode") == "constant",
        "caseSensitive": look_up(source, "extentions.risu_case_sensitive"),  # Risu's own spelling
        "matchWholeWords": False,
    }
