"""A chat-completion preset: prompts in an order, among markers for the cards, the lore and the story."""

from typing import Any

import msgspec

from fireside.chat.records import Layout
from fireside.chat.roleplay.fields import Document, Skip, look_up, one_line
from fireside.chat.roleplay.scripts import read_scripts
from fireside.chat.transfer.decoding import without_nulls
from fireside.chat.transfer.importers.base import convert

_SHARED_ORDER = "100001"  # the `character_id` of the order that is in use
_IN_CHAT = 1
_EFFORTS = {"min": "minimal", "low": "low", "medium": "medium", "high": "high", "max": "max"}
_NOT_ACTED_ON = {
    "assistant_prefill": "prefill",
    "assistant_impersonation": "prefill for impersonation",
    "send_if_empty": "text for an empty message",
    "continue_nudge_prompt": "continue nudge, since a reply goes on in place",
    "function_calling": "function calling",
    "enable_web_search": "web search",
}


class _Prompt(msgspec.Struct):
    identifier: str
    name: str = ""
    role: str = "system"
    content: str = ""
    injection_position: int = 0
    injection_depth: int = 4
    injection_order: int = 100
    injection_trigger: list[str] = []
    forbid_overrides: bool = False


class _Place(msgspec.Struct):
    identifier: str
    enabled: bool = True


class _Order(msgspec.Struct):
    character_id: int | str
    order: list[_Place]


class _Preset(msgspec.Struct):
    prompts: list[Document | None]
    prompt_order: list[_Order]
    wi_format: str = ""
    scenario_format: str = ""
    personality_format: str = ""
    new_chat_prompt: str = ""
    new_group_chat_prompt: str = ""
    new_example_chat_prompt: str = ""
    group_nudge_prompt: str = ""
    impersonation_prompt: str = ""
    reasoning_effort: str = ""


def is_chat_completion_preset(document: Document) -> bool:
    return document.keys() >= {"prompts", "prompt_order"}


def read_prompts(document: Document, name: str, skip: Skip) -> dict[str, Any]:
    """Fields of `Settings`. The preset's addresses and passwords are never read."""
    preset = convert(without_nulls(document), _Preset)
    prompts = {
        each.identifier: each for each in (convert(without_nulls(one), _Prompt) for one in preset.prompts if one)
    }
    orders = sorted(preset.prompt_order, key=lambda order: str(order.character_id) != _SHARED_ORDER)
    if not orders:
        raise msgspec.ValidationError("its prompt_order is empty")
    for key, what in _NOT_ACTED_ON.items():
        if document.get(key):
            skip(f"A chat-completion preset's {what}")
    if document.get("bias_preset_selected") not in (None, "", "Default (none)"):
        skip("A chat-completion preset's logit bias")
    parts, at_depth, place = [], [], "system"
    for listed in orders[0].order:
        if listed.identifier == "chatHistory":
            place = "end"
        elif (prompt := prompts.get(listed.identifier)) and listed.identifier != "dialogueExamples":
            part = _part(
                preset, prompt, listed.enabled, "depth" if prompt.injection_position == _IN_CHAT else place, skip
            )
            if part["place"] == "depth":
                at_depth.append((prompt.injection_order, part))
            elif part["text"]:
                parts.append(part)
    switches = {listed.identifier: listed.enabled for listed in orders[0].order}
    if not switches.get("chatHistory"):
        skip("A chat-completion preset's leaving out of the chat history")
    layout = {
        "name": one_line(name),
        "parts": parts + [part for _, part in sorted(at_depth, key=lambda pair: pair[0])],
        "examples": switches.get("dialogueExamples", False),
        "example_separator": preset.new_example_chat_prompt,
        "chat_start": preset.new_chat_prompt,
        "group_chat_start": preset.new_group_chat_prompt,
        "group_nudge": preset.group_nudge_prompt,
        "impersonation": preset.impersonation_prompt,
    }
    scripts = read_scripts(look_up(document, "extensions.regex_scripts"), skip)
    main, post_history = (prompts.get(identifier, _Prompt("")).content for identifier in ("main", "jailbreak"))
    return {
        "layout": msgspec.structs.replace(convert(layout, Layout), scripts=scripts),
        "system_prompt": main,
        "post_history": post_history,
        "reasoning_effort": _EFFORTS.get(preset.reasoning_effort),
    }


def _part(preset: _Preset, prompt: _Prompt, enabled: bool, place: str, skip: Skip) -> Document:
    role = prompt.role if prompt.role in ("user", "assistant") else "system"
    texts = {
        "charDescription": "{{description}}",
        "charPersonality": _if_given("personality", preset.personality_format),
        "scenario": _if_given("scenario", preset.scenario_format),
        "personaDescription": "{{persona}}",
        "worldInfoBefore": _if_given("wiBefore", preset.wi_format.replace("{0}", "{{wiBefore}}")),
        "worldInfoAfter": _if_given("wiAfter", preset.wi_format.replace("{0}", "{{wiAfter}}")),
    }
    if not prompt.forbid_overrides:  # or else no card's text takes its place
        main = "{{system}}" if prompt.content.strip() else "{{charPrompt}}"  # the first would bring Fireside's own
        texts |= {"main": main} if place == "system" else {"jailbreak": "{{postHistory}}"}
    if enabled and role != "system" and place == "system":
        skip("The roles of prompts before the chat history, which all join the system prompt")
    if enabled and prompt.injection_trigger:
        skip("Prompts' triggers: those for normal replies are always used, and the others are turned off")
        enabled = "normal" in prompt.injection_trigger
    text = texts.get(prompt.identifier, prompt.content)
    depth = prompt.injection_depth if place == "depth" else 0
    return {
        "name": one_line(prompt.name),
        "text": text,
        "enabled": enabled,
        "place": place,
        "depth": depth,
        "role": role,
    }


def _if_given(name: str, format: str) -> str:
    plain = f"{{{{{name}}}}}"
    return plain if format.strip() in ("", plain) else f"{{{{#if {name}}}}}{format}{{{{/if}}}}"
