"""/v1/chat/completions."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, takewhile

from msgspec.structs import replace

from fireside.engine.messages import TokenLogprobs
from fireside.engine.settings import Sampling
from fireside.server.api.openai.chat_prompt import chat_prompt
from fireside.server.api.openai.errors import ApiError
from fireside.server.api.openai.exchange import LEAST_LOGPROB, Order, Writer, stops, token_name
from fireside.server.api.openai.grammars import Offer, Thinking, json_rule, reply_grammar
from fireside.server.api.openai.recall import Recall
from fireside.server.api.openai.requests import ChatRequest, Function, Tool
from fireside.server.api.openai.responses import (
    Call,
    CalledFunction,
    Candidate,
    ChatChoice,
    ChatLogprobs,
    Chosen,
    ChunkChoice,
    Delta,
    Reason,
    Said,
)
from fireside.server.api.openai.splitter import END_THINK, THINK, Splitter
from fireside.text.pipeline import TextDelta
from fireside.text.tokenizer import Tokenizer
from fireside.text.tool_calls import HIDDEN_TAG
from fireside.worker.remote import RemoteModel


class ChatWriter(Writer):
    id_prefix = "chatcmpl-"
    chunk_kind = "chat.completion.chunk"
    whole_kind = "chat.completion"

    def __init__(
        self,
        index: int,
        prompt: list[int],
        splitter: Splitter,
        *,
        asked: ChatRequest,
        tokenizer: Tokenizer,
        hidden_id: int | None,
        remember: Callable[[str, list[int]], None],
    ) -> None:
        """`hidden_id` is a control token that begins calls, and so leaves no trace in the engine's text."""
        super().__init__(index, prompt)
        self._splitter, self._tokenizer, self._hidden_id, self._remember = splitter, tokenizer, hidden_id, remember
        self._whole = ChatChoice(index, Said(None, None), ChatLogprobs([]) if asked.logprobs else None, "stop")
        self._text = ""
        self._ids: list[int] = []
        # After a label such as "ASSISTANT:", the first space belongs to the label.
        self._skips_space = bool(tokenizer.token_bytes(prompt[-1])[-1:].strip()) and not asked.continue_final_message

    def begin(self) -> list[ChunkChoice]:
        return [ChunkChoice(self.index, Delta("assistant", ""))]

    def push(self, piece: TextDelta) -> list[ChunkChoice]:
        text = piece.text.removeprefix(" ") if self._skips_space and not self._text else piece.text
        self._text += piece.text
        self._ids += piece.token_ids
        if self._hidden_id in piece.token_ids:
            following = piece.token_ids[piece.token_ids.index(self._hidden_id) :]
            after = b"".join(map(self._tokenizer.token_bytes, following)).decode(errors="ignore")
            text = text.removesuffix(after) + HIDDEN_TAG + after
        return self._add(self._splitter.push(text), [self._chosen(token) for token in piece.logprobs])

    def finish(self, reason: Reason) -> list[ChunkChoice]:
        rest = self._add(self._splitter.push("", last=True), [])
        self._remember(self._text, self._ids)
        message = self._whole.message
        if message.reasoning_content:
            size = len(self._text.partition(END_THINK)[0].encode())
            ends = accumulate(len(self._tokenizer.token_bytes(id)) for id in self._ids)
            self.reasoning_tokens = sum(end <= size for end in ends)
        if message.content is None and not message.tool_calls:
            message.content = ""
        self._whole.finish_reason = "tool_calls" if reason == "stop" and self._splitter.is_between_calls else reason
        return [*rest, ChunkChoice(self.index, Delta(), finish_reason=self._whole.finish_reason)]

    def whole(self) -> ChatChoice:
        return self._whole

    def _add(self, delta: Delta, tokens: list[Chosen]) -> list[ChunkChoice]:
        """The whole message is the sum of its deltas, so that it is the same streamed or not."""
        message = self._whole.message
        if delta.reasoning_content:
            message.reasoning_content = (message.reasoning_content or "") + delta.reasoning_content
        if delta.content:
            message.content = (message.content or "") + delta.content
        for call in delta.tool_calls:
            if call.id and call.function.name:
                message.tool_calls.append(Call(call.id, CalledFunction(call.function.name, "")))
            message.tool_calls[-1].function.arguments += call.function.arguments
        if self._whole.logprobs:
            self._whole.logprobs.content += tokens
        if not tokens and delta == Delta():
            return []
        return [ChunkChoice(self.index, delta, ChatLogprobs(tokens) if tokens else None)]

    def _chosen(self, token: TokenLogprobs) -> Chosen:
        own, *others = (
            Candidate(token_name(self._tokenizer, id), max(logprob, LEAST_LOGPROB), [*self._tokenizer.token_bytes(id)])
            for id, logprob in [(token.token_id, token.logprob), *token.alternatives]
        )
        return Chosen(own.token, own.logprob, own.bytes, others)


def chat_order(asked: ChatRequest, sampling: Sampling, model: RemoteModel, person: str, recall: Recall) -> Order:
    if asked.top_logprobs and not asked.logprobs:
        raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
    tokenizer, chat_format = model.tokenizer, model.chat_format(None)
    functions, content = _callable(asked), json_rule(asked.response_format)
    prompt, syntax = chat_prompt(asked, chat_format, model.info.context, partial(recall.ids, person, model.info.path))
    required = asked.tool_choice not in ("none", "auto")
    several = asked.parallel_tool_calls and not isinstance(asked.tool_choice, Tool)
    offer = Offer(functions, syntax, required, several) if functions else None
    is_free = not (content or required)
    thinking = _thinking(asked, prompt, tokenizer)

    triggers = syntax.triggers([function.name for function in functions])
    writers = [
        ChatWriter(
            index,
            prompt,
            Splitter(triggers, is_free=is_free, is_reasoning=thinking == "begun"),
            asked=asked,
            tokenizer=tokenizer,
            hidden_id=syntax.hidden_id if offer else None,
            remember=partial(recall.remember, person, model.info.path),
        )
        for index in range(asked.n)
    ]
    sampling = replace(
        sampling,
        max_tokens=asked.max_completion_tokens or sampling.max_tokens,
        stop=(*(chat_format.stop_strings if is_free else ()), *stops(asked.stop)),
        logprobs=asked.top_logprobs if asked.logprobs else None,
    )
    return Order(writers, asked.n, sampling, reply_grammar(content, offer, thinking, tokenizer))


def _callable(asked: ChatRequest) -> list[Function]:
    functions, choice = {tool.function.name: tool.function for tool in asked.tools}, asked.tool_choice
    if len(functions) < len(asked.tools):
        raise ApiError("Two tools have the same name. Rename one.", "tools")
    if isinstance(choice, Tool):
        if choice.function.name not in functions:
            raise ApiError(f"tool_choice names {choice.function.name}, which is not among the tools.", "tool_choice")
        return [functions[choice.function.name]]
    if choice == "required" and not functions:
        raise ApiError("A call cannot be required without tools.", "tool_choice")
    return [] if choice == "none" else list(functions.values())


def _thinking(asked: ChatRequest, prompt: list[int], tokenizer: Tokenizer) -> Thinking:
    """Some templates open the reasoning themselves, and some close it at once to switch it off."""
    since_control_token = list(takewhile(tokenizer.token_bytes, reversed(prompt[-16:])))
    ending = tokenizer.decode(reversed(since_control_token)).rstrip()
    if ending.endswith(THINK):
        return "begun"
    is_wanted = asked.chat_template_kwargs.get("enable_thinking", asked.reasoning_effort != "none")
    return "maybe" if is_wanted and THINK in tokenizer.vocabulary.added and not ending.endswith(END_THINK) else "no"
