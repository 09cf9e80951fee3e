"""What a client sends, and the chat request that it comes to."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from fireside.engine_api.settings import Tokens
from fireside.server.api.errors import ApiError
from fireside.server.api.fields import GenerationOptions, Stop, options_of
from fireside.server.api.openai import requests as chat
from fireside.text import openai_format as openai
from fireside.text.grammar import Schema
from fireside.text.reasoning import Effort

CHAT_FIELDS = {"messages": "messages", "response_format": "output_config.format"}  # and what each is called here

# Claude Code begins its system prompt with this, and a part of it that differs each time would defeat the prefix cache.
_BILLING_HEADER = re.compile(r"\Ax-anthropic-billing-header:(?: \w+=[^;\s]*;)*\s*")


class Source(Struct, frozen=True):
    type: str
    data: str = ""


class InputBlock(Struct, frozen=True):
    """One struct for all types, so that one that cannot be read is refused by its name."""

    type: str
    text: str = ""
    thinking: str = ""
    source: Source | str | None = None
    id: str | None = None
    name: str = ""
    input: Schema | None = None
    tool_use_id: str | None = None
    content: "str | list[InputBlock] | None" = None
    is_error: bool | None = None


class InputMessage(Struct, frozen=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[InputBlock]


class ClientTool(Struct, frozen=True):
    name: openai.ToolName
    type: Literal["custom"] | None = None
    description: str | None = None
    input_schema: Schema | None = None
    strict: bool | None = None


class ToolChoice(Struct, frozen=True):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class Thinking(Struct, frozen=True):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Tokens | None = None


class OutputFormat(Struct, frozen=True):
    type: Literal["json_schema"]
    schema: Schema


class OutputConfig(Struct, frozen=True):
    effort: Effort | None = None
    format: OutputFormat | None = None


class MessagesRequest(GenerationOptions, frozen=True, kw_only=True):
    unsupported = {
        **GenerationOptions.unsupported,
        "container": "Fireside runs no code.",
        "mcp_servers": "Call the server yourself, and list its tools.",
        "output_format": "Use output_config.format.",
    }

    messages: Annotated[list[InputMessage], Meta(min_length=1)]
    system: str | list[InputBlock] = ""
    stop_sequences: Annotated[list[Stop], Meta(max_length=32)] = []
    tools: Annotated[list[ClientTool], Meta(max_length=openai.MAX_TOOLS)] = []
    tool_choice: ToolChoice = ToolChoice("auto")
    thinking: Thinking = Thinking("disabled")
    output_config: OutputConfig = OutputConfig()
    chat_template_kwargs: dict[str, Any] = {}


def as_chat(request: MessagesRequest) -> chat.ChatRequest:
    system = [replace(part, text=_BILLING_HEADER.sub("", part.text or "")) for part in _parts(request.system)]
    system = [part for part in system if part.text or part.image_url]
    messages = [openai.ChatMessage("system", system)] if system else []
    messages += [each for message in request.messages for each in _messages(message)]
    functions = (openai.Function(each.name, each.description, each.input_schema, each.strict) for each in request.tools)
    wanted, thinks = request.output_config.format, request.thinking.type != "disabled"
    schema = chat.NamedSchema(wanted.schema if wanted else None)
    return chat.ChatRequest(
        **options_of(request),
        messages=messages,
        continue_final_message=messages[-1].role == "assistant" and not messages[-1].tool_calls,
        stop=request.stop_sequences,
        tools=list(map(openai.FunctionTool, functions)),
        tool_choice=_tool_choice(request.tool_choice),
        parallel_tool_calls=not request.tool_choice.disable_parallel_tool_use,
        response_format=chat.ResponseFormat("json_schema" if wanted else "text", schema),
        reasoning_effort=request.output_config.effort if thinks else "none",
        reasoning_budget=request.thinking.budget_tokens,
        chat_template_kwargs={"enable_thinking": thinks} | request.chat_template_kwargs,
    )


def _tool_choice(choice: ToolChoice) -> Literal["none", "auto", "required"] | openai.FunctionTool:
    if choice.type == "tool":
        return openai.FunctionTool(openai.Function(choice.name))
    return "required" if choice.type == "any" else choice.type


def _messages(message: InputMessage) -> Iterator[openai.ChatMessage]:
    """The results of calls come in a user's message, and are each a message of their own to a template."""
    blocks = [InputBlock("text", message.content)] if isinstance(message.content, str) else message.content

    def of_type(kind: str) -> list[InputBlock]:
        return [block for block in blocks if block.type == kind]

    if message.role == "assistant":
        said = [block for block in blocks if block.type not in ("thinking", "redacted_thinking", "tool_use")]
        reasoning = "\n".join(block.thinking for block in of_type("thinking"))
        calls = [openai.PastCall(openai.PastFunction(each.name, each.input), each.id) for each in of_type("tool_use")]
        yield openai.ChatMessage("assistant", _parts(said), reasoning_content=reasoning, tool_calls=calls)
        return
    for result in of_type("tool_result"):
        failure = [openai.Part("text", "The call failed.")] if result.is_error else []
        yield openai.ChatMessage("tool", failure + _parts(result.content or []), tool_call_id=result.tool_use_id)
    if (said := [block for block in blocks if block.type != "tool_result"]) or not blocks:
        yield openai.ChatMessage(message.role, _parts(said))


def _parts(content: str | list[InputBlock]) -> list[openai.Part]:
    return [openai.Part("text", content)] if isinstance(content, str) else list(map(_part, content))


def _part(block: InputBlock) -> openai.Part:
    match block.type, block.source:
        case "text", _:
            return openai.Part("text", block.text)
        case "document", Source(type="text", data=text):
            return openai.Part("text", text)
        case "image", Source(type="base64", data=data):
            return openai.Part("image_url", image_url=f"data:image;base64,{data}")
    message = f"Fireside reads text, and pictures in base64. It cannot read this {block.type[:40]!r} block."
    raise ApiError(message, "messages", code="unsupported")
