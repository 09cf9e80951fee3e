"""Writes TypeScript types for all that the server sends, so that `npm run typecheck` holds the page to them.

They come from the structs and not from the OpenAPI description, in which a field with a default may be absent.
"""

import json
from pathlib import Path

import msgspec
from flask import Response
from msgspec import inspect

from fireside.chat.transfer.exporting import Download, File
from fireside.engine_api.messages import Status
from fireside.engine_api.settings import Sampling
from fireside.options import ModelOptions
from fireside.server.realtime.presence import Presence
from fireside.server.routes import all_routes

TARGET = Path(__file__).parents[1] / "webui/static/js/services/generated.d.ts"
PLAIN = {inspect.StrType: "string", inspect.IntType: "number", inspect.FloatType: "number"}
PLAIN |= {inspect.BoolType: "boolean", inspect.NoneType: "null", inspect.DateType: "string", inspect.AnyType: "any"}


def spelled(kind: inspect.Type, structs: dict[str, inspect.StructType]) -> str:
    """Adds the structs that it names to `structs`."""
    match kind:
        case inspect.Metadata(type=inner):
            return spelled(inner, structs)
        case inspect.UnionType(types=choices):
            return " | ".join(spelled(each, structs) for each in choices)
        case inspect.LiteralType(values=values):
            return " | ".join(map(json.dumps, values))
        case inspect.CollectionType(item_type=item):
            return f"({spelled(item, structs)})[]"
        case inspect.TupleType(item_types=items):
            return f"[{', '.join(spelled(each, structs) for each in items)}]"
        case inspect.DictType(value_type=value):
            return f"Record<string, {spelled(value, structs)}>"
        case inspect.StructType(cls=struct) if struct in (Sampling, ModelOptions):
            return "Record<string, any>"  # the page builds their forms from lists of fields
        case inspect.StructType(cls=struct):
            name = "EngineStatus" if struct is Status else struct.__name__
            assert structs.setdefault(name, kind).cls is struct, f"Two structs are named {name}."
            return name
        case inspect.NamedTupleType(fields=fields):
            return f"[{', '.join(spelled(each.type, structs) for each in fields)}]"
    return PLAIN[type(kind)]


def main() -> None:
    answers = {view.gives for routes in all_routes() for view in routes.views} - {Download, File, Response}
    structs: dict[str, inspect.StructType] = {}
    for kind in inspect.multi_type_info([Presence, *answers]):
        spelled(kind, structs)
    written: dict[str, str] = {}
    while waiting := structs.keys() - written.keys():
        name = waiting.pop()
        is_sparse, members = structs[name].cls.__struct_config__.omit_defaults, []
        for field in structs[name].fields:
            is_optional = field.default is msgspec.UNSET or (is_sparse and not field.required)
            members.append(f"  {field.encode_name}{'?' * is_optional}: {spelled(field.type, structs)};\n")
        written[name] = f"export interface {name} {{\n{''.join(members)}}}\n"
    TARGET.write_text("".join(sorted(written.values())), encoding="utf-8")


if __name__ == "__main__":
    main()
