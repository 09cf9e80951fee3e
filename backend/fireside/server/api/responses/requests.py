"""What a client sends, and the chat request that it comes to."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from fireside.engine_api.settings import Tokens
from fireside.server.api.errors import ApiError
from fireside.server.api.fields import GenerationOptions, ReplyLength, options_of
from fireside.server.api.openai import requests as chat
from fireside.text import openai_format as openai
from fireside.text.grammar import Schema
from fireside.text.reasoning import Effort

MAX_ITEMS = 10_000
CHAT_FIELDS = {"messages": "input", "response_format": "text.format"}  # and what each is called here

_TEXT_PARTS = ("input_text", "output_text", "reasoning_text", "summary_text", "text")


class InputPart(Struct, frozen=True, omit_defaults=True):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None


class InputItem(Struct, frozen=True, omit_defaults=True):
    """One struct for all types, since a message may leave its type out."""

    type: Literal["message", "reasoning", "function_call", "function_call_output", "item_reference"] | None = None
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[InputPart] | None = None
    summary: list[InputPart] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | list[InputPart] | None = None

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or bool(self.id and not (self.type or self.role))


class ResponseTool(Struct, frozen=True):
    type: Literal["function"]
    name: openai.ToolName
    description: str | None = None
    parameters: Schema | None = None
    strict: bool | None = None


class NamedFunction(Struct, frozen=True):
    type: Literal["function"]
    name: str


class TextFormat(Struct, frozen=True, omit_defaults=True):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    schema: Schema | None = None
    strict: bool | None = None


class TextOptions(Struct, frozen=True):
    format: TextFormat = TextFormat("text")


class ReasoningOptions(Struct, frozen=True):
    effort: Effort | None = None


class ResponseRequest(GenerationOptions, frozen=True, kw_only=True):
    unsupported = {
        **GenerationOptions.unsupported,
        "background": "Stream the response.",
        "conversation": "Use previous_response_id.",
        "prompt": "Use instructions and input.",
        "top_logprobs": "Use /v1/chat/completions.",
    }

    input: str | Annotated[list[InputItem], Meta(max_length=MAX_ITEMS)] = []
    instructions: str | None = None
    previous_response_id: str | None = None
    max_output_tokens: ReplyLength | None = None
    tools: Annotated[list[ResponseTool], Meta(max_length=openai.MAX_TOOLS)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedFunction = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    reasoning_budget: Tokens | None = None
    chat_template_kwargs: dict[str, Any] = {}
    metadata: Annotated[dict[str, Annotated[str, Meta(max_length=512)]], Meta(max_length=16)] = {}

    @property
    def items(self) -> list[InputItem]:
        return [InputItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input


def as_chat(request: ResponseRequest, items: Sequence[InputItem]) -> chat.ChatRequest:
    """`items` are the whole conversation, with no references among them."""
    if not items:
        raise ApiError("There is nothing to answer. Give an input.", "input")
    messages = [openai.ChatMessage("system", request.instructions)] if request.instructions else []
    for item in items:
        _append(messages, item)
    choice, wanted = request.tool_choice, request.text.format
    functions = (openai.Function(each.name, each.description, each.parameters, each.strict) for each in request.tools)
    return chat.ChatRequest(
        **options_of(request),
        messages=messages,
        max_completion_tokens=request.max_output_tokens,
        tools=list(map(openai.FunctionTool, functions)),
        tool_choice=choice if isinstance(choice, str) else openai.FunctionTool(openai.Function(choice.name)),
        parallel_tool_calls=request.parallel_tool_calls,
        response_format=chat.ResponseFormat(wanted.type, chat.NamedSchema(wanted.schema, wanted.strict)),
        reasoning_effort=request.reasoning.effort,
        reasoning_budget=request.reasoning_budget,
        chat_template_kwargs=request.chat_template_kwargs,
    )


def _append(messages: list[openai.ChatMessage], item: InputItem) -> None:
    """A reply's reasoning, text and calls are items apart, but one message."""
    if item.type == "function_call_output":
        messages.append(openai.ChatMessage("tool", _parts(item.output or ""), tool_call_id=item.call_id))
    elif item.type == "function_call":
        if not item.name:
            raise ApiError("A function_call item needs a name.", "input")
        call = openai.PastCall(openai.PastFunction(item.name, item.arguments), item.call_id)
        reply = _pop_reply(messages, may_have_text=True)
        messages.append(replace(reply, tool_calls=[*(reply.tool_calls or ()), call]))
    elif item.type == "reasoning":
        text = "\n".join(part.text or "" for part in _parts(item.content or item.summary or []))
        messages.append(replace(_pop_reply(messages, may_have_text=False), reasoning_content=text))
    elif not item.role or item.content is None:
        raise ApiError("A message needs a role and content.", "input")
    elif item.role == "assistant":
        messages.append(replace(_pop_reply(messages, may_have_text=False), content=_parts(item.content)))
    else:
        messages.append(openai.ChatMessage(item.role, _parts(item.content)))


def _pop_reply(messages: list[openai.ChatMessage], *, may_have_text: bool) -> openai.ChatMessage:
    """The reply that the next item goes on with, or a new one."""
    goes_on = messages and messages[-1].role == "assistant" and (may_have_text or messages[-1].content is None)
    return messages.pop() if goes_on else openai.ChatMessage("assistant")


def _parts(content: str | list[InputPart]) -> list[openai.Part]:
    return [openai.Part("text", content)] if isinstance(content, str) else list(map(_part, content))


def _part(part: InputPart) -> openai.Part:
    if part.type in _TEXT_PARTS or part.type == "refusal":
        return openai.Part("text", part.text or part.refusal)
    if part.type == "input_image" and part.image_url:
        return openai.Part("image_url", image_url=part.image_url)
    message = f"Fireside reads text, and pictures in image_url. It cannot read this {part.type[:40]!r} part."
    raise ApiError(message, "input", code="unsupported")
