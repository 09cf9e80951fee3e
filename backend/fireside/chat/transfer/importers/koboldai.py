"""A save of KoboldAI or KoboldAI Lite. It is one running text, in which chat and instruct modes mark the turns."""

import re
from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.records import Draft, Role, Scene
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import Importer, Node, convert, pick
from fireside.chat.transfer.importers.lorebooks import add_lorebook, world_file
from fireside.chat.transfer.linking import Links

_CHAT_MODE = "3"
_TURN_MARK = re.compile(r"\{\{\[(INPUT|OUTPUT|SYSTEM)\]\}\}")
_END_MARK = re.compile(r"\{\{\[(?:INPUT|OUTPUT|SYSTEM)_END\]\}\}")
_ROLES: dict[str, Role] = {"INPUT": "user", "OUTPUT": "assistant", "SYSTEM": "system"}
_ENTRY = ("key", "keysecondary", "content", "comment", "selective", "constant", "probability")
_SAMPLING = {"typical": "typ_s", "repetition_penalty": "rep_pen", "max_tokens": "max_length"}


class _Settings(msgspec.Struct):
    opmode: str | int | None = None
    chatname: str | None = None
    chatopponent: str | None = None


class _Save(msgspec.Struct):
    prompt: str | None = None
    actions: list[str | None] = []
    actions_metadata: Any = None
    memory: str | None = None
    authorsnote: str | None = None
    worldinfo: list[Document] | None = None
    savedsettings: Document | None = None


class KoboldAI(Importer):
    name = "KoboldAI"

    @staticmethod
    def recognizes(item: Document) -> bool:
        return "gamestarted" in item

    def read_item(self, item: Document) -> None:
        save = convert(_as_first_version(item) if isinstance(item.get("actions"), dict) else item, _Save)
        text, note = "".join(filter(None, [save.prompt, *save.actions])), save.authorsnote or ""
        nodes = _turns(text, convert(save.savedsettings or {}, _Settings))
        sampling = pick(save.savedsettings or {}, "temperature", "top_p", "top_k", "min_p", **_SAMPLING)
        settings = self.settings(save.memory if nodes else "", sampling)
        self.skip("Texts that were undone or retried", bool(save.actions_metadata))
        books: tuple[str, ...] = ()
        if save.worldinfo:
            entries = (pick(each, *_ENTRY, disable="widisabled") for each in save.worldinfo)
            books = (add_lorebook(self, world_file(entries)),)
        identity = [text, save.memory, note]
        if not nodes:
            self.skip("A story's use of its world info, since a notepad has no lore", len(books))
            draft = Draft(paragraphs(save.memory, note and f"[Author's note: {note}]", text))
            self.add_conversation(identity, self.title, [], settings=settings, kind="notepad", draft=draft)
            return
        scene = convert({"note": {"text": note, "depth": 1}, "lorebooks": books}, Scene)
        chat = self.add_conversation(identity, self.title, nodes, settings=settings, scene=scene)
        self.parsed.links[chat.id] = Links(next((node.name for node in nodes if node.role == "user"), None))


def _as_first_version(save: Document) -> Document:
    """KoboldAI United's second interface keeps its actions and its world info in objects."""
    actions = convert(look_up(save, "actions.actions") or {}, dict[int, Document])
    return save | {
        "actions": [action.get("Selected Text") for _, action in sorted(actions.items(), key=lambda pair: pair[0])],
        "actions_metadata": any(action.get("Options") for action in actions.values()),
        "authorsnote": save.get("authornote"),
        "worldinfo": list(convert(look_up(save, "worldinfo_v2.entries") or {}, Document).values()),
    }


def _turns(text: str, settings: _Settings) -> list[Node]:
    """None for a story or an adventure."""
    turns: list[tuple[Role, str | None, str]]
    if str(settings.opmode).strip() == _CHAT_MODE:
        user = settings.chatname or "User"
        names = filter(None, [user, *(settings.chatopponent or "KoboldAI").split("||$||")])
        before, *parts = re.split(rf"(?m)^({'|'.join(map(re.escape, names))}): ?", text)
        turns = [
            ("user" if name == user else "assistant", name, said)
            for name, said in zip(parts[::2], parts[1::2], strict=True)
        ]
    else:
        before, *parts = _TURN_MARK.split(_END_MARK.sub("", text))
        turns = [(_ROLES[mark], None, said) for mark, said in zip(parts[::2], parts[1::2], strict=True)]
    if turns:
        turns.insert(0, ("system", None, before))
    kept = [turn for turn in turns if turn[2].strip()]
    return [
        Node(str(number), str(number - 1), role, said.strip(), name) for number, (role, name, said) in enumerate(kept)
    ]
