"""The names that a release's manual shows are in released.txt, and stay. Each release adds what its manual has gained.

The name of a schema, after `api` or `v1`, is only a label: any schema with those fields will do.
"""

import inspect
import re
from pathlib import Path

import click
import requests

import fireside
from fireside.cli.main import COMMANDS, commands
from fireside.server.sockets import EVENTS
from tests.server.conftest import server, tiny  # noqa: F401

RELEASED = Path(__file__).with_name("released.txt")
# What docs/reference/library.md promises of the objects that the library hands out.
ATTRIBUTES = {
    "info": "name format bits group_size act_order devices kernels context vocabulary adapters weight_bytes "
    "cache_bytes plan notes",
    "message": "role content",
    "logprobs": "token_id logprob alternatives",
    "progress": "stage done total",
    "tokenizer": "encode decode",
}


def arguments(function):
    """Each with its place, if it has one, and a `?` if it may be left out."""
    listed = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return [
        f"{place}:" * (each.kind is each.POSITIONAL_OR_KEYWORD) + each.name + "?" * (each.default is not each.empty)
        for place, each in enumerate(listed)
        if each.kind is not each.VAR_KEYWORD
    ]


def library(model):
    yield "python fireside", fireside.__all__
    yield from ((f"python {name}()", arguments(getattr(fireside, name))) for name in ("load", "plan"))
    heard = []
    with fireside.load(model, threads=1, on_progress=heard.append) as llm:
        session, stream = llm.session("Be brief."), llm.stream("a")
        result = llm.generate("a", max_tokens=1, logprobs=1, ignore_eos=True)
        for thing in (llm, session, stream, result):
            kind, names = type(thing).__name__, [name for name in dir(thing) if not name.startswith("_")]
            yield f"python {kind}", names
            methods = {name: getattr(thing, name) for name in names if inspect.ismethod(getattr(thing, name))}
            yield from ((f"python {kind}.{name}()", arguments(method)) for name, method in methods.items())
        things = llm.info, session.messages[0], result.logprobs[0], heard[0], llm.tokenizer
        for (kind, names), thing in zip(ATTRIBUTES.items(), things, strict=True):
            yield f"python {kind}", [name for name in names.split() if hasattr(thing, name)]


def terminal():
    for name in COMMANDS:
        parameters = commands.get_command(click.Context(commands), name).params
        yield f"fireside {name}", [spelling for each in parameters for spelling in (*each.opts, *each.secondary_opts)]


def choices(schema):
    inner = [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    return [*schema.get("enum", ()), *(choice for each in inner for choice in choices(each))]


def routes(url):
    yield "socket", list(EVENTS)
    for prefix in ("api", "v1"):
        described = requests.get(f"{url}/{prefix}/openapi.json").json()
        for path, methods in described["paths"].items():
            for method, operation in methods.items():
                queries = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
                whole = re.sub(r"{\w+}", "{}", path if prefix == "api" else f"/v1{path}")
                yield f"{method.upper()} {whole}", [min(operation["responses"]), *queries]
        for name, schema in described["components"]["schemas"].items():
            fields = schema.get("properties", {})
            chosen = [f"{field}={each}".replace(" ", "_") for field, shape in fields.items() for each in choices(shape)]
            yield f"{prefix} {name}", [*(field + "?" * (field not in schema["required"]) for field in fields), *chosen]


def is_present(subject, names, present):
    kind = subject.partition(" ")[0]
    alike = [own for own in present if own.startswith(f"{kind} ")] if kind in ("api", "v1") else [subject]
    return any(set(names.split()) <= set(present.get(own, ())) for own in alike)


def test_nothing_released_is_gone(server, tiny):  # noqa: F811
    present = dict([*library(tiny), *terminal(), *routes(server.url)])
    released = [line.split(" | ") for line in RELEASED.read_text().splitlines()]
    assert [(subject, names) for subject, names in released if not is_present(subject, names, present)] == []
