"""Writes the Lark that holds a reply to a response format or to valid tool calls."""

import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from llguidance import LLMatcher

from fireside.server.api.openai.errors import ApiError
from fireside.server.api.openai.requests import Function, ResponseFormat, Schema
from fireside.server.api.openai.splitter import END_THINK, THINK
from fireside.text.tokenizer import Tokenizer
from fireside.text.tool_calls import CallSyntax

MAX_SCHEMA_CHARACTERS = 200_000  # the engine reads no other request while it compiles one

# One spelling, as templates write JSON. Given the choice, a weak model writes whitespace without end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ANY_OBJECT = {"type": "object"}
_NO_ARGUMENTS: Schema = {"properties": {}}
_PLAIN_KEYWORDS = {"type", "properties", "required", "title", "description", "$schema", "$defs", "definitions"}

Thinking = Literal["no", "maybe", "begun"]


class Offer(NamedTuple):
    """The calls that a reply may make."""

    functions: Sequence[Function]
    syntax: CallSyntax
    required: bool
    several: bool


def json_rule(wanted: ResponseFormat) -> str | None:
    """None for free text."""
    if wanted.type != "json_schema":
        return _json(_ANY_OBJECT) if wanted.type == "json_object" else None
    if not wanted.json_schema or wanted.json_schema.schema is None:
        raise ApiError("A json_schema response format needs json_schema.schema.", "response_format")
    rule = _json(wanted.json_schema.schema)
    _check_size(rule, "response_format")
    if problem := _problem_with(rule):
        raise ApiError(f"The schema cannot be enforced: {problem}. Mend or simplify it.", "response_format")
    return rule


def reply_grammar(content: str | None, offer: Offer | None, thinking: Thinking, tokenizer: Tokenizer) -> str | None:
    """`content` is a rule from `json_rule`. Reasoning, which comes first, is free."""
    if not (content or offer):
        return None
    rules = ["TEXT: /(?s:.*)/"]
    if offer:
        rules += _call_rules(offer, tokenizer)
    if offer and not (content or offer.required):
        return "\n".join([*rules, *_calls_after_text(offer, tokenizer)])
    bodies = ["calls"] if offer and offer.required else filter(None, [content, offer and "calls"])
    rules.append(f"thought[lazy]: TEXT {_quoted(END_THINK)}")
    thought = r"thought /[ \n]{1,2}/?"
    before = {"no": "", "maybe": f"({_spelled(THINK, tokenizer)} {thought})?", "begun": thought}[thinking]
    return "\n".join([*rules, f"start: {before} ({' | '.join(bodies)})"])


def _call_rules(offer: Offer, tokenizer: Tokenizer) -> list[str]:
    syntax, names = offer.syntax, [function.name for function in offer.functions]
    rules = [
        f"calls: {_spelled(syntax.opening, tokenizer)} call {_after_first(offer, tokenizer)}",
        "call: " + " | ".join(f"{_quoted(syntax.head(name))} rest_{index}" for index, name in enumerate(names)),
        *(f'rest_{index}: {_arguments(function)} "}}"' for index, function in enumerate(offer.functions)),
    ]
    _check_size("".join(rules), "tools")
    return rules


def _calls_after_text(offer: Offer, tokenizer: Tokenizer) -> list[str]:
    """Any text, until the model begins a call. From then on it can only finish a valid one."""
    syntax = offer.syntax
    if syntax.hidden_id is not None:
        return ["start: TEXT | TEXT? calls"]
    if syntax.tag:
        rest = _spelled(syntax.opening.removeprefix(syntax.tag), tokenizer)
        leads = {syntax.tag: f"{rest} call"}
    else:
        heads = syntax.triggers([function.name for function in offer.functions])
        leads = {head: f"rest_{index}" for index, head in enumerate(heads)}
    first = " | ".join(f"lead_{index} {rest}" for index, rest in enumerate(leads.values()))
    return [
        f"start: TEXT | ({first}) {_after_first(offer, tokenizer)}",
        *(f"lead_{index}[lazy]: TEXT {_quoted(trigger)}" for index, trigger in enumerate(leads)),
    ]


def _after_first(offer: Offer, tokenizer: Tokenizer) -> str:
    between = offer.syntax.between if offer.several else None
    more = "" if between is None else f"({_spelled(between, tokenizer)} call)*"
    return f"{more} {_spelled(offer.syntax.closing, tokenizer)}"


def _arguments(function: Function) -> str:
    """Unless it is strict, a schema is enforced as far as it can be, since agents bring tools of every kind."""
    schema = function.parameters or _NO_ARGUMENTS
    if schema.get("type", "object") != "object":
        raise ApiError(f"The parameters of {function.name} must be a schema of type object.", "tools")
    rule = _json(_closed(schema) | _ANY_OBJECT, lenient=not function.strict)
    _check_size(rule, "tools")
    problem = _problem_with(rule)
    if problem and function.strict:
        raise ApiError(f"The parameters of {function.name} cannot be enforced: {problem}. Drop strict.", "tools")
    return _json(_ANY_OBJECT) if problem else rule


def _closed(schema: Schema) -> Schema:
    """Few schemas forbid the arguments that they do not list, but a function that is given one fails."""
    listed, required = schema.get("properties"), schema.get("required", [])
    is_plain = schema.keys() <= _PLAIN_KEYWORDS and isinstance(listed, dict) and isinstance(required, list)
    is_whole = is_plain and all(isinstance(name, str) and name in schema["properties"] for name in required)
    return schema | {"additionalProperties": False} if is_whole else schema


def _json(schema: Schema, lenient: bool = False) -> str:
    return "%json " + json.dumps(schema | {"x-guidance": _LAYOUT | {"lenient": lenient}})


def _problem_with(rule: str) -> str:
    problem = LLMatcher.validate_grammar(f"start: {rule}").partition("\n")[0]
    return problem.rpartition("JSON schema: ")[2][:200]


def _check_size(rules: str, param: str) -> None:
    if len(rules) > MAX_SCHEMA_CHARACTERS:
        raise ApiError(f"The schemas are longer than {MAX_SCHEMA_CHARACTERS:,} characters. Shorten them.", param)


def _spelled(text: str, tokenizer: Tokenizer) -> str:
    """A template's text, with its markers as the tokens that the model knows them by."""
    return " ".join(_quoted(part) if isinstance(part, str) else f"<[{part.id}]>" for part in tokenizer.split(text))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
