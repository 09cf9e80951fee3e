"""Writes grammars in llguidance's dialect of Lark."""

import json
from typing import Any

from llguidance import LLMatcher

from fireside.errors import OptionError
from fireside.text.tokenizer import Tokenizer

Schema = dict[str, Any]

MAX_SCHEMA_CHARACTERS = 200_000  # the engine reads no other request while it compiles one
TEXT = "/(?s:.*)/"  # which holds no control token

# One spelling, as templates write JSON. Given the choice, a weak model writes whitespace without end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class SchemaError(OptionError):
    """A reply cannot be held to a schema."""


class Lark:
    """A grammar in the making. Its methods take and give expressions."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._rules: dict[str, str] = {}

    def rule(self, expression: str = "", name: str | None = None, *, lazy: bool = False) -> str:
        """Its name. A rule may be named first and filled in later. A `lazy` one ends at its first chance."""
        name = name or f"rule_{len(self._rules)}"
        self._rules[name] = f"{name}{'[lazy]' * lazy}: {expression or quoted('')}"
        return name

    def spelled(self, text: str) -> str:
        """A template's text, with its markers as the tokens that the model knows them by."""
        parts = self.tokenizer.split(text)
        return " ".join(quoted(part) if isinstance(part, str) else f"<[{part.id}]>" for part in parts)

    def source(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules.values()])


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def json_rule(schema: Schema, *, strict: bool, lenient: bool = False) -> str:
    """Unless `strict`, `oneOf` is read as `anyOf`. If `lenient`, keywords that cannot be enforced are passed over."""
    rule = "%json " + json.dumps(schema | {"x-guidance": _LAYOUT | {"lenient": lenient, "coerce_one_of": not strict}})
    check_size(rule)
    if problem := LLMatcher.validate_grammar(f"start: {rule}").partition("\n")[0]:
        raise SchemaError(
            f"The schema cannot be enforced: {problem.rpartition('JSON schema: ')[2][:200]}. Mend or simplify it."
        )
    return rule


def check_size(rules: str) -> None:
    if len(rules) > MAX_SCHEMA_CHARACTERS:
        raise SchemaError(f"The schemas are longer than {MAX_SCHEMA_CHARACTERS:,} characters. Shorten them.")
