"""`{{char}}` and its kin. The same text in the same surroundings always gives the same result."""

import random
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

MAX_EXPANSION = 1_000_000  # that macros may add to one text; further ones stay as typed
MAX_NESTING = 8

_BRACES = re.compile(r"(\{\{(?!\{)|\}\})")
_OLD_NAMES = re.compile(r"<(bot|char|user)>", re.IGNORECASE)
_CALL = re.compile(r"\s*(//|\w+)\s*(::|:)?(.*)", re.DOTALL)
_DICE = re.compile(r"(?:(\d{0,2})d)?([1-9]\d{0,8})([+-]\d{1,9})?")
_COMMENT = re.compile(r"\{\{\s*comment\s*:[^{}]*\}\}", re.IGNORECASE)
_TRIM = "\ud803"  # no stored text can hold a lone surrogate
_TRIMMED = re.compile(f"(?<!\n)\n*{_TRIM}[\n{_TRIM}]*")
_CLOCK = {"weekday": "{0:%A}", "isotime": "{0:%H:%M}", "isodate": "{0:%Y-%m-%d}", "date": "{0:%B} {0.day}, {0.year}"}


@dataclass(frozen=True)
class Macros:
    names: Mapping[str, str]  # `char`, `user` and the like, in lower case
    texts: Mapping[str, str] = field(default_factory=dict)  # `description` and the like, which hold macros themselves
    seed: str = ""  # the story's, for `pick`
    moment: str = ""  # joins the seed for `random` and `roll`
    time: float = 0
    variables: dict[str, str] = field(default_factory=dict)  # `setvar` changes these
    overrides: Mapping[str, str] = field(default_factory=dict)  # variables that outrank those
    _expanded: dict[str, str] = field(default_factory=dict, init=False)

    def expand(self, text: str, *, keep: str = "") -> str:
        """`keep` is "comment" for the reader, or "hidden_key" for a scan. An unknown macro stays as typed."""
        return self.expand_counting(text, keep)[0]

    def expand_counting(self, text: str, keep: str = "") -> tuple[str, int]:
        """Also how many characters its macros wrote, with those that other macros then dropped."""
        text = _OLD_NAMES.sub(lambda old: "{{user}}" if old[1].lower() == "user" else "{{char}}", text)
        text = text.replace("\r\n", "\n")
        open_parts: list[list[str]] = [[]]
        room, checksum = MAX_EXPANSION, zlib.crc32(text.encode())
        for place, part in enumerate(_BRACES.split(text)):
            if part == "{{" and len(open_parts) <= MAX_NESTING:
                open_parts.append([])
            elif part == "}}" and len(open_parts) > 1:
                call = "".join(open_parts.pop())
                value = self._evaluate(call, f"{checksum} {place}", keep) if room > 0 else None
                room -= len(value or "") + 10
                open_parts[-1].append(f"{{{{{call}}}}}" if value is None else value)
            else:
                open_parts[-1].append(part)
        return _TRIMMED.sub("", "{{".join(map("".join, open_parts))), MAX_EXPANSION - room

    def _evaluate(self, call: str, place: str, keep: str) -> str | None:
        if not (parts := _CALL.fullmatch(call)):
            return None
        name, colons, argument = parts[1].lower(), parts[2], parts[3].replace(_TRIM, "")
        if name == "//":
            return ""
        if not (colons or argument):
            return self._constant(name)
        match name:
            case "comment":
                return None if keep == name else ""
            case "hidden_key":
                return argument if keep == name else ""
            case "reverse":
                return argument[::-1]
            case "random" | "pick":
                commas = (each.replace("\\,", ",").strip() for each in re.split(r"(?<!\\),", argument))
                choices = argument.split("::") if "::" in argument else list(commas)
                return self._dice(place, name).choice(choices)
            case "roll" if dice := _DICE.fullmatch(argument.replace(" ", "").lower()):
                roll = self._dice(place, name).randint
                return str(sum(roll(1, int(dice[2])) for _ in range(int(dice[1] or 1))) + int(dice[3] or 0))
            case "getvar":
                return self.overrides.get(argument.strip(), self.variables.get(argument.strip(), ""))
            case "setvar" if "::" in argument:
                variable, _, value = argument.partition("::")
                self.variables[variable.strip()] = value
                return ""
        return None

    def _constant(self, name: str) -> str | None:
        if name in self.names:
            return self.names[name]
        if name in self.texts:  # one level deep, so that a text cannot hold itself
            if name not in self._expanded:
                self._expanded[name] = replace(self, texts={}).expand(self.texts[name])
            return self._expanded[name]
        now = datetime.fromtimestamp(self.time)
        if name == "time":
            return f"{(now.hour - 1) % 12 + 1}:{now:%M} {'AM' if now.hour < 12 else 'PM'}"
        return _CLOCK[name].format(now) if name in _CLOCK else {"newline": "\n", "trim": _TRIM, "noop": ""}.get(name)

    def _dice(self, place: str, name: str) -> random.Random:
        return random.Random(f"{self.seed} {'' if name == 'pick' else self.moment} {place}")


def without_comments(text: str) -> str:
    """A stored message, as the model gets it."""
    return _COMMENT.sub("", text) if "{{" in text else text
