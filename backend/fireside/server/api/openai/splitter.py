"""Parts a reply, as it comes, into reasoning, content and tool calls."""

import re
import secrets
from collections.abc import Callable, Sequence

from fireside.server.api.openai.responses import CallDelta, Delta, FunctionDelta
from fireside.text.chat_format import REASONING_TAGS
from fireside.text.escaping import any_of

THINK, END_THINK = REASONING_TAGS

_CALL_HEAD = re.compile(r'\{"name": "([^"]+)", "\w+": ')
_JSON_MARK = re.compile(r'\\.?|["{}]', re.DOTALL)


class Splitter:
    """Each state takes what it can from the text that is held, and names the next state if there is one.

    The grammar holds calls to one spelling, so they need no checking here.
    """

    def __init__(self, triggers: Sequence[str], *, is_free: bool, is_reasoning: bool) -> None:
        """A trigger begins the calls: anywhere in a reply that `is_free`, and otherwise only in place of content."""
        self._triggers = triggers
        self._is_free = is_free
        self._state: Callable[[], None] = self._reasoning if is_reasoning else self._opening
        self._held = ""
        self._is_last = False
        self._delta = Delta()
        self._has_reasoning = self._has_content = self._follows_reasoning = self._in_string = False
        self._calls = self._depth = 0

    @property
    def is_between_calls(self) -> bool:
        return self._state == self._call_head and self._calls > 0

    def push(self, text: str, *, last: bool = False) -> Delta:
        self._held += text
        self._is_last, self._delta = last, Delta()
        state = None
        while state != self._state:
            state = self._state
            state()
        return self._delta

    def _opening(self) -> None:
        begun = self._held.lstrip()
        if begun.startswith(THINK):
            self._held, self._state = begun.removeprefix(THINK), self._reasoning
        elif self._is_last or not THINK.startswith(begun):
            self._state = self._content

    def _reasoning(self) -> None:
        end, marker = self._find([END_THINK, *(self._triggers if self._is_free else ())])
        words = self._held[:end].rstrip()
        self._delta.reasoning_content = (words if self._has_reasoning else words.lstrip()) or None
        self._has_reasoning |= bool(words)
        self._held = self._held[end:].removeprefix(END_THINK) if marker else self._held[len(words) :]
        if marker:
            self._follows_reasoning, self._state = True, self._content

    def _content(self) -> None:
        if self._follows_reasoning and not self._has_content:
            self._held = self._held.lstrip()
        end, marker = self._find(self._triggers)
        if not self._is_free and (self._has_content or self._held[:end].strip()):
            end, marker = len(self._held), None
        text = self._held[:end]
        if self._has_content or text.strip() or (self._is_last and not marker):
            self._delta.content, self._held = text or None, self._held[end:]
            self._has_content = True
        if marker:
            self._state = self._call_head

    def _call_head(self) -> None:
        if head := _CALL_HEAD.search(self._held):
            id = f"call_{secrets.token_hex(12)}"
            self._delta.tool_calls.append(CallDelta(self._calls, FunctionDelta("", head[1]), id, "function"))
            self._calls += 1
            self._held, self._state = self._held[head.end() :], self._arguments

    def _arguments(self) -> None:
        end = len(self._held)
        for mark in _JSON_MARK.finditer(self._held):
            if mark[0] == "\\":  # what it escapes is still to come
                end = mark.start()
            elif mark[0] == '"':
                self._in_string = not self._in_string
            elif mark[0] in "{}" and not self._in_string:
                self._depth += 1 if mark[0] == "{" else -1
                if not self._depth:
                    end, self._state = mark.end(), self._call_head
                    break
        text, self._held = self._held[:end], self._held[end:]
        if self._delta.tool_calls:
            self._delta.tool_calls[-1].function.arguments += text
        elif text:
            self._delta.tool_calls.append(CallDelta(self._calls - 1, FunctionDelta(text)))

    def _find(self, markers: Sequence[str]) -> tuple[int, str | None]:
        """The first marker and its place, or else the place from which one may yet grow."""
        held = self._held
        for start in re.finditer(any_of({marker[0] for marker in markers}), held):
            rest = held[start.start() :]
            if whole := next((marker for marker in markers if rest.startswith(marker)), None):
                return start.start(), whole
            if not self._is_last and any(marker.startswith(rest) for marker in markers):
                return start.start(), None
        return len(held), None
