"""`{{char}}` and its kin. The same text in the same surroundings always gives the same result."""

import random
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from textwrap import dedent

from fireside.chat.roleplay import clock
from fireside.chat.roleplay.macro_syntax import Block, Call, Node, branches, parse, stripped
from fireside.chat.roleplay.variables import GLOBAL, Variables, is_true, spelled

MAX_EXPANSION = 1_000_000  # that macros may add to one text; further ones stay as typed

_READ_PER_WRITTEN = 100  # reading counts too, or a long value could be tested without end
_OLD_NAMES = re.compile(r"<(bot|char|user|group|charifnotgroup)>", re.IGNORECASE)
_CALL = re.compile(r"\s*(//|time(?=_utc)|\w+)\s*(::|:)?(.*)", re.DOTALL | re.IGNORECASE)
_SHORTHAND = re.compile(r"\s*([.$])([^\W\d_](?:[\w-]{0,200}[^\W_])?)\s*(\+\+|--|\|\|=?|\?\?=?|[-+=!<>]?=|[<>])?")
_VARIABLE = re.compile(r"(get|set|add|inc|dec|has|delete)(global)?var")
_OPERATIONS = {"get": "", "set": "=", "add": "+=", "inc": "++", "dec": "--", "delete": "="}
_DICE = re.compile(r"(?:(\d{0,2})d)?([1-9]\d{0,8})([+-]\d{1,9})?")
_COMMENT = re.compile(r"\{\{\s*comment[\s:](?:[^{}]|\{[^{}]*\}|\{\{[^{}]*\}\})*\}\}", re.IGNORECASE)
_TRIM = "\ud803"  # no stored text can hold a lone surrogate
_TRIMMED = re.compile(f"(?<!\n)\n*{_TRIM}[\n{_TRIM}]*")
_CHARACTERS = {"newline": "\n", "space": " ", "trim": _TRIM, "noop": ""}


@dataclass(frozen=True)
class Macros:
    names: Mapping[str, str]  # `char`, `user` and the like, in lower case
    texts: Mapping[str, str] = field(default_factory=dict)  # `description` and the like, which hold macros themselves
    seed: str = ""  # the story's, for `pick`
    moment: str = ""  # joins the seed for `random` and `roll`
    time: float = 0
    variables: Variables = field(default_factory=Variables)
    _expanded: dict[str, str] = field(default_factory=dict, init=False)

    def with_names(self, **names: str) -> "Macros":
        return replace(self, names={**self.names, **names})

    def dry_run(self) -> "Macros":
        """With a copy of the variables, so that these stay as they are."""
        return replace(self, variables=self.variables.copy())

    def expand(self, text: str, *, keep: str = "") -> str:
        """`keep` is "comment" for the reader, or "hidden_key" for a scan. An unknown macro stays as typed."""
        return self.expand_counting(text, keep)[0]

    def expand_counting(self, text: str, keep: str = "", escape: Callable[[str], str] = str) -> tuple[str, int]:
        """Also how many characters its macros wrote, with those that other macros then dropped."""
        text = _OLD_NAMES.sub(lambda old: f"{{{{{old[1].lower().replace('bot', 'char')}}}}}", text)
        text = text.replace("\r\n", "\n")
        if "{{" not in text:
            return text, 0
        expansion = _Expansion(self, keep, zlib.crc32(text.encode(errors="surrogatepass")))
        parts = (node if isinstance(node, str) else escape(expansion.text([node])) for node in parse(text))
        return _TRIMMED.sub("", "".join(parts)), expansion.written

    def constant(self, name: str) -> str | None:
        """What a macro with no arguments gives."""
        if name in self.names:
            return self.names[name]
        if name in self.texts:  # one level deep, so that a text cannot hold itself
            if name not in self._expanded:
                self._expanded[name] = replace(self, texts={}).expand(self.texts[name])
            return self._expanded[name]
        if name in clock.FORMATS:
            return clock.formatted(datetime.fromtimestamp(self.time), clock.FORMATS[name])
        return _CHARACTERS.get(name)


class _Expansion:
    """Of one text. Of a condition's branches only the chosen one is evaluated."""

    def __init__(self, macros: Macros, keep: str, checksum: int) -> None:
        self._macros, self._keep, self._checksum = macros, keep, checksum
        self.written = 0

    def text(self, nodes: Sequence[Node]) -> str:
        return "".join(
            node if isinstance(node, str) else self._call(node) if isinstance(node, Call) else self._block(node)
            for node in nodes
        )

    @property
    def _has_room(self) -> bool:
        return self.written < MAX_EXPANSION

    def _argument(self, nodes: Sequence[Node]) -> str:
        return self.text(nodes).replace(_TRIM, "")

    def _call(self, call: Call) -> str:
        value = self._shorthand(call) if self._has_room else None
        if value is None:
            source = self.text(call.parts)
            parts = _CALL.fullmatch(source.replace(_TRIM, "")) if self._has_room else None
            value = parts and self._evaluate(parts[1].lower(), parts[3] if parts[2] or parts[3] else None, call.place)
            if value is None:
                self.written += 10
                return f"{{{{{source}}}}}"
        self.written += len(value) + 10
        return value

    def _block(self, block: Block) -> str:
        if block.name == "//":
            return ""
        if not self._has_room:
            return self.text(block.body)
        body, argument = block.body, self._argument(block.argument).strip()
        if is_condition := block.name in ("if", "unless"):
            body = branches(body)[self._holds(argument) != (block.name == "if")]
        text = self.text(body) if block.keeps_whitespace else dedent(self.text(body)).strip()
        if is_condition or block.name == "trim":
            return text
        return self._evaluate(block.name, (f"{argument}::" if argument else "") + text.replace(_TRIM, ""), 0) or ""

    def _holds(self, condition: str) -> bool:
        """A variable or a macro may stand there without its braces."""
        subject = condition.removeprefix("!").strip()
        value = self._shorthand(Call([subject], 0))
        value = self._macros.constant(subject.lower()) if value is None else value
        self.written += 10 + len(value or "") // _READ_PER_WRITTEN
        return is_true(subject if value is None else value) != condition.startswith("!")

    def _shorthand(self, call: Call) -> str | None:
        """`{{.name}}`, `{{$name += 2}}` and so on."""
        first, *others = call.parts
        if not isinstance(first, str) or not (head := _SHORTHAND.match(first)):
            return None
        operation, operand = head[3] or "", stripped([first[head.end() :], *others])
        if operation in ("", "++", "--") and any(operand):
            return None
        return self._operate(GLOBAL * (head[1] == GLOBAL) + head[2], operation, lambda: self._argument(operand))

    def _operate(self, name: str, operation: str, operand: Callable[[], str]) -> str:
        self.written += len(self._macros.variables.get(name)) // _READ_PER_WRITTEN
        return self._macros.variables.operate(name, operation, operand)

    def _evaluate(self, name: str, argument: str | None, place: int) -> str | None:
        if name == "//":
            return ""
        if argument is None:
            return self._macros.constant(name)
        if variable := _VARIABLE.fullmatch(name):
            return self._variable(variable[1], GLOBAL * bool(variable[2]), argument)
        match name:
            case "comment":
                return None if self._keep == name else ""
            case "hidden_key":
                return argument if self._keep == name else ""
            case "reverse":
                return argument[::-1]
            case "newline" | "space" if re.fullmatch(r"\s*[0-9]{1,3}\s*", argument):
                return _CHARACTERS[name] * int(argument)
            case "random" | "pick":
                commas = (each.replace("\\,", ",").strip() for each in re.split(r"(?<!\\),", argument))
                choices = argument.split("::") if "::" in argument else list(commas)
                return self._dice(place, name).choice(choices)
            case "roll" if dice := _DICE.fullmatch(argument.replace(" ", "").lower()):
                roll = self._dice(place, name).randint
                return str(sum(roll(1, int(dice[2])) for _ in range(int(dice[1] or 1))) + int(dice[3] or 0))
            case "time":
                return clock.time_at(self._macros.time, argument)
            case "datetimeformat":
                return clock.formatted(datetime.fromtimestamp(self._macros.time), argument.strip())
            case "timediff":
                return clock.difference(*argument.partition("::")[::2])
        return None

    def _variable(self, verb: str, prefix: str, argument: str) -> str | None:
        name, colons, value = argument.partition("::")
        if bool(colons) != (verb in ("set", "add")):
            return None
        if verb == "has":
            return spelled(bool(self._macros.variables.get(prefix + name.strip())))
        return self._operate(prefix + name.strip(), _OPERATIONS[verb], lambda: value)

    def _dice(self, place: int, name: str) -> random.Random:
        moment = "" if name == "pick" else self._macros.moment
        return random.Random(f"{self._macros.seed} {moment} {self._checksum} {place}")


def unknown_macros(text: str, known: Collection[str]) -> list[str]:
    """The names of those that would stay as typed, where the macros `known` have values."""
    left = Macros(dict.fromkeys(known, "x")).expand(text)
    return list(dict.fromkeys(re.findall(r"\{\{\s*([/#]?\w{1,40})", left)))


def without_comments(text: str) -> str:
    """A stored message, as the model gets it."""
    return _COMMENT.sub("", text) if "{{" in text else text
