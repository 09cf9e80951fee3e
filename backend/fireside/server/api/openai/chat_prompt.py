"""From OpenAI's messages and tools to a prompt."""

import json
from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import accumulate

from msgspec.structs import replace

from fireside.chat.transfer.decoding import parse_json
from fireside.errors import TEXT_ONLY, PictureError
from fireside.picture import Picture, read_data_url
from fireside.server.api.errors import ApiError, blaming, too_long
from fireside.server.api.openai.requests import (
    ChatMessage,
    ChatRequest,
    FunctionTool,
    ImageUrl,
    Part,
    PastCall,
)
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message, Tool, ToolCall, join_parts
from fireside.text.prompt import RenderedPrompt
from fireside.text.render import Tools, render_chat
from fireside.text.tool_calls.history import without_tool_roles

_TEMPLATE_OWN = {"messages", "tools", "documents", "add_generation_prompt", "speaker"}
MAX_PICTURES = 100


def chat_prompt(
    request: ChatRequest,
    answer: str | None,
    chat_format: ChatFormat,
    context: int,
    ids_of: Callable[[str], Sequence[int]],
) -> RenderedPrompt:
    """`answer` is the rule that the answer must fit, and `ids_of` gives the ids of an earlier reply."""
    _check_pictures(request, chat_format)
    messages = [_message(message, f"messages[{index}]") for index, message in enumerate(request.messages)]
    tools = _tools(request)
    # Counting is rough, but ends early, so that a huge prompt is refused without being encoded.
    question = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    plain = without_tool_roles(messages[:question], tools.listed), without_tool_roles(messages[question:], ())
    sizes = (chat_format.count(message, 2 * context, last=part is plain[1]) for part in plain for message in part)
    if any(total > 2 * context for total in accumulate(sizes)):
        raise too_long("messages", context)
    if request.continue_final_message and (messages[-1].role != "assistant" or messages[-1].calls):
        raise ApiError("Only an assistant's text can be continued.", "continue_final_message")

    messages = [
        replace(each, token_ids=ids_of(each.content)) if each.role == "assistant" else each for each in messages
    ]
    chat_format = _configured(chat_format, request)
    with blaming("tools"):
        prompt = render_chat(chat_format, messages, tools, answer, continue_last=request.continue_final_message)
    if len(prompt.token_ids) >= context:
        raise too_long("messages", context, len(prompt.token_ids))
    return prompt


def _tools(request: ChatRequest) -> Tools:
    functions, choice = [tool.function for tool in request.tools], request.tool_choice
    tools = {
        each.name: Tool(each.name, each.description or "", each.parameters, bool(each.strict)) for each in functions
    }
    listed = list(tools.values())
    if len(tools) < len(functions):
        raise ApiError("Two tools have the same name. Rename one.", "tools")
    if isinstance(choice, FunctionTool):
        if choice.function.name not in tools:
            raise ApiError(f"tool_choice names {choice.function.name}, which is not among the tools.", "tool_choice")
        return Tools(listed, [tools[choice.function.name]], required=True, parallel=False)
    if choice == "required" and not tools:
        raise ApiError("A call cannot be required without tools.", "tool_choice")
    return Tools() if choice == "none" else Tools(listed, listed, choice == "required", request.parallel_tool_calls)


def _message(message: ChatMessage, place: str) -> Message:
    text, pictures = _content(message, place)
    if message.role == "assistant":
        calls = tuple(map(_call, message.tool_calls or ()))
        reasoning = message.reasoning_content or ""
        return Message("assistant", text, message.name, calls=calls, reasoning=reasoning, pictures=pictures)
    if message.content is None:
        raise ApiError(f"A {message.role} message needs content.", f"{place}.content")
    if message.role == "tool":
        return Message("tool", text, message.name, call_id=_short_id(message.tool_call_id), pictures=pictures)
    return Message("user" if message.role == "user" else "system", text, message.name, pictures=pictures)


def _check_pictures(request: ChatRequest, chat_format: ChatFormat) -> None:
    """Before any is decoded."""
    lists = (message.content for message in request.messages if isinstance(message.content, list))
    count = sum(part.type == "image_url" for parts in lists for part in parts)
    if count and not chat_format.vision:
        raise ApiError(TEXT_ONLY, "messages", code="unsupported")
    if count > MAX_PICTURES:
        raise ApiError(f"A request may hold {MAX_PICTURES} pictures, not {count:,}. Leave out the oldest.", "messages")


def _content(message: ChatMessage, place: str) -> tuple[str, tuple[Picture, ...]]:
    if not isinstance(message.content, list):
        return message.content or "", ()
    return join_parts(_part(part, f"{place}.content[{index}]") for index, part in enumerate(message.content))


def _part(part: Part, param: str) -> str | Picture:
    if part.type not in ("text", "refusal", "image_url"):
        raise ApiError(f"Fireside reads text and pictures, not {part.type[:40]!r} parts.", param, code="unsupported")
    value: ImageUrl | str | None = getattr(part, part.type)
    if value is None:
        raise ApiError(f"A part of type {part.type} needs {part.type}.", param)
    content = value.url if isinstance(value, ImageUrl) else value
    try:
        return read_data_url(content) if part.type == "image_url" else content
    except PictureError as error:
        raise ApiError(str(error), param) from None


def _call(call: PastCall) -> ToolCall:
    arguments = call.function.arguments or "{}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    try:
        value = parse_json(text)
    except ValueError:  # as from a reply that was cut short
        value = text
    return ToolCall(_short_id(call.id), call.function.name, value, text)


def _short_id(id: str | None) -> str:
    """Mistral's templates insist on nine letters and digits."""
    return sha256((id or "").encode()).hexdigest()[:9]


def _configured(chat_format: ChatFormat, request: ChatRequest) -> ChatFormat:
    variables, effort = request.chat_template_kwargs, request.reasoning_effort
    if taken := [name for name in variables if name in _TEMPLATE_OWN or name.endswith("_token")]:
        raise ApiError(f"{taken[0]} is not a template's switch. Leave it out.", "chat_template_kwargs")
    if (is_on := variables.get("enable_thinking")) is not None and is_on != (effort != "none"):
        if not isinstance(is_on, bool):
            raise ApiError("enable_thinking must be true or false.", "chat_template_kwargs")
        effort = None if is_on else "none"
    return chat_format.with_reasoning(effort, request.reasoning_budget).with_variables(**variables)
