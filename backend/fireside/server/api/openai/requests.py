"""What a client sends. Unknown fields are ignored, since clients send those of many servers."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields

from fireside.engine.settings import Sampling, Tokens
from fireside.invalid_value import InvalidValueError
from fireside.server.api.openai.errors import ApiError, blaming
from fireside.text.grammar import Schema, json_rule
from fireside.text.reasoning import Effort

MAX_CHOICES = 64
MAX_TOOLS = 128

Alternatives = Annotated[int, Meta(ge=0, le=20)]
Stop = Annotated[str, Meta(max_length=256)]  # an empty one is left out
Shape = TypeVar("Shape", bound=Struct)

# To ignore one of these would be to give another answer than the one asked for.
_UNSUPPORTED = {
    "audio": "Fireside writes only text.",
    "functions": "Use tools.",
    "function_call": "Use tool_choice.",
    "suffix": "Fireside writes only at the end of a prompt.",
    "web_search_options": "Fireside does not search the web.",
    **dict.fromkeys(
        (
            *("grammar", "grammar_string", "json_schema", "regex", "ebnf", "structural_tag", "structured_outputs"),
            *("guided_choice", "guided_grammar", "guided_json", "guided_regex"),
        ),
        "Give a JSON schema in response_format.",
    ),
}
# What -1 stands for, as it does for other servers.
_MINUS_ONE = {"seed": None, "top_k": 0, "max_tokens": None, "max_completion_tokens": None, "reasoning_budget": None}
_MIROSTAT_TAU = 5.0  # for a request that gives only a mode


class ImageUrl(Struct, frozen=True):
    url: str  # a data URL


class Part(Struct, frozen=True):
    """Only `text`, `refusal` and `image_url` are accepted as its type."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None


class PastFunction(Struct, frozen=True):
    name: str
    arguments: str | Schema | None = None


class PastCall(Struct, frozen=True):
    function: PastFunction
    id: str | None = None
    type: Literal["function"] | None = None


class ChatMessage(Struct, frozen=True):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[PastCall] | None = None
    tool_call_id: str | None = None


class Function(Struct, frozen=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.:-]{1,128}$(?!\n)")]
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class FunctionTool(Struct, frozen=True):
    function: Function
    type: Literal["function"] | None = None


class NamedSchema(Struct, frozen=True):
    schema: Schema | None = None
    strict: bool | None = None


class ResponseFormat(Struct, frozen=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None


class CommonRequest(Struct, frozen=True, kw_only=True):
    """What both kinds of request have, beside the fields of `Sampling`."""

    model: Annotated[str, Meta(description="Any name reaches the loaded model.")] = ""
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    stop: Stop | Annotated[list[Stop], Meta(max_length=32)] = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat("text")
    store: Annotated[bool, Meta(description="With false, nothing of the request is written to disk.")] = True


class ChatRequest(CommonRequest, frozen=True, kw_only=True):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    max_completion_tokens: Annotated[int, Meta(ge=1, le=2**24)] | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    tools: Annotated[list[FunctionTool], Meta(max_length=MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | FunctionTool = "auto"
    parallel_tool_calls: bool = True
    modalities: list[Literal["text"]] = []
    reasoning_effort: Effort | None = None
    reasoning_budget: Tokens | None = None
    chat_template_kwargs: dict[str, Any] = {}
    continue_final_message: bool = False


class CompletionRequest(CommonRequest, frozen=True, kw_only=True):
    prompt: str | Annotated[list[str | Tokens | list[Tokens]], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1, le=2**24)] | None = 16
    logprobs: Alternatives | None = None
    echo: bool = False
    best_of: int | None = None


RequestShape = TypeVar("RequestShape", bound=CommonRequest)


def sampling_fields(shape: type[CommonRequest]) -> dict[str, object]:
    """The fields of `Sampling` that a request of this shape takes just as they are, and their types."""
    return {each.name: each.type for each in fields(Sampling) if each.name not in shape.__struct_fields__}


def read(body: dict[str, Any], shape: type[RequestShape], defaults: Sampling) -> tuple[RequestShape, Sampling]:
    """The request, and `defaults` with what it says of sampling. Null is as good as absent."""
    given = {name: value for name, value in body.items() if value is not None}
    for name, mend in _UNSUPPORTED.items():
        if given.get(name):
            raise ApiError(f"{name} is not supported. {mend}", name, code="unsupported")
    given |= {name: meaning for name, meaning in _MINUS_ONE.items() if given.get(name) == -1}
    mode_field = "mirostat_mode" if "mirostat_mode" in given else "mirostat"
    if (mode := given.get(mode_field)) is not None:  # clients send a tau even while the mode is off
        if mode not in (0, 2):
            raise ApiError("Only Mirostat 2 is supported. Give 2, or 0 for none.", mode_field, code="unsupported")
        given["mirostat_tau"] = given.get("mirostat_tau", _MIROSTAT_TAU) if mode else 0
    sampling = {name: given[name] for name in sampling_fields(shape) if name in given}
    return _converted(given, shape), _converted(msgspec.structs.asdict(defaults) | sampling, Sampling)


def answer_rule(wanted: ResponseFormat) -> str | None:
    """None for free text."""
    named = wanted.json_schema if wanted.type == "json_schema" else NamedSchema({"type": "object"})
    if not named or named.schema is None:
        raise ApiError("A json_schema response format needs json_schema.schema.", "response_format")
    with blaming("response_format"):
        return None if wanted.type == "text" else json_rule(named.schema, strict=bool(named.strict))


def _converted(values: dict[str, object], shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(values, shape, str_keys=True)
    except msgspec.ValidationError as error:
        invalid = InvalidValueError(error, shape)
        raise ApiError(str(invalid), invalid.path) from None
