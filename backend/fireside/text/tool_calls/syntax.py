"""Finds how a model writes tool calls, by trying its template on some."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fireside.text.chat_template import ChatTemplate
from fireside.text.escaping import any_of
from fireside.text.messages import Message, Tool, ToolCall
from fireside.text.reasoning import HARMONY, ReasoningSyntax
from fireside.text.sandbox import TemplateFailure
from fireside.text.tokenizer import Tokenizer
from fireside.text.tool_calls.dialects import (
    Dialect,
    GemmaCall,
    HarmonyCall,
    JsonCall,
    MistralCall,
    PythonCall,
    XmlCall,
)

_DIALECTS = (
    *(JsonCall("arguments"), JsonCall("parameters"), XmlCall(), GemmaCall(), PythonCall()),
    *(MistralCall(has_id=False), MistralCall(has_id=True)),
)
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "Key."}}, "required": ["key"]}
_PROBE = Tool("probe", "Purpose.", _PARAMETERS)


class CallSyntax(NamedTuple):
    """A reply's calls are `opening`, single calls parted by `between`, and `closing`."""

    dialect: Dialect
    opening: str
    between: str | None  # None if there can be only one
    closing: str
    in_content: bool = False  # the template leaves calls out, so past ones are written into their message's text

    def tag(self, tokenizer: Tokenizer) -> str:
        """What `opening` begins with, if that is more than punctuation."""
        first = next(tokenizer.split(self.opening), "")
        if isinstance(first, str):
            return tag[0] if (tag := re.match(r"<[^<>]+>|\[\w+\]", first)) else ""
        return first.content

    def write(self, calls: Sequence[ToolCall]) -> str:
        assert isinstance(self.dialect, JsonCall | PythonCall)
        return self.opening + (self.between or "").join(map(self.dialect.write, calls)) + self.closing


HERMES = CallSyntax(JsonCall("arguments"), "<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>", True)
_LFM2 = CallSyntax(PythonCall(), "<|tool_call_start|>[", ", ", "]<|tool_call_end|>", True)


def find_call_syntax(template: ChatTemplate, reasoning: ReasoningSyntax, tokenizer: Tokenizer) -> CallSyntax | None:
    """None unless the template shows tools and results, and its calls are ones that we can read."""

    def render(*middle: Message) -> str:
        messages = [Message("user", "Question?"), *middle, Message("user", "More?")]
        try:
            return template.render(messages, tools=[_PROBE.declaration()])
        except TemplateFailure:
            return ""

    answer = Message("assistant", "Answer.")
    before = render(answer).partition(answer.content)[0].rstrip()
    turn_end = any_of(filter(None, map(tokenizer.spelling, tokenizer.end_ids)))

    def turn_with(count: int) -> str | None:
        calls = [ToolCall(str(index) * 9, "probe", {"key": "value"}, '{"key": "value"}') for index in range(count)]
        results = [Message("tool", "Result.", call_id=call.id) for call in calls]
        text = render(Message("assistant", "", calls=calls), *results, answer)
        turn, *later = re.split(turn_end, text.removeprefix(before), maxsplit=1)
        return turn.strip() if text.startswith(before) and "Purpose." in text and "Result." in "".join(later) else None

    if reasoning is HARMONY:
        return CallSyntax(HarmonyCall(), "", None, "")
    if (one := turn_with(1)) == "":
        if HERMES.opening in before:
            return HERMES
        return _LFM2 if "<|tool_call_start|>" in tokenizer.vocabulary.added else None
    for dialect in _DIALECTS:
        if len(around := re.split(dialect.sample, one or "")) == 2:
            several = re.split(dialect.sample, turn_with(2) or "")
            return CallSyntax(dialect, around[0], several[1] if len(several) == 3 else None, around[1])
    return None
