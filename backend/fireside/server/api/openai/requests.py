"""What a client sends."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from fireside.engine_api.settings import Tokens
from fireside.server.api.errors import ApiError, blaming
from fireside.server.api.fields import GenerationOptions, ReplyLength, Stop
from fireside.server.api.raw_prompts import RawPrompts
from fireside.text.grammar import Schema, json_rule
from fireside.text.openai_format import MAX_TOOLS, ChatMessage, Choices, FunctionTool, ToolChoice
from fireside.text.reasoning import Effort

Alternatives = Annotated[int, Meta(ge=0, le=20)]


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
    tool_choice: ToolChoice = "auto"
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
