"""A tool's parameter schema as grammar, for syntaxes that write arguments in JSON and for those that do not."""

from collections.abc import Callable, Iterable

from fireside.text.grammar import Lark, Schema, SchemaError, json_rule, quoted
from fireside.text.messages import Tool

ANY: Schema = {}
TYPES = ("string", "number", "boolean", "null", "array", "object")

_ANNOTATIONS = {"type", "title", "description", "default", "examples", "$schema", "$defs", "definitions", "$comment"}
_MAX_REFERENCES = 16  # followed in a row


class Parameters:
    """Unless the tool is strict, its schema is enforced as far as it can be, since agents bring tools of every kind."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        schema = tool.parameters or {"properties": {}}
        if schema.get("type", "object") != "object":
            raise SchemaError(f"The parameters of {tool.name} must be a schema of type object.")
        self.schema: Schema = _closed(schema) | {"type": "object"}
        try:
            self.json = json_rule(self.schema, strict=tool.strict, lenient=not tool.strict)
        except SchemaError as error:
            self._refuse_if_strict(str(error).partition(": ")[2].rpartition(". ")[0] or "it is too long")
            self.schema = {"type": "object"}
            self.json = json_rule(self.schema, strict=False)

    def json_of(self, part: Schema) -> str:
        definitions = {key: self.schema[key] for key in ("$defs", "definitions") if key in self.schema}
        try:
            return json_rule(definitions | part, strict=False, lenient=True)
        except SchemaError:
            self._refuse_if_strict("it has a $ref that leads outside $defs")
            return json_rule(ANY, strict=False)

    def variants(self, schema: object, depth: int = 0) -> list[Schema]:
        """Schemas of one type each, or with an `enum`, of which a value must fit one."""
        if not isinstance(schema, dict) or depth > _MAX_REFERENCES:
            return [{"type": kind} for kind in TYPES]
        if "$ref" in schema:
            target: object = self.schema
            for key in schema["$ref"].split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            return self.variants(target, depth + 1)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return [variant for choice in choices for variant in self.variants(choice, depth + 4)]
        if "const" in schema or "enum" in schema:
            return [{"enum": [schema["const"]] if "const" in schema else schema["enum"]}]
        kinds = schema.get("type", ["object"] if "properties" in schema else TYPES)
        return [schema | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds)]

    def raw_text(self, schema: Schema) -> str:
        """A string that has no quotes or escapes."""
        self.check_keywords(schema, "minLength", "maxLength")
        return f"/(?s:.{{{int(schema.get('minLength', 0))},{schema.get('maxLength', '')}}})/"

    def members(
        self,
        lark: Lark,
        schema: Schema,
        member: Callable[[str, object], str],
        separator: str,
        order: Callable[[Iterable[str]], list[str]] = list,
    ) -> str:
        """An object's members. `member` makes one from the expression for its key and the schema of its value."""
        self.check_keywords(schema, "properties", "required", "additionalProperties")
        required, others = schema.get("required", []), schema.get("additionalProperties", ANY)
        listed = schema.get("properties", {})
        listed = listed | {name: others for name in required if name not in listed}
        between = quoted(separator) if separator else ""
        if not listed and others is not False:
            one = lark.rule(member(r"/[A-Za-z_][A-Za-z0-9_.-]*/", others))
            return f"({one} ({between} {one})*)?"
        first = later = lark.rule()  # the members from one on: as the first that are written, and after others
        for name in reversed(order(listed)):
            one = lark.rule(member(quoted(name), listed[name]))
            first = lark.rule(f"{one} {later}" + ("" if name in required else f" | {first}"))
            later = lark.rule(f"({between} {one}){'' if name in required else '?'} {later}")
        return first

    def check_keywords(self, schema: Schema, *enforced: str) -> None:
        if others := sorted(schema.keys() - _ANNOTATIONS - set(enforced)):
            self._refuse_if_strict(f"this model's syntax for calls has no {others[0]}")

    def _refuse_if_strict(self, problem: str) -> None:
        if self.tool.strict:
            raise SchemaError(f"The parameters of {self.tool.name} cannot be enforced: {problem}. Drop strict.")


def _closed(schema: Schema) -> Schema:
    """Few schemas forbid the arguments that they do not list, but a function that is given one fails."""
    listed, required = schema.get("properties"), schema.get("required", [])
    is_plain = schema.keys() <= {*_ANNOTATIONS, "properties", "required"} and isinstance(required, list)
    is_whole = (
        is_plain and isinstance(listed, dict) and all(isinstance(name, str) and name in listed for name in required)
    )
    return schema | {"additionalProperties": False} if is_whole else schema
