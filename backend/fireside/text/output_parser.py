"""Parts a reply, as it comes, into reasoning, the answer and tool calls, wherever its tokens split."""

import re
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from fireside.engine_api.messages import TokenLogprobs
from fireside.text.escaping import any_of
from fireside.text.reasoning import State, Transitions
from fireside.text.stream import StopStrings, TextStream
from fireside.text.tokenizer import Tokenizer
from fireside.text.tool_calls.offer import CallFragment, CallParser, ToolOffer, are_objects

_FIRST_SYMBOL = 0xD800  # a marker's token stands in the text as a lone surrogate, which no text can hold
_BEFORE_ANSWER = ("opening", "after reasoning")


@dataclass
class Delta:
    """More of a reply. Each token is in exactly one delta, though its text may come later."""

    choice: int
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[TokenLogprobs] = field(default_factory=list)


class TextDelta(Delta):
    """Of the answer."""


class ReasoningDelta(Delta):
    """Its tokens include the markers around the reasoning."""


@dataclass
class ToolCallDelta(Delta):
    fragments: list[CallFragment] = field(default_factory=list)


@dataclass(frozen=True)
class OutputSyntax:
    tokenizer: Tokenizer
    state: State  # the first
    transitions: Transitions
    offer: ToolOffer | None = None
    continues: bool = False  # the prompt ends within the text of that state


class OutputParser:
    """The engine's text says how much has been released, and the ids say where control tokens stand in it."""

    def __init__(self, choice: int, syntax: OutputSyntax | None, prompt: Sequence[int], stop: Sequence[str]) -> None:
        """`stop` has the answer's stop strings, where the engine must not look for them because calls may follow."""
        self._choice, self._syntax = choice, syntax
        self._state: State = syntax.state if syntax else "answer"
        self._stop = StopStrings(stop)
        self._markers: dict[State, dict[str, State]] = {}
        self._symbols: dict[int, str] = {}
        self._calls = CallParser(syntax.offer) if syntax and syntax.offer else None
        self._unclaimed = self._held = self._reasoning = ""
        self._has_reasoning = bool(syntax and syntax.continues)
        self._waiting = deque[tuple[int, TokenLogprobs | None, int]]()  # tokens, each with the length of its text
        self._undecided: list[tuple[int, TokenLogprobs | None]] = []
        self._deltas: list[Delta] = []
        if syntax:
            self._detokenizer = TextStream(syntax.tokenizer, prompt, ())
            for state, markers in syntax.transitions.items():
                self._markers[state] = {self._symbolised(text, to): to for text, to in markers.items()}

    @property
    def made_calls(self) -> bool:
        return bool(self._calls and self._calls.is_complete)

    @property
    def stop_string(self) -> str | None:
        return self._stop.matched

    def push(self, text: str, token_ids: list[int], logprobs: list[TokenLogprobs]) -> list[Delta]:
        if self._is_plain() and not self._waiting:
            return [TextDelta(self._choice, text, token_ids, logprobs)]
        self._unclaimed += text
        for token, logprob in zip_longest(token_ids, logprobs):
            own_text = self._detokenizer.push(token) + (self._detokenizer.flush() if token in self._symbols else "")
            self._waiting.append((token, logprob, len(own_text)))
        while self._waiting and (self._is_plain() or self._waiting[0][2] <= len(self._unclaimed)):
            self._take_token()
        if self._is_plain():
            self._feed(self._claim(len(self._unclaimed)))
        return self._drain()

    def finish(self, *, ended_itself: bool) -> list[Delta]:
        while self._waiting:
            self._take_token()
        self._feed(self._claim(len(self._unclaimed)), is_last=True)
        self._place_tokens()
        if ended_itself and self._state == "reasoning":
            self._find_calls_in_reasoning()
        return self._drain()

    def _is_plain(self) -> bool:
        return self._state == "answer" and not (self._markers.get("answer") or self._calls)

    def _take_token(self) -> None:
        assert self._syntax
        token, logprob, length = self._waiting.popleft()
        text, tokenizer = self._claim(length), self._syntax.tokenizer
        if self.stop_string:
            return
        self._undecided.append((token, logprob))
        if token in self._symbols and not self._is_plain():
            if self._state == "header":  # its last token is not the answer's
                self._place_tokens()
            text = text.removesuffix(tokenizer.token_bytes(token).decode()) + self._symbols[token]
        elif self._state == "calls":
            text = text or tokenizer.spelling(token)
        self._feed(text)
        if not (self._state in _BEFORE_ANSWER and (self._held or not text)):
            self._place_tokens()

    def _claim(self, length: int) -> str:
        text, self._unclaimed = self._unclaimed[:length], self._unclaimed[length:]
        return text

    def _feed(self, text: str, is_last: bool = False) -> None:
        self._held += text
        while True:
            state = self._state
            self._held = held = self._held.lstrip() if state == "after reasoning" else self._held
            markers = self._markers.get(state, {})
            start, marker = _find(held, markers, is_last)
            if state in _BEFORE_ANSWER:
                if held[:start].strip() or (is_last and not marker):
                    self._state = "answer"
                    continue
                if not marker:
                    return
            else:
                shown = held[:start].rstrip().rstrip("\ufffd") if state == "reasoning" else held[:start]
                self._emit(shown, is_end=bool(marker) or is_last)
                if not marker or self.stop_string:
                    self._held = held[len(shown) :]
                    return
            self._state = markers[marker]
            self._held = held[start if self._state == "calls" else start + len(marker) :]

    def _emit(self, text: str, *, is_end: bool) -> None:
        if self._syntax:
            tokenizer, is_call = self._syntax.tokenizer, self._state == "calls"
            for token, symbol in self._symbols.items():
                shown = tokenizer.spelling(token) if is_call else tokenizer.token_bytes(token).decode()
                text = text.replace(symbol, shown)
        if self._state == "reasoning" and (text := text if self._has_reasoning else text.lstrip()):
            self._has_reasoning = True
            self._reasoning += text
            self._delta().text += text
        elif self._state == "answer" and (text := self._stop.push(text) + (self._stop.flush() if is_end else "")):
            self._delta().text += text
        elif self._state == "calls" and self._calls and isinstance(delta := self._delta(), ToolCallDelta):
            delta.fragments += self._calls.push(text)

    def _find_calls_in_reasoning(self) -> None:
        """Some models end with a call without first closing their reasoning. No grammar has held that one."""
        if self._syntax and (offer := self._syntax.offer):
            start, marker = _find(self._reasoning, offer.triggers(self._syntax.tokenizer), is_last=True)
            fragments = (calls := CallParser(offer)).push(self._reasoning[start:])
            if marker and calls.is_complete and are_objects(fragments):
                self._calls = calls
                self._deltas.append(ToolCallDelta(self._choice, fragments=fragments))

    def _place_tokens(self) -> None:
        for token, logprob in self._undecided:
            self._delta().token_ids.append(token)
            self._delta().logprobs += [logprob] if logprob else []
        self._undecided = []

    def _delta(self) -> Delta:
        kind = TextDelta if self._state == "answer" else ToolCallDelta if self._state == "calls" else ReasoningDelta
        if not (self._deltas and isinstance(self._deltas[-1], kind)):
            self._deltas.append(kind(self._choice))
        return self._deltas[-1]

    def _drain(self) -> list[Delta]:
        deltas, self._deltas = self._deltas, []
        return deltas

    def _symbolised(self, marker: str, target: State) -> str:
        """A tag that is also text begins calls in any spelling, as it does in their grammar."""
        assert self._syntax
        parts = []
        for part in self._syntax.tokenizer.split(marker):
            if isinstance(part, str) or not part.content.strip() or (target == "calls" and not part.special):
                parts.append(part if isinstance(part, str) else part.content)
            else:
                parts.append(self._symbols.setdefault(part.id, chr(_FIRST_SYMBOL + len(self._symbols))))
        return "".join(parts)


def _find(text: str, markers: Collection[str], is_last: bool) -> tuple[int, str | None]:
    """The first marker and its place, or else the place from which one may yet grow."""
    for start in re.finditer(any_of({marker[0] for marker in markers}), text):
        rest = text[start.start() :]
        if whole := next((marker for marker in markers if rest.startswith(marker)), None):
            return start.start(), whole
        if not is_last and any(marker.startswith(rest) for marker in markers):
            return start.start(), None
    return len(text), None
