"""A `.conversation.json` from LM Studio's `conversations` folder."""

from typing import Any

import msgspec

from fireside.chat.prompt.message_text import paragraphs
from fireside.chat.records import Draft
from fireside.chat.roleplay.fields import Document, look_up
from fireside.chat.transfer.importers.base import FILES, TOOL_CALLS, Importer, Node, Timestamp, convert, pick

_SAMPLING = {
    "top_k": "topKSampling",
    "top_p": "topPSampling",
    "min_p": "minPSampling",
    "repetition_penalty": "repeatPenalty",
    "max_tokens": "maxPredictedTokens",
}


class _Part(msgspec.Struct, rename="camel"):
    type: str = "text"
    text: str | None = None
    is_structural: bool | None = None  # the template's own markup


class _Step(msgspec.Struct, kw_only=True):
    content: list[_Part] | None = None
    style: Any = None


class _Version(_Step, rename="camel"):
    role: str
    steps: list[_Step] | None = None
    sender_info: Any = None


class _Message(msgspec.Struct, rename="camel"):
    versions: list[_Version]
    currently_selected: int | None = None


class _Field(msgspec.Struct):
    key: str
    value: Any = None


class _Conversation(msgspec.Struct, rename="camel"):
    messages: list[_Message]
    name: str | None = None
    created_at: Timestamp = None
    pinned: bool | None = None
    system_prompt: str | None = None
    client_input: str | None = None


class LMStudio(Importer):
    name = "LM Studio"

    @staticmethod
    def recognizes(item: Document) -> bool:
        listed = item["messages"] if isinstance(item.get("messages"), list) else []
        return "perChatPredictionConfig" in item or any(look_up(message, "versions") for message in listed)

    def read_item(self, item: Document) -> None:
        chat = convert(item, _Conversation)
        nodes, leaf = [], None
        for number, message in enumerate(each for each in chat.messages if each.versions):
            nodes += [self._node(f"{number}.{index}", leaf, each) for index, each in enumerate(message.versions)]
            leaf = f"{number}.{min(max(message.currently_selected or 0, 0), len(message.versions) - 1)}"
        fields = convert(look_up(item, "perChatPredictionConfig.fields") or [], list[_Field])
        config = {each.key.rpartition(".")[2]: _value(each.value) for each in fields}
        self.skip("Notes on a conversation", bool(item.get("notes")))
        created = self.time(chat.created_at)
        below = self.folders.index("conversations") + 1 if "conversations" in self.folders else 0
        folder = " / ".join(self.folders[below:])
        self.add_conversation(
            [created or [node.content for node in nodes]],
            chat.name,
            nodes,
            leaf,
            created=created,
            pinned=bool(chat.pinned),
            project=self.project(folder, folder),
            draft=Draft(chat.client_input or ""),
            settings=self.settings(
                config.get("systemPrompt") or chat.system_prompt, pick(config, "temperature", **_SAMPLING)
            ),
        )

    def _node(self, id: str, parent: str | None, version: _Version) -> Node:
        texts: dict[bool, list[str]] = {True: [], False: []}  # by whether it is reasoning
        for step in version.steps or [version]:
            parts = [part for part in step.content or [] if not part.is_structural]
            self.skip(FILES, sum(part.type == "file" for part in parts))
            self.skip(TOOL_CALLS, sum(part.type not in ("file", "text") for part in parts))
            texts[look_up(step.style, "type") == "thinking"].append("".join(part.text or "" for part in parts))
        model = convert(look_up(version.sender_info, "senderName") or "", str) or None
        role = self.role(version.role)
        return Node(id, parent, role, paragraphs(*texts[False]), model=model, reasoning=paragraphs(*texts[True]))


def _value(value: Any) -> Any:
    """A setting that can be turned off is an object."""
    return (value.get("value") if value.get("checked") else None) if isinstance(value, dict) else value
