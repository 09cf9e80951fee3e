"""SillyTavern's presets of five kinds, alone or several in one file, and its regex scripts and quick replies."""

import re
from typing import Any, Literal

import msgspec

from fireside.chat.ids import stable_id
from fireside.chat.records import MAX_NAME, Preset, PresetKind, Prose, QuickReply, Settings
from fireside.chat.roleplay import layouts
from fireside.chat.roleplay.fields import Document, look_up, one_line
from fireside.chat.roleplay.scripts import is_script, read_scripts
from fireside.chat.transfer.decoding import without_nulls
from fireside.chat.transfer.importers.base import Importer, convert
from fireside.chat.transfer.importers.presets.chat_completion import is_chat_completion_preset, read_prompts
from fireside.chat.transfer.importers.presets.samplers import is_sampler_preset, read_sampling
from fireside.chat.transfer.importers.presets.templates import read_context, read_instruct

_SECTIONS = ("preset", "instruct", "context", "sysprompt")  # of a master export
_OF_MESSAGES_AND_LORE = ("role", "id", "uid", "key", "keys", "messages")  # which may have a name and a content too


class _SystemPrompt(msgspec.Struct):
    content: Prose
    post_history: Prose = ""


class _Button(msgspec.Struct):
    label: str = ""
    message: Prose = ""
    is_hidden: bool = msgspec.field(default=False, name="isHidden")


class _Buttons(msgspec.Struct, rename="camel"):
    qr_list: list[_Button]
    disable_send: bool = False


class Presets(Importer):
    name = "SillyTavern preset"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return bool(_kind(item) or _sections(item))

    def read_item(self, item: Document) -> None:
        name = item["name"] if isinstance(item.get("name"), str) and item["name"].strip() else self.title
        if kind := _kind(item):
            self._add(name, kind, self._fields(kind, item, name))
            if kind == "instruct" and item.get("system_prompt"):  # where older releases kept it
                self._add(name, "system_prompt", {"system_prompt": item["system_prompt"]})
        elif sections := _sections(item):
            self.skip("Reasoning templates, since Fireside finds a model's own", "reasoning" in item)
            self.skip("The text that replies start with", bool(look_up(item, "srw.value")))
            self.add_combined(name, sections)
        else:
            raise msgspec.ValidationError("it is not a preset")

    def add_combined(self, name: str, presets: list[Document]) -> None:
        fields: dict[str, Any] = {}
        for preset in presets:
            if kind := _kind(preset):
                fields |= self._fields(kind, preset, str(preset.get("name") or preset.get("preset") or name))
        self._add(name, "whole", fields)

    def _fields(self, kind: PresetKind, preset: Document, name: str) -> dict[str, Any]:
        match kind:
            case "instruct":
                return {"instruct": read_instruct(preset, name, self.skip)}
            case "context":
                return {
                    "layout": read_context(preset, name, self.skip),
                    "stop_at_newline": preset.get("single_line") is True,
                }
            case "system_prompt":
                given = convert(without_nulls(preset), _SystemPrompt)
                self.skip(
                    "An empty system prompt, in whose place a scene has Fireside's own", not given.content.strip()
                )
                return {"system_prompt": given.content, "post_history": given.post_history}
        sampling = {"sampling": self.settings("", read_sampling(preset, self.skip)).sampling}
        if kind == "sampler":
            self.skip(
                "Regex scripts in a sampler preset: import them alone",
                bool(look_up(preset, "extensions.regex_scripts")),
            )
            return sampling
        return sampling | read_prompts(preset, name, self.skip)

    def _add(self, name: str, kind: PresetKind, fields: dict[str, Any]) -> None:
        settings = msgspec.json.decode(msgspec.json.encode(fields), type=Settings)  # as it will be read back
        for macro in layouts.unknown_macros_in(settings):
            self.skip(f"The macro {{{{{macro}}}}}, which stays as it is typed")
        self.parsed.presets.append(Preset(stable_id(kind, name, settings), one_line(name) or "Unnamed", settings, kind))


class RegexScripts(Importer):
    name = "SillyTavern regex script"
    recognizes = staticmethod(is_script)

    def read_item(self, item: Document) -> None:
        if not is_script(item):
            raise msgspec.ValidationError("it is not a regex script")
        self.parsed.scripts += read_scripts([item], self.skip)


class QuickReplies(Importer):
    name = "SillyTavern quick replies"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "qrList" in item

    def read_item(self, item: Document) -> None:
        buttons = convert(item, _Buttons)
        for button in (each for each in buttons.qr_list if each.message.strip()):
            if re.match(r"\s*/", button.message):
                self.skip("Quick replies that run slash commands")
                continue
            label = one_line(button.label or button.message[:MAX_NAME])
            action: Literal["insert", "send"] = "insert" if buttons.disable_send else "send"
            shown_in: Literal["none", "scenes"] = "none" if button.is_hidden else "scenes"
            id = stable_id(label, button.message)
            self.parsed.quick_replies.append(QuickReply(id, label, button.message, action, shown_in))


def _kind(item: Document) -> PresetKind | None:
    kinds: dict[PresetKind, bool] = {
        "chat_completion": is_chat_completion_preset(item),
        "instruct": item.keys() >= {"input_sequence", "output_sequence"},
        "context": "story_string" in item,
        "sampler": is_sampler_preset(item),
        "system_prompt": item.keys() >= {"name", "content"} and item.keys().isdisjoint(_OF_MESSAGES_AND_LORE),
    }
    return next((kind for kind, fits in kinds.items() if fits), None)


def _sections(item: Document) -> list[Document]:
    return [item[name] for name in _SECTIONS if isinstance(item.get(name), dict) and _kind(item[name])]
