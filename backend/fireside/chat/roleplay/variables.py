"""What macros do with variables. Values are text, and an empty one counts as not set."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

GLOBAL = "$"  # begins the name of a global variable, which is kept with the others

_NUMBER = re.compile(r"\s*[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[+-]?\d{1,2})?\s*", re.ASCII | re.IGNORECASE)
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


@dataclass(frozen=True)
class Variables:
    stored: Mapping[str, str] = field(default_factory=dict)  # as the story has set them
    changed: dict[str, str] = field(default_factory=dict)
    sets_defaults: bool = False  # as a card does, which is read for every prompt and must not undo the story

    def get(self, name: str) -> str:
        return self.changed.get(name, self.stored.get(name, ""))

    def copy(self) -> "Variables":
        return Variables(self.stored, dict(self.changed), self.sets_defaults)

    def operate(self, name: str, operation: str, operand: Callable[[], str]) -> str:
        """What `{{.name operation operand}}` gives. The operand is evaluated only if it is needed."""
        value = self.get(name)
        match operation:
            case "=":
                given = operand()
                if not (self.sets_defaults and name in self.stored):
                    self.changed[name] = given
                return ""
            case "+=" | "-=":
                self._add(name, operand(), operation[0])
                return ""
            case "++" | "--":
                self._add(name, "1", operation[0])
                return self.get(name)
            case "||" | "??" | "||=" | "??=" if not (is_true(value) if operation[0] == "|" else value):
                value = operand()
                if operation.endswith("="):
                    self.changed[name] = value
            case "==" | "!=":
                return spelled((value == operand()) == (operation == "=="))
            case ">" | ">=" | "<" | "<=":
                left, right = _number(value), _number(operand())
                return spelled(left is not None and right is not None and _COMPARISONS[operation](left, right))
        return value

    def _add(self, name: str, operand: str, sign: str) -> None:
        """Text that is no number is appended."""
        left, right = _number(self.get(name)), _number(operand)
        if left is not None and right is not None:
            self.changed[name] = f"{left + right if sign == '+' else left - right:.15g}"
        elif sign == "+":
            self.changed[name] = self.get(name) + operand


def is_true(value: str) -> bool:
    return value.strip().lower() not in ("", "false", "0", "off", "no")


def spelled(truth: bool) -> str:
    return "true" if truth else "false"


def _number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text) else None if text.strip() else 0.0
