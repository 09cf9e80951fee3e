"""What a client is sent."""

from typing import Literal

from msgspec import Struct

from fireside.server.api.openai.answers import CompletionDetails
from fireside.server.api.responses.requests import NamedFunction, ReasoningOptions, ResponseTool, TextOptions

ItemStatus = Literal["in_progress", "completed", "incomplete"]


class OutputText(Struct, tag="output_text"):
    text: str
    annotations: tuple[()] = ()
    logprobs: tuple[()] = ()


class ReasoningText(Struct, tag="reasoning_text"):
    text: str


class MessageItem(Struct, tag="message"):
    id: str
    status: ItemStatus
    content: list[OutputText]
    role: Literal["assistant"] = "assistant"


class ReasoningItem(Struct, tag="reasoning"):
    id: str
    status: ItemStatus
    content: list[ReasoningText]
    summary: tuple[()] = ()


class CallItem(Struct, tag="function_call"):
    id: str
    status: ItemStatus
    call_id: str
    name: str
    arguments: str


OutputItem = MessageItem | ReasoningItem | CallItem


class InputDetails(Struct):
    cached_tokens: int
    cache_write_tokens: int = 0  # as billed


class ResponseUsage(Struct):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: InputDetails
    output_tokens_details: CompletionDetails


class IncompleteDetails(Struct):
    reason: Literal["max_output_tokens"] = "max_output_tokens"


class ResponseError(Struct):
    message: str
    code: Literal["server_error", "invalid_prompt"]


class ModelResponse(Struct, kw_only=True, tag_field="object", tag="response"):
    id: str
    created_at: int
    model: str
    status: ItemStatus | Literal["failed"] = "in_progress"
    output: list[OutputItem] = []
    usage: ResponseUsage | None = None
    incomplete_details: IncompleteDetails | None = None
    error: ResponseError | None = None
    # The rest repeats the request.
    instructions: str | None
    previous_response_id: str | None
    max_output_tokens: int | None
    tools: list[ResponseTool]
    tool_choice: Literal["none", "auto", "required"] | NamedFunction
    parallel_tool_calls: bool
    text: TextOptions
    reasoning: ReasoningOptions
    metadata: dict[str, str]
    store: bool
    temperature: float
    top_p: float
