"""Fireside's own JSON export."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from fireside.chat.library_items import Record
from fireside.chat.presets import Defaults
from fireside.chat.records import Preset, QuickReply, Scripts
from fireside.chat.roleplay import library
from fireside.chat.roleplay.fields import Document
from fireside.chat.store.profiles import Profile
from fireside.chat.transfer import archive, pictures
from fireside.chat.transfer.archive import Archived
from fireside.chat.transfer.importers.base import Importer, convert
from fireside.chat.transfer.projects import ArchivedProject
from fireside.chat.transfer.spool import Spool
from fireside.errors import OptionError
from fireside.text.chat_format import parse_format_name

T = TypeVar("T")
HasSettings = TypeVar("HasSettings", Archived, ArchivedProject, Preset)

_LIBRARY = "lorebooks", "characters", "personas", "backgrounds"


class _Export(msgspec.Struct):
    conversations: Any
    presets: list[Preset] = []
    profile: Profile | None = None
    projects: list[ArchivedProject] = []
    scripts: Scripts = ()
    quick_replies: list[QuickReply] = []
    default_presets: Defaults = Defaults()


class Fireside(Importer):
    name = "Fireside"
    long_lists = ("conversations", *_LIBRARY)

    @staticmethod
    def recognizes(item: Document) -> bool:
        return item.get("format") == archive.FORMAT

    def read(self, objects: Iterable[Document]) -> None:
        for item in objects:
            if convert(item.get("version"), int) > archive.VERSION:
                raise msgspec.ValidationError("a newer Fireside wrote it, so upgrade this one")
            export = convert(item, _Export)
            super().read(_listed(export.conversations, Document))
            self.parsed.presets += map(self._with_usable_settings, export.presets)
            self.parsed.profile = export.profile or self.parsed.profile
            for project in export.projects:
                self.add_project(self._with_usable_settings(project))
            self.parsed.scripts += export.scripts
            self.parsed.quick_replies += export.quick_replies
            self.parsed.default_presets = export.default_presets
            for record in (each for kind in _LIBRARY for each in _listed(item.get(kind, []), Record)):
                self.parsed.library.append(library.validate(record, record.name, self.skip)._replace(keeps_id=True))

    def read_item(self, item: Document) -> None:
        archived = pictures.cleaned(convert(item, Archived), self.skip)
        self.parsed.conversations.append(self._with_usable_settings(archived))

    def _with_usable_settings(self, holder: HasSettings) -> HasSettings:
        settings = holder.settings
        try:
            settings = replace(settings, prompt_format=parse_format_name(settings.prompt_format))
        except OptionError:
            self.skip("The setting prompt_format, whose value cannot be used")
            settings = replace(settings, prompt_format=None)
        return replace(holder, settings=replace(settings, sampling=self.usable_sampling(settings.sampling)))


def _listed(value: Any, shape: type[T]) -> Iterator[T]:
    return (convert(each, shape) for each in (value if isinstance(value, Spool) else convert(value, list[Any])))
