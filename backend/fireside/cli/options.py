"""Flags made from the fields of `ModelOptions` and `Sampling`, so that each setting is declared once."""

import functools
from collections.abc import Callable, Collection
from typing import Any, get_args

import click
import msgspec
from msgspec import inspect

from fireside.engine_api.settings import Sampling
from fireside.options import ModelOptions
from fireside.text.reasoning import Effort
from fireside.validation import parse, split_numbers

Command = Callable[..., Any]

# A command leaves out the flags that would do nothing in it.
FOR_SERVING = ("disk_cache_gb",)
FOR_CHATTING = (*FOR_SERVING, "prompt_format")
FOR_REPLYING = (*FOR_CHATTING, "host_cache_gb", "speculate", "draft", "vision", "ray", "replicas")

dry_run_option = click.option("--dry-run", is_flag=True, help="Print where the model would go, and load nothing.")


def chat_options(command: Command) -> Command:
    efforts = click.Choice(get_args(Effort))
    click.option("--reasoning-budget", type=click.IntRange(0), help="The most tokens to think for.")(command)
    click.option("--reasoning-effort", type=efforts, help="How much to think. none turns it off.")(command)
    return click.option("--system", help="The system prompt.")(command)


def model_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add a flag for each model option, and hand the command `options: ModelOptions`."""
    build = functools.partial(parse, ModelOptions)
    return lambda command: _with_flags(command, "options", ModelOptions, build, without)


def given_model_options(command: Command) -> Command:
    """The same, but hand over only those that were given, as `flags: dict`."""
    return _with_flags(command, "flags", ModelOptions, functools.partial(_checked, ModelOptions))


def sampling_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the sampling flags, and hand the command those that were given as `sampling: dict`."""
    build = functools.partial(_checked, Sampling)
    return lambda command: _with_flags(command, "sampling", Sampling, build, ["logprobs", *without])


def _checked(settings: type[msgspec.Struct], given: dict[str, Any]) -> dict[str, Any]:
    parsed = parse(settings, given)  # fails now, rather than after the model has loaded
    return {name: getattr(parsed, name) for name in given}


def _with_flags(
    command: Command,
    keyword: str,
    settings: type[msgspec.Struct],
    build: Callable[[dict[str, Any]], object],
    left_out: Collection[str] = (),
) -> Command:
    struct = inspect.type_info(settings)
    assert isinstance(struct, inspect.StructType)
    flags = {field.name: _flag(field) for field in struct.fields if field.name not in left_out}

    @functools.wraps(command)
    def run(*args: Any, **values: Any) -> Any:
        given = {name: value for name in flags if (value := values.pop(name)) not in (None, (), {})}
        return command(*args, **values, **{keyword: build(given)})

    for add_flag in reversed(flags.values()):
        add_flag(run)
    return run


def _flag(field: inspect.Field) -> Callable[[Command], Command]:
    assert isinstance(field.type, inspect.Metadata)
    assert field.type.extra_json_schema
    name, reading = field.name.replace("_", "-"), _reading(field.type)
    spelling = f"--{name}/--no-{name}" if field.default is True else f"--{name}"
    description = field.type.extra_json_schema["description"] + " May be repeated." * reading.get("multiple", False)
    return click.option(spelling, default=None, help=description, **reading)


def _reading(kind: inspect.Type) -> dict[str, Any]:
    """The keywords that make click read a value of this type."""
    match kind:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, inspect.NoneType())):
            return _reading(inner)
        case inspect.VarTupleType(item_type=inspect.FloatType()):
            return {"type": split_numbers, "metavar": "X,X,..."}
        case inspect.VarTupleType(item_type=item):
            return {**_reading(item), "multiple": True}
        case inspect.DictType():
            return {"type": (str, float), "multiple": True, "metavar": "ID BIAS", "callback": _pairs_to_dict}
        case inspect.LiteralType(values=choices):
            return {"type": click.Choice(choices)}
        case inspect.BoolType():
            return {"is_flag": True}
        case inspect.IntType():
            return {"type": int, "metavar": "N"}
        case inspect.FloatType():
            return {"type": float, "metavar": "X"}
        case _:
            return {"type": str}


def _pairs_to_dict(_context: click.Context, _flag: click.Parameter, pairs: Any) -> dict[str, float]:
    return dict(pairs or ())
