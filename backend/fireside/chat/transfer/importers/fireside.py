"""Fireside's own JSON export."""

from typing import TypeVar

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
from fireside.errors import OptionError
from fireside.text.chat_format import parse_format_name

HasSettings = TypeVar("HasSettings", Archived, ArchivedProject, Preset)


class _Export(msgspec.Struct):
    conversations: list[Document]
    presets: list[Preset] = []
    profile: Profile | None = None
    projects: list[ArchivedProject] = []
    scripts: Scripts = ()
    quick_replies: list[QuickReply] = []
    default_presets: Defaults = Defaults()
    lorebooks: list[Record] = []
    characters: list[Record] = []
    personas: list[Record] = []
    backgrounds: list[Record] = []


class Fireside(Importer):
    name = "Fireside"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return item.get("format") == archive.FORMAT

    def read(self, objects: list[Document]) -> None:
        for item in objects:
            if convert(item.get("version"), int) > archive.VERSION:
                raise msgspec.ValidationError("a newer Fireside wrote it, so upgrade this one")
            export = convert(item, _Export)
            super().read(export.conversations)
            self.parsed.presets += map(self._with_usable_settings, export.presets)
            self.parsed.profile = export.profile or self.parsed.profile
            self.parsed.projects |= {each.id: self._with_usable_settings(each) for each in export.projects}
            self.parsed.scripts += export.scripts
            self.parsed.quick_replies += export.quick_replies
            self.parsed.default_presets = export.default_presets
            for record in (*export.lorebooks, *export.characters, *export.personas, *export.backgrounds):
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
