"""Flags made from the fields of `ModelOptions` and `Sampling`, so that each setting is declared once."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click
import msgspec
from msgspec import inspect

from fireside.engine.settings import DEFAULT_MAX_TOKENS, Sampling
from fireside.options import ModelOptions
from fireside.validation import parse, split_numbers

Command = Callable[..., Any]

# A command leaves out the flags that would do nothing in it.
FOR_SERVING = ("disk_cache_gb",)
FOR_CHATTING = (*FOR_SERVING, "prompt_format")
FOR_REPLYING = (*FOR_CHATTING, "host_cache_gb", "speculate", "draft", "ray", "replicas")
SAMPLING_HELP = {
    "adapter": "The --lora adapter to use, by name, or none. Default: the first.",
    "max_tokens": f"Longest reply. Default: {DEFAULT_MAX_TOKENS}.",
    "temperature": "Higher is more adventurous; 0 takes the likeliest token.",
    "top_k": "Keep this many tokens; 0 keeps all.",
    "top_p": "Keep the likeliest tokens that add up to this probability.",
    "min_p": "Drop tokens below this share of the likeliest one's probability.",
    "typical": "Keep the most typical tokens that add up to this probability.",
    "repetition_penalty": "Above 1, recent tokens become less likely.",
    "repetition_range": "How many recent tokens are penalised in full.",
    "repetition_decay": "How many tokens before those the penalty fades over.",
    "presence_penalty": "Lower the logit of each token that the reply has used.",
    "frequency_penalty": "Lower a token's logit for each time the reply has used it.",
    "dry_multiplier": "DRY: how hard a token that lengthens a repeated passage is penalised; 0.8 is usual.",
    "dry_base": "DRY: how fast the penalty grows with the repeat's length.",
    "dry_allowed_length": "DRY: repeats shorter than this are free.",
    "dry_range": "DRY: how many recent tokens are searched.",
    "dry_breakers": "DRY: a text that no repeat spans. May be repeated.",
    "mirostat_tau": "Mirostat 2: the surprise to aim for, in bits; 5 is usual. Replaces top-k, top-p and the like.",
    "mirostat_eta": "Mirostat 2: how fast it corrects.",
    "xtc_probability": "XTC: how often the most predictable tokens are left out.",
    "xtc_threshold": "XTC: the probability above which a token counts as predictable.",
    "banned_phrases": "A text that the reply never holds, in any case. May be repeated.",
    "logit_bias": "Add BIAS to the logit of token ID. May be repeated.",
    "banned_tokens": "A token id that is never chosen. May be repeated.",
    "ignore_eos": "Never choose an end token.",
    "stop": "End the reply before this text. May be repeated.",
    "token_healing": "Let the reply complete the prompt's last token.",
    "seed": "Make the reply repeatable.",
}

dry_run_option = click.option("--dry-run", is_flag=True, help="Print where the model would go, and load nothing.")


def model_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add a flag for each model option, and hand the command `options: ModelOptions`."""
    build = functools.partial(parse, ModelOptions)
    return lambda command: _with_flags(command, "options", ModelOptions, {}, build, without)


def given_model_options(command: Command) -> Command:
    """The same, but hand over only those that were given, as `flags: dict`."""
    return _with_flags(command, "flags", ModelOptions, {}, functools.partial(_checked, ModelOptions))


def sampling_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add the sampling flags, and hand the command those that were given as `sampling: dict`."""
    build = functools.partial(_checked, Sampling)
    return lambda command: _with_flags(command, "sampling", Sampling, SAMPLING_HELP, build, without)


def _checked(settings: type[msgspec.Struct], given: dict[str, Any]) -> dict[str, Any]:
    parsed = parse(settings, given)  # fails now, rather than after the model has loaded
    return {name: getattr(parsed, name) for name in given}


def _with_flags(
    command: Command,
    keyword: str,
    settings: type[msgspec.Struct],
    descriptions: Mapping[str, str],
    build: Callable[[dict[str, Any]], object],
    left_out: Collection[str] = (),
) -> Command:
    """Every field with a description, in `descriptions` or in its annotation, becomes a flag."""
    struct = inspect.type_info(settings)
    assert isinstance(struct, inspect.StructType)
    flags = {
        field.name: _flag(field, description)
        for field in struct.fields
        if field.name not in left_out and (description := descriptions.get(field.name) or _description(field.type))
    }

    @functools.wraps(command)
    def run(*args: Any, **values: Any) -> Any:
        given = {name: value for name in flags if (value := values.pop(name)) not in (None, (), {})}
        return command(*args, **values, **{keyword: build(given)})

    for add_flag in reversed(flags.values()):
        add_flag(run)
    return run


def _description(kind: inspect.Type) -> str | None:
    schema = kind.extra_json_schema if isinstance(kind, inspect.Metadata) else None
    return schema.get("description") if schema else None


def _flag(field: inspect.Field, description: str) -> Callable[[Command], Command]:
    name = field.name.replace("_", "-")
    spelling = f"--{name}/--no-{name}" if field.default is True else f"--{name}"
    return click.option(spelling, default=None, help=description, **_reading(field.type))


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
