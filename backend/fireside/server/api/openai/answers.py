"""What a client is sent."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

Reason = Literal["stop", "length", "tool_calls"]
Choice = TypeVar("Choice", bound=Struct)


class TopLogprob(Struct):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChatLogprobs(Struct):
    content: list[TokenLogprob]
    refusal: None = None


class FunctionDelta(Struct, omit_defaults=True):
    arguments: str
    name: str | None = None


class CallDelta(Struct, omit_defaults=True):
    """A call's first delta has its id and name."""

    index: int
    function: FunctionDelta
    id: str | None = None
    type: Literal["function"] | None = None


class Delta(Struct, omit_defaults=True):
    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[CallDelta] = []


class CalledFunction(Struct):
    name: str
    arguments: str


class Call(Struct, tag_field="type", tag="function"):
    id: str
    function: CalledFunction


class AssistantMessage(Struct, omit_defaults=True, tag_field="role", tag="assistant"):
    content: str | None
    refusal: None
    reasoning_content: str | None = None
    tool_calls: list[Call] = []


class ChatChoice(Struct):
    index: int
    message: AssistantMessage
    logprobs: ChatLogprobs | None
    finish_reason: Reason


class ChunkChoice(Struct):
    index: int
    delta: Delta
    logprobs: ChatLogprobs | None = None
    finish_reason: Reason | None = None


class TextLogprobs(Struct):
    tokens: list[str]
    token_logprobs: list[float | None]  # a prompt's first token has none
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(Struct):
    index: int
    text: str
    logprobs: TextLogprobs | None = None
    finish_reason: Reason | None = None


class PromptDetails(Struct):
    cached_tokens: int


class CompletionDetails(Struct):
    reasoning_tokens: int


class Usage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails


class Answer(Struct, Generic[Choice]):
    """A whole answer, or one chunk of a stream."""

    id: str
    object: Literal["chat.completion", "chat.completion.chunk", "text_completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: Usage | None = None


class Model(Struct, tag_field="object", tag="model"):
    id: str
    created: int
    max_model_len: int | None  # known once it has been loaded
    owned_by: str = "fireside"


class Models(Struct, tag_field="object", tag="list"):
    data: list[Model]
