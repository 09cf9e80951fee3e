"""What a client sends."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from fireside.engine_api.settings import Tokens
from fireside.server.api.errors import ApiError, blaming
from fireside.server.api.fields import GenerationOptions, ReplyLength, Stop
from fireside.server.api.raw_prompts import MAX_CHOICES, RawPrompts
from fireside.text.grammar import Schema, json_rule
from fireside.text.reasoning import Effort

MAX_TOOLS = 128

Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]
ToolName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.:-]{1,128}$(?!\n)")]
Alternatives = Annotated[int, Meta(ge=0, le=20)]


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
    name: ToolName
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
    schema: Schema | None = None  # llama.cpp's, with json_object


class StreamOptions(Struct, frozen=True):
    include_usage: bool | None = None


class CommonRequest(GenerationOptions, frozen=True, kw_only=True):
    unsupported = {
        **GenerationOptions.unsupported,
        "audio": "Fireside writes only text.",
        "functions": "Use tools.",
        "function_call": "Use tool_choice.",
        "web_search_options": "Fireside does not search the web.",
    }

    n: Choices = 1
    stop: Stop | Annotated[list[Stop], Meta(max_length=32)] = ""
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat("text")


class ChatRequest(CommonRequest, frozen=True, kw_only=True):
    unsupported = {**CommonRequest.unsupported, "suffix": "Use /v1/completions."}

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    max_completion_tokens: ReplyLength | None = None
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
    prompt: RawPrompts
    suffix: str = ""
    max_tokens: Tokens | None = 16
    logprobs: Alternatives | None = None
    echo: bool = False
    best_of: int | None = None


def format_rule(wanted: ResponseFormat) -> str | None:
    """None for free text."""
    named = wanted.json_schema if wanted.type == "json_schema" else NamedSchema(wanted.schema or {"type": "object"})
    if not named or named.schema is None:
        raise ApiError("A json_schema response format needs json_schema.schema.", "response_format")
    with blaming("response_format"):
        return None if wanted.type == "text" else json_rule(named.schema, strict=bool(named.strict))
