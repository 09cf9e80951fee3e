"""Instruct templates, which say how turns are marked, and context templates, which arrange the system prompt."""

import re
from typing import Any

import msgspec

from fireside.chat.records import Layout
from fireside.chat.roleplay.fields import Document, Skip, one_line
from fireside.chat.roleplay.macros import Macros
from fireside.chat.transfer.decoding import without_nulls
from fireside.chat.transfer.importers.base import convert
from fireside.text.instruct import NAMES, Frame, Instruct

# What models use to mark turns. Older context templates hold the system turn's own.
_MARKER = re.compile(
    r"(?:<\|start_header_id\|>|<\|header_start\|>|<\|im_start\|>|<start_of_turn>|<\|turn>)(?:system|user)"
    r"|<[|｜][^<>\s]{1,40}>|<\w{1,20}\|>|</?s>|<(?:bos|eos|sop|start_of_turn|end_of_turn)>|<</?SYS>>"
    r"|\[/?(?:INST|SYSTEM_PROMPT)\]|\[gMASK\]"
)
_OTHER_MACRO = re.compile(r"\{\{(?!(?:name|user|char)\}\})[^{}]*\}\}", re.IGNORECASE)


class _Instruct(msgspec.Struct):
    input_sequence: str
    output_sequence: str
    input_suffix: str = ""
    output_suffix: str = ""
    separator_sequence: str = ""  # the older name of the last
    system_sequence: str = ""
    system_suffix: str = ""
    system_same_as_user: bool = False
    story_string_prefix: str | None = None
    story_string_suffix: str = ""
    system_sequence_prefix: str = ""  # the older names of those two
    system_sequence_suffix: str = ""
    first_input_sequence: str = ""
    last_input_sequence: str = ""
    first_output_sequence: str = ""
    last_output_sequence: str = ""
    user_alignment_message: str = ""
    stop_sequence: str = ""
    sequences_as_stop_strings: bool = True
    wrap: bool = True
    names_behavior: str = "force"
    names: bool = False  # the older way to say "always"
    activation_regex: str = ""


class _Context(msgspec.Struct):
    story_string: str
    example_separator: str = ""
    chat_start: str = ""
    use_stop_strings: bool = False
    names_as_stop_strings: bool = True
    story_string_position: int = 0
    trim_sentences: bool = False


def read_instruct(document: Document, name: str, skip: Skip) -> Instruct:
    known = {key: _sequence(value, skip) for key, value in document.items() if key in _Instruct.__struct_fields__}
    given = convert(without_nulls(known), _Instruct)
    newline = "\n" * given.wrap

    def opened(sequence: str) -> str:
        return sequence and sequence + newline

    def frame(before: str, after: str) -> Frame:
        return opened(before), after or newline

    system = None if given.system_same_as_user else frame(given.system_sequence, given.system_suffix)
    opening: Frame | None = None
    if given.story_string_prefix is not None:
        opening = opened(given.story_string_prefix), newline + given.story_string_suffix
        if _MARKER.match(given.story_string_suffix):  # a marker follows the text at once, as in other turns
            opening = opening[0], given.story_string_suffix
    elif given.system_sequence_prefix or not _MARKER.search(given.system_sequence + given.input_sequence):
        opening = opened(given.system_sequence_prefix), "\n" + opened(given.system_sequence_suffix)
    if given.names_behavior == "none" and not given.names:
        skip("An instruct template's setting of no names, in a group, where each turn needs its speaker's")
    if given.activation_regex:
        skip("An instruct template's activation regex: choose the template in a conversation's settings")
    fields = {
        "name": one_line(name),
        "user": frame(given.input_sequence, given.input_suffix),
        "assistant": frame(given.output_sequence, given.output_suffix or given.separator_sequence),
        "system": system,
        "opening": opening,
        "first_user": opened(given.first_input_sequence),
        "last_user": opened(given.last_input_sequence),
        "first_assistant": opened(given.first_output_sequence),
        "last_assistant": opened(given.last_output_sequence),
        "filler": given.user_alignment_message,
        "stop": _stop_strings(given),
        "always_names": given.names or given.names_behavior == "always",
    }
    return convert(fields, Instruct)


def read_context(document: Document, name: str, skip: Skip) -> Layout:
    given = convert(without_nulls(document), _Context)
    story, separator, start = (
        _MARKER.sub("", text) for text in (given.story_string, given.example_separator, given.chat_start)
    )
    if story != given.story_string:
        skip("Turn markers in a context template, since the prompt format writes those")
    if given.story_string_position:
        skip("A context template's position among the messages: it stays in the system prompt")
    if given.trim_sentences:
        skip("A context template's trimming of unfinished sentences")
    if not given.names_as_stop_strings:
        skip("A context template's setting that names do not end a turn")
    stop = [f"\n{text}"[:256] for text in dict.fromkeys((start, separator)) if text.strip() and "{{" not in text]
    fields = {
        "name": one_line(name),
        "parts": [{"name": "Story string", "text": story}],
        "example_separator": separator,
        "chat_start": start,
        "group_chat_start": start,
        "stop": stop * given.use_stop_strings,
    }
    return convert(fields, Layout)


def _sequence(value: Any, skip: Skip) -> Any:
    """A format is made once, so of the macros that depend on the story only the names can stand in it."""
    if not isinstance(value, str):
        return value

    def constant(macro: re.Match[str]) -> str:
        if macro[0].lower() in ("{{newline}}", "{{space}}", "{{noop}}", "{{trim}}") or macro[0].startswith("{{//"):
            return macro[0]
        skip(f"The macro {macro[0][:40]} in an instruct template")
        return ""

    return Macros({}).expand(_OTHER_MACRO.sub(constant, value))


def _stop_strings(given: _Instruct) -> list[str]:
    """Each sequence's first line, as far as it is the same for every speaker."""
    others = [given.input_sequence, given.output_sequence, given.system_sequence] * given.sequences_as_stop_strings
    stops = []
    for sequence in (given.stop_sequence, *others):
        if line := NAMES.split(sequence.strip().partition("\n")[0])[0].rstrip()[:255]:
            stops.append(line if _MARKER.match(line) or not (given.wrap or sequence.startswith("\n")) else f"\n{line}")
    return list(dict.fromkeys(stops))
