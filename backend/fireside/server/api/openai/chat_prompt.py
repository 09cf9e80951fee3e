"""From OpenAI's messages and tools to a prompt."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import accumulate

from msgspec.structs import replace

from fireside.chat.transfer.decoding import parse_json
from fireside.errors import ModelError
from fireside.server.api.openai.errors import ApiError, too_long
from fireside.server.api.openai.requests import ChatMessage, ChatRequest, Function, PastCall
from fireside.server.api.openai.splitter import END_THINK, THINK
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message, ToolCall
from fireside.text.tool_calls import CallSyntax, plain_syntax, without_tool_roles

_TEMPLATE_OWN = {"messages", "tools", "documents", "add_generation_prompt", "speaker"}


def chat_prompt(
    asked: ChatRequest, chat_format: ChatFormat, context: int, recall: Callable[[str], Sequence[int]]
) -> tuple[list[int], CallSyntax]:
    """The prompt, and how it has told the model to write calls. `recall` gives the ids of an earlier reply."""
    messages = [_message(message, f"messages[{index}]") for index, message in enumerate(asked.messages)]
    tools = [_declared(tool.function) for tool in asked.tools if asked.tool_choice != "none"]
    plain = without_tool_roles(messages, tools)
    # Counting is rough, but ends early, so that a huge prompt is refused without being encoded.
    if any(total > 2 * context for total in accumulate(chat_format.count(message, 2 * context) for message in plain)):
        raise too_long("messages", context)
    if asked.continue_final_message and (messages[-1].role != "assistant" or messages[-1].calls):
        raise ApiError("Only an assistant's text can be continued.", "continue_final_message")

    def encode(messages: Sequence[Message], **variables: object) -> list[int]:
        recalled = [
            replace(message, token_ids=recall(message.content)) if message.role == "assistant" else message
            for message in messages
        ]
        variables |= _variables(asked)
        prompt = chat_format.encode(recalled, continue_last=asked.continue_final_message, variables=variables)
        if len(prompt) >= context:
            raise too_long("messages", context, len(prompt))
        return prompt

    own = chat_format.call_syntax if plain != messages else None
    # A call that nothing announces could not be told from the start of a JSON answer.
    if own and (own.tag or asked.response_format.type == "text"):
        with suppress(ModelError):  # some templates refuse a history, such as one with two calls at once
            return encode(messages, **({"tools": tools} if tools else {})), own
    return encode(plain), plain_syntax(chat_format.tokenizer)


def _message(message: ChatMessage, place: str) -> Message:
    text = _text(message, place)
    if message.role == "assistant":
        if message.reasoning_content:
            text = f"{THINK}\n{message.reasoning_content}\n{END_THINK}\n\n{text}"
        return Message("assistant", text, message.name, calls=tuple(map(_call, message.tool_calls or ())))
    if message.content is None:
        raise ApiError(f"A {message.role} message needs content.", f"{place}.content")
    if message.role == "tool":
        return Message("tool", text, message.name, call_id=_short_id(message.tool_call_id))
    return Message("user" if message.role == "user" else "system", text, message.name)


def _text(message: ChatMessage, place: str) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    texts = []
    for index, part in enumerate(message.content):
        param = f"{place}.content[{index}]"
        if part.type not in ("text", "refusal"):
            raise ApiError(f"Fireside reads only text, not {part.type[:40]!r} parts.", param, code="unsupported")
        if (text := part.text if part.type == "text" else part.refusal) is None:
            raise ApiError(f"A {part.type} part needs {part.type}.", param)
        texts.append(text)
    return "\n".join(texts)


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


def _declared(function: Function) -> dict[str, object]:
    """With nothing left out, since templates reach for every part."""
    parameters = function.parameters or {"type": "object", "properties": {}}
    described = {"name": function.name, "description": function.description or "", "parameters": parameters}
    return {"type": "function", "function": described}


def _variables(asked: ChatRequest) -> dict[str, object]:
    switches = asked.chat_template_kwargs
    if taken := [name for name in switches if name in _TEMPLATE_OWN or name.endswith("_token")]:
        raise ApiError(f"{taken[0]} is not a template's switch. Leave it out.", "chat_template_kwargs")
    effort = asked.reasoning_effort
    return {"reasoning_effort": effort, "enable_thinking": effort != "none", **switches} if effort else {**switches}
