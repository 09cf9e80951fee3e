"""From OpenAI's messages and tools to a prompt."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from fireside.server.api.errors import ApiError, blaming, too_long
from fireside.server.api.openai.requests import (
    ChatRequest,
)
from fireside.text.chat_format import ChatFormat
from fireside.text.openai_format import FieldError, read_messages, read_tools
from fireside.text.prompt import RenderedPrompt
from fireside.text.render import is_far_too_long, render_chat

_TEMPLATE_OWN = {"messages", "tools", "documents", "add_generation_prompt", "speaker"}


def chat_prompt(
    request: ChatRequest,
    answer: str | None,
    chat_format: ChatFormat,
    context: int,
    ids_of: Callable[[str], Sequence[int]],
) -> RenderedPrompt:
    """`answer` is the rule that the answer must fit, and `ids_of` gives the ids of an earlier reply."""
    try:
        messages = read_messages(request.messages, may_have_pictures=bool(chat_format.vision))
        tools = read_tools(request.tools, request.tool_choice, parallel=request.parallel_tool_calls)
    except FieldError as error:
        raise ApiError(str(error), error.field, code=error.code) from None
    if is_far_too_long(chat_format, messages, tools, context):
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


def _configured(chat_format: ChatFormat, request: ChatRequest) -> ChatFormat:
    variables, effort = request.chat_template_kwargs, request.reasoning_effort
    if taken := [name for name in variables if name in _TEMPLATE_OWN or name.endswith("_token")]:
        raise ApiError(f"{taken[0]} is not a template's switch. Leave it out.", "chat_template_kwargs")
    if (is_on := variables.get("enable_thinking")) is not None and is_on != (effort != "none"):
        if not isinstance(is_on, bool):
            raise ApiError("enable_thinking must be true or false.", "chat_template_kwargs")
        effort = None if is_on else "none"
    return chat_format.with_reasoning(effort, request.reasoning_budget).with_variables(**variables)
