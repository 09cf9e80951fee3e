"""The ways in which models write one call. Each gives its grammar, and reads its arguments as JSON."""

import ast
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from fireside.text.grammar import Lark, Schema, quoted
from fireside.text.messages import ToolCall
from fireside.text.tool_calls.parameters import ANY, Parameters
from fireside.text.tool_calls.scanner import Fragments, Scanner

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_JSON_TYPES = {bool: "boolean", type(None): "null", list: "array", dict: "object", int: "integer", float: "number"}


class Dialect(ABC):
    head: str  # a pattern for all that comes before the arguments, with the name as its group
    sample: str  # a pattern for a whole call of probe(key="value")

    @abstractmethod
    def rule(self, lark: Lark, parameters: Parameters) -> str: ...

    def read_arguments(self, scanner: Scanner, parameters: Parameters) -> Fragments:
        """The grammar has held them to one spelling, so they need no checking."""
        return scanner.json_value()


class JsonCall(Dialect):
    """Hermes, Qwen 2.5 and 3, SmolLM3, Llama 3 and Mistral Nemo."""

    head = r'\{"name": "([^"]+)", "\w+": '

    def __init__(self, key: str) -> None:
        self._key = key
        self.sample = rf'\{{"name": "probe", "{key}": \{{"key": "value"\}}(?:, "id": "\w+")?\}}'

    def start(self, name: str) -> str:
        return f'{{"name": {quoted(name)}, "{self._key}": '

    def rule(self, lark: Lark, parameters: Parameters) -> str:
        return f"{quoted(self.start(parameters.tool.name))} {self.rest(parameters)}"

    def rest(self, parameters: Parameters) -> str:
        return f'{parameters.json} "}}"'

    def write(self, call: ToolCall) -> str:
        return f"{self.start(call.name)}{call.text}}}"


class MistralCall(Dialect):
    head = r"\[TOOL_CALLS\]([^\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]"

    def __init__(self, *, has_id: bool) -> None:
        self._has_id = has_id
        self.sample = "probe" + r"\[CALL_ID\]\w+" * has_id + r'\[ARGS\]\{"key": "value"\}'

    def rule(self, lark: Lark, parameters: Parameters) -> str:
        id = f"{lark.spelled('[CALL_ID]')} /[a-zA-Z0-9]{{9}}/" if self._has_id else ""
        return f"{quoted(parameters.tool.name)} {id} {lark.spelled('[ARGS]')} {parameters.json}"


class HarmonyCall(Dialect):
    """The recipient may stand before or after the channel."""

    head = r"to=functions\.([^\s<]+)[\s<].*?message\|>"

    def rule(self, lark: Lark, parameters: Parameters) -> str:
        recipient, channel = quoted(f" to=functions.{parameters.tool.name}"), lark.spelled("<|channel|>commentary")
        kind = f'(" "? {lark.spelled("<|constrain|>")} "json" | " json")?'
        return f"({recipient} {channel} | {channel} {recipient}) {kind} {lark.spelled('<|message|>')} {parameters.json}"


class XmlCall(Dialect):
    """Qwen3.5 and Qwen3-Coder. A string is written as it is, so only the schema tells 1 from "1"."""

    head = r"<function=([^>]+)>\n"
    sample = "<function=probe>\n<parameter=key>\nvalue\n</parameter>\n</function>"
    _END = "\n</parameter>\n"

    def rule(self, lark: Lark, parameters: Parameters) -> str:
        def member(key: str, schema: object) -> str:
            variants = parameters.variants(schema)
            if texts := [parameters.raw_text(each) for each in variants if each.get("type") == "string"]:
                value = lark.rule(f"({' | '.join(texts)}) {quoted(self._END)}", lazy=True)
            else:
                choices = " | ".join(_keyword_value(each, parameters, raw=True) for each in variants)
                value = f"({choices}) {quoted(self._END)}"
            return f'"<parameter=" {key} ">\\n" {value}'

        members = parameters.members(lark, parameters.schema, member, "")
        return f'{quoted(f"<function={parameters.tool.name}>")} "\\n" {members} "</function>"'

    def read_arguments(self, scanner: Scanner, parameters: Parameters) -> Fragments:
        yield "{"
        separator = ""
        while (key := (yield from scanner.take(r"</function>|<parameter=(.*?)>\n"))[1]) is not None:
            yield f"{separator}{quoted(key)}: "
            separator = ", "
            others = parameters.schema.get("additionalProperties", ANY)
            variants = parameters.variants(parameters.schema.get("properties", {}).get(key, others))
            if all(each.get("type") == "string" for each in variants):
                yield from scanner.raw_string(self._END)
            else:
                yield _typed((yield from scanner.take(f"^(.*?){self._END}"))[1], variants)
        yield "}"


class GemmaCall(Dialect):
    """Gemma 4: like JSON, but keys are bare and sorted, and a control token quotes strings."""

    head = r"call:([^{]+)(?=\{)"
    sample = re.escape('call:probe{key:<|"|>value<|"|>}')
    _QUOTE = '<|"|>'

    def rule(self, lark: Lark, parameters: Parameters) -> str:
        quote, rules = lark.spelled(self._QUOTE), dict[int, str]()

        def value(schema: object) -> str:
            if id(schema) not in rules:  # named first, since a schema may hold itself
                rules[id(schema)] = lark.rule()
                lark.rule(" | ".join(map(variant, parameters.variants(schema))), rules[id(schema)])
            return rules[id(schema)]

        def variant(schema: Schema) -> str:
            match schema.get("type"):
                case None:
                    return " | ".join(lark.spelled(self._written(each)) for each in schema["enum"])
                case "string":
                    return f"{quote} {parameters.raw_text(schema)} {quote}"
                case "array":
                    parameters.check_keywords(schema, "items", "minItems", "maxItems")
                    item = value(schema.get("items", ANY))
                    least, most = schema.get("minItems", 0), schema.get("maxItems")
                    count = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
                    more = "" if most == 1 else f'("," {item}){count}'
                    return '"[]"' if most == 0 else f'"[" ({item} {more}){"" if least else "?"} "]"'
                case "object":
                    members = parameters.members(
                        lark, schema, lambda key, part: f'{key} ":" {value(part)}', ",", _sorted
                    )
                    return f'"{{" {members} "}}"'
            return parameters.json_of(schema)

        return f"{quoted(f'call:{parameters.tool.name}')} {variant(parameters.schema)}"

    def read_arguments(self, scanner: Scanner, parameters: Parameters) -> Fragments:
        enclosing: list[str] = []  # brackets. A model that repeats itself can open more than Python can recurse
        while True:
            first = (yield from scanner.take(r'^(?:<\|"\|>|[{\[]|[^<{\[,}\]]+(?=[,}\]]))'))[0]
            yield from scanner.raw_string(self._QUOTE) if first == self._QUOTE else [first]
            if first in ("{", "["):
                enclosing.append(first)
            while enclosing and (following := (yield from scanner.peek())) in "}]":
                enclosing.pop()
                yield (yield from scanner.take("."))[0]
            if not enclosing:
                return
            if following == ",":
                yield from scanner.take(",")
                yield ", "
            if enclosing[-1] == "{":
                key = yield from scanner.take(r'^(.*?):(?=<\|"\|>|[{\[\d-]|true|false|null)')
                yield f"{quoted(key[1])}: "

    def _written(self, value: object) -> str:
        match value:
            case str():
                return self._QUOTE + value + self._QUOTE
            case list():
                return f"[{','.join(map(self._written, value))}]"
            case dict():
                return "{" + ",".join(f"{key}:{self._written(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)


class PythonCall(Dialect):
    """LFM2: keyword arguments, whose values are JSON or Python's own words and strings."""

    head = r"([\w.:-]+)\("
    sample = r"""probe\(key=["']value["']\)"""
    _SINGLE_QUOTED = r"""'(?:[^'\\\x00-\x1f]|\\['"\\nrt])*'"""

    def rule(self, lark: Lark, parameters: Parameters) -> str:
        def member(key: str, schema: object) -> str:
            variants = parameters.variants(schema)
            choices = [_keyword_value(each, parameters, raw=False) for each in variants]
            if any(each.get("type") == "string" and each.keys() <= {"type", "description"} for each in variants):
                choices.append(f"/{self._SINGLE_QUOTED}/")
            return f'{key} "=" ({" | ".join(choices)})'

        return f'{quoted(parameters.tool.name)} "(" {parameters.members(lark, parameters.schema, member, ", ")} ")"'

    def read_arguments(self, scanner: Scanner, parameters: Parameters) -> Fragments:
        yield "{"
        while (member := (yield from scanner.take(r"^(?:\)|(, )?([^=]+)=)")))[2]:
            yield f"{member[1] or ''}{quoted(member[2])}: "
            match (yield from scanner.peek()):
                case "'":
                    yield quoted(ast.literal_eval((yield from scanner.take(self._SINGLE_QUOTED))[0]))
                case '"' | "{" | "[":
                    yield from scanner.json_value()
                case _:
                    word = (yield from scanner.take(r"^[^,)]+(?=[,)])"))[0]
                    yield _PYTHON_WORDS.get(word, word)
        yield "}"

    def write(self, call: ToolCall) -> str:
        arguments = call.arguments.items() if isinstance(call.arguments, dict) else ()
        written = (
            f"{key}={item if item is None or isinstance(item, bool) else json.dumps(item, ensure_ascii=False)}"
            for key, item in arguments
        )
        return f"{call.name}({', '.join(written)})"


def _keyword_value(schema: Schema, parameters: Parameters, *, raw: bool) -> str:
    """JSON, or a word of Python's, which is how templates print one. If `raw`, a string has no quotes."""
    if "enum" in schema:
        texts = (
            each if raw and isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in schema["enum"]
        )
        return " | ".join(map(quoted, texts))
    words = {"boolean": ' | "True" | "False"', "null": ' | "None"'}.get(schema["type"], "")
    return parameters.json_of(schema) + words


def _typed(text: str, variants: Sequence[Schema]) -> str:
    """`text` as JSON of a type that is allowed, or else as a string."""
    try:
        value = json.loads(written := _PYTHON_WORDS.get(text, text), parse_constant=str)
    except (ValueError, RecursionError):
        return quoted(text)
    kinds = {_JSON_TYPES.get(type(value)), "number" if type(value) is int else None} - {None}
    fits = any(each.get("type") in kinds or (kinds and value in each.get("enum", ())) for each in variants)
    return written if fits else quoted(text)


def _sorted(names: Iterable[str]) -> list[str]:
    return sorted(names, key=str.lower)
