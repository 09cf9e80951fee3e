"""From a conversation with tools to a prompt: in the template's own syntax where that loses nothing."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fireside.errors import ModelError
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message, Tool
from fireside.text.prompt import RenderedPrompt
from fireside.text.reasoning import Effort
from fireside.text.tokenizer import Part
from fireside.text.tool_calls.dialects import JsonCall
from fireside.text.tool_calls.history import arrangements, placeholders, without_tool_roles
from fireside.text.tool_calls.offer import ToolOffer
from fireside.text.tool_calls.syntax import HERMES, CallSyntax


class Tools(NamedTuple):
    listed: Sequence[Tool] = ()  # in the prompt
    callable: Sequence[Tool] = ()
    required: bool = False
    parallel: bool = True

    def offer(self, syntax: CallSyntax) -> ToolOffer | None:
        return (
            ToolOffer(self.callable, syntax, required=self.required, parallel=self.parallel) if self.callable else None
        )


def uses_tools(messages: Sequence[Message], tools: Tools) -> bool:
    return bool(tools.listed) or any(message.calls or message.role == "tool" for message in messages)


def render_chat(
    chat_format: ChatFormat,
    messages: list[Message],
    tools: Tools,
    answer: str | None = None,
    *,
    continue_last: bool = False,
) -> RenderedPrompt:
    """`answer` is a Lark expression, such as a `json_rule`, that the answer must fit."""
    syntax = HERMES
    if uses_tools(messages, tools):
        chat_format, messages, syntax = _with_tools(chat_format, messages, tools.listed, answer, continue_last)
    token_ids = chat_format.encode(messages, continue_last=continue_last)
    return chat_format.prompt(token_ids, messages[-1] if continue_last else None, answer, tools.offer(syntax))


def is_far_too_long(chat_format: ChatFormat, messages: list[Message], tools: Tools, context: int) -> bool:
    """Counting is rough, but ends early, so that a huge prompt is refused without being encoded."""
    question = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    plain = without_tool_roles(messages[:question], tools.listed), without_tool_roles(messages[question:], ())
    sizes = (chat_format.count(message, 2 * context, last=part is plain[1]) for part in plain for message in part)
    return any(total > 2 * context for total in accumulate(sizes))


class ToolFormat(ChatFormat):
    """Renders as `render_chat` does, for callers that try many parts of a conversation, such as the context window."""

    def __init__(self, plain: ChatFormat, tools: Sequence[Tool], answer: str | None = None) -> None:
        vars(self).update(vars(plain))
        self._plain, self._tools, self._answer = plain, tools, answer
        if tools:
            question = [Message("user", "")]
            self.fixed_tokens = len(self.encode(question)) - len(plain.encode(question))

    def with_reasoning(self, effort: Effort | None, budget: int | None = None) -> "ToolFormat":
        return ToolFormat(self._plain.with_reasoning(effort, budget), self._tools, self._answer)

    def offer(self, messages: Sequence[Message], *, continue_last: bool = False) -> ToolOffer | None:
        _, _, syntax = _with_tools(self._plain, list(messages), self._tools, self._answer, continue_last)
        return ToolOffer(self._tools, syntax, required=False, parallel=True) if self._tools else None

    def count(self, message: Message, limit: int, *, last: bool = False) -> int:
        calls = HERMES.write(message.calls) if message.calls else ""
        return super().count(message, limit, last=last) + self.tokenizer.count(calls, limit)

    def _parts(self, messages: Sequence[Message], continue_last: bool) -> list[Part]:
        chat_format, shape, _ = _with_tools(self._plain, list(messages), self._tools, self._answer, continue_last)
        return chat_format._parts(shape, continue_last)


def _with_tools(
    chat_format: ChatFormat, messages: list[Message], tools: Sequence[Tool], answer: str | None, continue_last: bool
) -> tuple[ChatFormat, list[Message], CallSyntax]:
    own = chat_format.call_syntax
    # A call that nothing announces could not be told from the start of a JSON answer.
    if own and not (answer and isinstance(own.dialect, JsonCall) and not own.tag(chat_format.tokenizer)):
        listing = chat_format.with_variables(tools=[tool.declaration() for tool in tools]) if tools else chat_format
        for shape in arrangements(messages):
            probe, texts = placeholders(shape)
            try:
                listing.render(shape, continue_last=continue_last)
                shown = listing.render(probe, continue_last=continue_last)
            except ModelError:  # some refuse two calls at once, or a schema that lacks something
                continue
            if all(text in shown for text in texts):
                return listing, shape, own
    return chat_format, without_tool_roles(messages, tools), HERMES
