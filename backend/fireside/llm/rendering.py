"""From the library's request to the pipeline's prompt, and from the pipeline's events to the library's.

It runs where the tokenizer is: in the caller's process after `load`, and on the server after `connect`.
"""

import secrets
from typing import Protocol

from msgspec.structs import asdict, replace

from fireside.engine.limits import check_tokens
from fireside.engine_api.settings import DEFAULT_MAX_TOKENS, Sampling
from fireside.errors import ContextLengthError, OptionError
from fireside.llm.protocol import FOR_CHATS, Began, Ended, Piece, Request, Settings
from fireside.loader.info import ModelInfo
from fireside.text.chat_format import ChatFormat
from fireside.text.grammar import choice_rule, grammar_rule, json_rule, regex_rule
from fireside.text.messages import Message
from fireside.text.openai_format import PastCall, PastFunction, read_call, read_tools
from fireside.text.output_parser import Delta, ReasoningDelta, ToolCallDelta
from fireside.text.pictures import split_pictures
from fireside.text.pipeline import Output
from fireside.text.prompt import RenderedPrompt
from fireside.text.render import ToolFormat, is_far_too_long, render_chat, uses_tools
from fireside.text.tokenizer import Tokenizer
from fireside.text.window import fit
from fireside.validation import parse

REASONING_MAX_TOKENS = 8192  # the default in a chat whose model may reason


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    def chat_format(self) -> ChatFormat: ...


class Rendered:
    def __init__(self, request: Request[Message], model: Model, defaults: Sampling) -> None:
        info, is_chat = model.info, request.prompt is None
        reasons = is_chat and model.chat_format().can_reason and request.settings.get("reasoning_effort") != "none"
        max_tokens = defaults.max_tokens or (REASONING_MAX_TOKENS if reasons else DEFAULT_MAX_TOKENS)
        settings = parse(Settings, asdict(defaults) | {"max_tokens": max_tokens} | request.settings)
        rule, window_start = _answer_rule(settings), 0
        if request.prompt is None:
            self.prompt, window_start = _chat_prompt(request, settings, rule, model)
            settings = replace(settings, token_healing=False)
        elif stray := [name for name in FOR_CHATS if request.settings.get(name)]:
            raise OptionError(f"{stray[0]} is for a chat, and this prompt is raw. Give a list of messages.")
        else:
            self.prompt = RenderedPrompt(_raw_ids(request.prompt, model), grammar=rule and f"start: {rule}")
        check_tokens(split_pictures(self.prompt.token_ids)[0], info.context - 1, info)
        self.sampling = Sampling(**{name: getattr(settings, name) for name in Sampling.__struct_fields__})
        self.began = Began(info.name, window_start, settings.max_tokens)
        self._strips = bool(rule and self.prompt.reasoning)  # the grammar leaves room for what follows reasoning

    def piece(self, delta: Delta, output: Output) -> Piece:
        """`output` already includes `delta`."""
        if isinstance(delta, ToolCallDelta):
            return Piece(delta.choice, "call", "", delta.token_ids, delta.logprobs)
        if isinstance(delta, ReasoningDelta):
            return Piece(delta.choice, "reasoning", delta.text, delta.token_ids, delta.logprobs)
        text = output.text.lstrip()[-len(delta.text) :] if self._strips and delta.text else delta.text
        return Piece(delta.choice, "answer", text, delta.token_ids, delta.logprobs)

    def ended(self, choice: int, output: Output) -> Ended:
        whole = output.calls if output.finish_reason == "tool_calls" else []
        calls = [read_call(PastCall(PastFunction(call.name, call.arguments), secrets.token_hex())) for call in whole]
        return Ended(choice, output.finish_reason, output.usage, output.reasoning_seconds, calls)


def _answer_rule(settings: Settings) -> str | None:
    if settings.schema is not None:
        return json_rule(settings.schema, strict=False)
    if settings.pattern is not None:
        return regex_rule(settings.pattern)
    if settings.choices is not None:
        return choice_rule(settings.choices)
    return None if settings.grammar is None else grammar_rule(settings.grammar)


def _raw_ids(prompt: str | list[int], model: Model) -> list[int]:
    if not isinstance(prompt, str):
        return prompt
    most = 16 * model.info.context  # counted as plain text, a control token's spelling takes many tokens
    if len(prompt) > most and model.tokenizer.count(prompt, most) > most:
        raise _far_too_long(model.info)
    return model.tokenizer.encode(prompt)


def _chat_prompt(
    request: Request[Message], settings: Settings, rule: str | None, model: Model
) -> tuple[RenderedPrompt, int]:
    """Also the start of its window."""
    messages, context, continues = request.messages, model.info.context, request.continues
    if not messages:
        raise OptionError("A chat needs at least one message.")
    chat_format = model.chat_format().with_reasoning(settings.reasoning_effort, settings.reasoning_budget)
    tools = read_tools(settings.tools, settings.tool_choice, parallel=settings.parallel_tool_calls)
    if request.window_start is None:
        if is_far_too_long(chat_format, messages, tools, context):
            raise _far_too_long(model.info)
        return render_chat(chat_format, messages, tools, rule, continue_last=continues), 0
    if uses_tools(messages, tools):
        chat_format = ToolFormat(chat_format, tools.listed, rule)
    room = min(settings.max_tokens or context, context // 4)
    window = fit(
        chat_format, messages, context=context, reply_tokens=room, start=request.window_start, continue_last=continues
    )
    listed = chat_format.offer(messages[window.start :], continue_last=continues)
    offer = listed and tools.offer(listed.syntax)
    return chat_format.prompt(window.prompt, messages[-1] if continues else None, rule, offer), window.start


def _far_too_long(info: ModelInfo) -> ContextLengthError:
    return ContextLengthError(
        f"The prompt is far too long for a context of {info.context:,} tokens. Shorten it, or raise --context."
    )
