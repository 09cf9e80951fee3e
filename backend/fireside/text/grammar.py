"""Writes grammars in llguidance's dialect of Lark."""

import json
import re
from collections.abc import Sequence
from typing import Any

from llguidance import LLMatcher, regex_to_lark
from llguidance.gbnf_to_lark import gbnf_to_lark

from fireside.errors import OptionError
from fireside.text.tokenizer import Tokenizer

Schema = dict[str, Any]

MAX_SCHEMA_CHARACTERS = 200_000  # the engine reads no other request while it compiles one
TEXT = "/(?s:.*)/"  # which holds no control token

_LARK_START = re.compile(r"(?m)^[ \t]*(%llguidance\b|[?!]?start[ \t]*:(?!:=))")  # GBNF may have a "start ::=" too
_GBNF_WORDS = re.compile(r'"(?:\\.|[^"\\])*"?|\[(?:\\.|[^\]\\])*\]?|#.*|[\w-]+')  # texts, classes, comments and names

# One spelling, as templates write JSON. Given the choice, a weak model writes whitespace without end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class SchemaError(OptionError):
    """A reply cannot be held to a schema, a pattern or a grammar."""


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
    _check(f"start: {rule}", "schema")
    return rule


def regex_rule(pattern: str) -> str:
    """The whole answer must match. As in JavaScript, digits and word characters are ASCII."""
    rule = f"/{regex_to_lark(pattern, 'dw')}/"
    _check(f"start: {rule}", "pattern")
    return rule


def choice_rule(choices: Sequence[str]) -> str:
    rule = " | ".join(map(quoted, choices))
    _check(f"start: {rule}", "list of choices")
    return rule


def grammar_rule(source: str) -> str:
    """`source` is a whole grammar, in llama.cpp's GBNF or in Lark."""
    check_size(source, "The grammar is")
    lark = source if _LARK_START.search(source) else _from_gbnf(source)
    _check(lark, "grammar")
    return f"%lark {{\n{lark}\n}}"


def check_size(rules: str, subject: str = "The schemas are") -> None:
    if len(rules) > MAX_SCHEMA_CHARACTERS:
        raise SchemaError(f"{subject} longer than {MAX_SCHEMA_CHARACTERS:,} characters. Send less.")


def _from_gbnf(source: str) -> str:
    source = _GBNF_WORDS.sub(lambda word: "start-rule-" if word[0] == "start" else word[0], source)  # Lark's root
    try:
        lark: str = gbnf_to_lark(source)
    except Exception as error:  # which is all that it raises
        raise SchemaError(f"The grammar is not valid GBNF: {' '.join(str(error).split())[:200]}. Mend it.") from None
    # Lark's lexer is greedy and GBNF has none. They agree where the whole grammar can be one terminal.
    regular = re.sub("(?m)^start:", "start: WHOLE_ANSWER_\nWHOLE_ANSWER_:", lark)
    return lark if LLMatcher.validate_grammar(regular) else regular


def _check(lark: str, kind: str) -> None:
    check_size(lark, f"The {kind} is")
    if lines := LLMatcher.validate_grammar(lark).splitlines():
        cause = next((line.removeprefix("error: ") for line in lines if line.startswith("error: ")), lines[0])
        cause = cause.rpartition("JSON schema: ")[2][:200]
        raise SchemaError(f"The {kind} cannot be enforced: {cause}. Mend or simplify it.")
