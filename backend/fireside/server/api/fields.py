"""Reads the fields that every API's requests share. Unknown ones are ignored: clients send those of many servers."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields

from fireside.chat.transfer.decoding import without_nulls
from fireside.engine_api.settings import Sampling
from fireside.invalid_value import InvalidValueError
from fireside.server.api.constraints import Constraints
from fireside.server.api.errors import ApiError

Shape = TypeVar("Shape", bound=Struct)
Stop = Annotated[str, Meta(max_length=256)]  # an empty one is left out
ReplyLength = Annotated[int, Meta(ge=1, le=2**24)]

# What -1 stands for, as it does for other servers.
_MINUS_ONE = dict.fromkeys(["seed", "max_tokens", "max_completion_tokens", "reasoning_budget"]) | {"top_k": 0}
_MIROSTAT_TAU = 5.0  # for a request that gives only a mode


class GenerationOptions(Constraints, frozen=True, kw_only=True):
    """What any request for a reply may have, beside the fields of `Sampling`."""

    # To ignore one of these fields would be to give another answer than the one asked for. Each has its mend.
    unsupported: ClassVar[Mapping[str, str]] = {"structural_tag": "Use tools, or a grammar."}

    model: Annotated[str, Meta(description="One of /v1/models. Any other name reaches the current model.")] = ""
    stream: bool = False
    store: Annotated[bool, Meta(description="With false, nothing of the request is written to disk.")] = True
    return_prompt_text: Annotated[bool, Meta(description="Adds the rendered prompt to the answer.")] = False


Request = TypeVar("Request", bound=GenerationOptions)


def sampling_fields(shape: type[GenerationOptions]) -> dict[str, object]:
    """The fields of `Sampling` that a request of this shape takes just as they are, and their types."""
    return {each.name: each.type for each in fields(Sampling) if each.name not in shape.__struct_fields__}


def read(body: dict[str, Any], shape: type[Request], defaults: Sampling) -> tuple[Request, Sampling]:
    """The request, and `defaults` with what it says of sampling."""
    given = without_nulls(body)
    for name, mend in shape.unsupported.items():
        if given.get(name):
            raise ApiError(f"{name} is not supported. {mend}", name, code="unsupported")
    given |= {name: meaning for name, meaning in _MINUS_ONE.items() if given.get(name) == -1}
    mode_field = "mirostat_mode" if "mirostat_mode" in given else "mirostat"
    if (mode := given.get(mode_field)) is not None:  # clients send a tau even while the mode is off
        if mode not in (0, 2):
            raise ApiError("Only Mirostat 2 is supported. Give 2, or 0 for none.", mode_field, code="unsupported")
        given["mirostat_tau"] = given.get("mirostat_tau", _MIROSTAT_TAU) if mode else 0
    sampling = {name: given[name] for name in sampling_fields(shape) if name in given}
    return converted(given, shape), converted(msgspec.structs.asdict(defaults) | sampling, Sampling)


def converted(values: dict[str, object], shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(values, shape, str_keys=True)
    except msgspec.ValidationError as error:
        invalid = InvalidValueError(error, shape)
        raise ApiError(str(invalid), invalid.path) from None


def options_of(request: GenerationOptions) -> dict[str, Any]:
    """To build one API's request from another's."""
    return {name: getattr(request, name) for name in GenerationOptions.__struct_fields__}


def stops(given: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, [given] if isinstance(given, str) else given))
