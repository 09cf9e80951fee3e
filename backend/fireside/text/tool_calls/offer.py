"""The calls that one reply may make: their grammar, and a parser that reads them as they come."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

import msgspec

from fireside.text.grammar import TEXT, Lark, check_size, quoted
from fireside.text.messages import Tool
from fireside.text.tokenizer import Tokenizer
from fireside.text.tool_calls.dialects import HarmonyCall, JsonCall
from fireside.text.tool_calls.parameters import Parameters
from fireside.text.tool_calls.scanner import Scanner
from fireside.text.tool_calls.syntax import CallSyntax


class CallFragment(NamedTuple):
    """More of a call's arguments, which add up to JSON. The first fragment of each call has its name."""

    call: int
    name: str | None
    arguments: str


def are_objects(fragments: Iterable[CallFragment]) -> bool:
    """Whether the arguments of each call add up to a JSON object."""
    try:
        for _, parts in groupby(fragments, lambda each: each.call):
            msgspec.json.decode("".join(each.arguments for each in parts), type=dict)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


class ToolOffer:
    def __init__(self, tools: Sequence[Tool], syntax: CallSyntax, *, required: bool, parallel: bool) -> None:
        self.parameters = {tool.name: Parameters(tool) for tool in tools}
        check_size("".join(each.json for each in self.parameters.values()))
        self.syntax = syntax if parallel else syntax._replace(between=None)
        self.required = required

    def triggers(self, tokenizer: Tokenizer) -> list[str]:
        """The texts that show a call to have begun."""
        dialect = self.syntax.dialect
        if isinstance(dialect, HarmonyCall):
            return [" to=functions."]
        if isinstance(dialect, JsonCall) and not self.syntax.tag(tokenizer):
            return [self.syntax.opening + dialect.start(name) for name in self.parameters]
        return [self.syntax.tag(tokenizer) or self.syntax.opening]

    def calls(self, lark: Lark) -> str:
        """An expression for calls alone."""
        call = self._call(lark)
        return f"{lark.spelled(self.syntax.opening)} {call} {self._after_first(lark, call)}"

    def text_or_calls(self, lark: Lark) -> str:
        """Any text, until the model begins a call. From then on it can only finish a valid one."""
        syntax, triggers = self.syntax, self.triggers(lark.tokenizer)
        token = lark.tokenizer.vocabulary.added.get(triggers[0])
        if token and token.special:
            return f"{TEXT} | {TEXT}? {self.calls(lark)}"
        call = self._call(lark)
        if isinstance(syntax.dialect, JsonCall) and not syntax.tag(lark.tokenizer):
            rests = list(map(syntax.dialect.rest, self.parameters.values()))
        else:
            rests = [f"{lark.spelled(syntax.opening.removeprefix(triggers[0]))} {call}"]
        leads = (lark.rule(f"{TEXT} {quoted(trigger)}", lazy=True) for trigger in triggers)
        first = " | ".join(f"{lead} {rest}" for lead, rest in zip(leads, rests, strict=True))
        return f"{TEXT} | ({first}) {self._after_first(lark, call)}"

    def _call(self, lark: Lark) -> str:
        return lark.rule(
            " | ".join(lark.rule(self.syntax.dialect.rule(lark, each)) for each in self.parameters.values())
        )

    def _after_first(self, lark: Lark, call: str) -> str:
        more = "" if self.syntax.between is None else f"({lark.spelled(self.syntax.between)} {call})*"
        return f"{more} {lark.spelled(self.syntax.closing)}"


class CallParser:
    def __init__(self, offer: ToolOffer) -> None:
        self.is_complete = False  # it has read a call, and is not within another
        self._scanner = Scanner()
        self._fragments = self._read(offer)

    def push(self, text: str) -> list[CallFragment]:
        self._scanner.text += text
        return list(iter(self._fragments.__next__, None))

    def _read(self, offer: ToolOffer) -> Iterator[CallFragment | None]:
        dialect = offer.syntax.dialect
        for index in count():
            while (name := (yield from self._scanner.take(dialect.head))[1]) not in offer.parameters:
                pass
            self.is_complete = False
            yield CallFragment(index, name, "")
            for text in dialect.read_arguments(self._scanner, offer.parameters[name]):
                if text != "":
                    yield None if text is None else CallFragment(index, None, text)
            self.is_complete = True
