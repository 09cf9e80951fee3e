"""Schemas, patterns, choices and grammars, under the names that vLLM, llama.cpp and SGLang give them."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from fireside.chat.transfer.decoding import parse_json
from fireside.server.api.errors import ApiError, blaming
from fireside.text.grammar import Schema, SchemaError, choice_rule, grammar_rule, json_rule, regex_rule


class StructuredOutputs(Struct, frozen=True):
    json: Schema | str | None = None
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    structural_tag: Any = None  # refused


class Constraints(Struct, frozen=True, kw_only=True):
    structured_outputs: StructuredOutputs | None = None
    json_schema: Schema | str = ""
    guided_json: Schema | str = ""
    regex: str = ""
    guided_regex: str = ""
    guided_choice: list[str] = []
    grammar: str = ""
    grammar_string: str = ""
    guided_grammar: str = ""
    ebnf: str = ""


def answer_rule(request: Constraints, format_rule: str | None = None) -> str | None:
    """What the answer must fit, or None for free text. `format_rule` is from the API's own field for a format.

    An empty field is absent, and two may say the same: SillyTavern sends both kinds.
    """
    rules = {format_rule: "the response format"} if format_rule else {}
    for holder, prefix in (request, ""), (request.structured_outputs, "structured_outputs."):
        for name, write in _WRITERS.items():
            if value := getattr(holder, name, None):
                with blaming(param := prefix + name):
                    rules.setdefault(write(value), param)
                if len(rules) > 1:
                    raise ApiError(f"{' and '.join(rules.values())} both constrain the answer. Send one.", param)
    if request.structured_outputs and not rules:  # as with a misspelt key, or a list of no choices
        raise ApiError(
            "structured_outputs holds no constraint. Give json, regex, choice or grammar.", "structured_outputs"
        )
    return next(iter(rules), None)


def _schema_rule(schema: Schema | str) -> str:
    try:
        value = parse_json(schema) if isinstance(schema, str) else schema
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise SchemaError("A schema must be a JSON object, or the text of one.")
    return json_rule(value, strict=False)


def _refuse_tag(_: object) -> str:
    raise SchemaError("structural_tag is not supported. Use tools, or a grammar.")


_WRITERS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(["json", "json_schema", "guided_json"], _schema_rule),
    **dict.fromkeys(["regex", "guided_regex"], regex_rule),
    **dict.fromkeys(["choice", "guided_choice"], choice_rule),
    **dict.fromkeys(["grammar", "grammar_string", "guided_grammar", "ebnf"], grammar_rule),
    "json_object": lambda _: _schema_rule({"type": "object"}),
    "structural_tag": _refuse_tag,
}
