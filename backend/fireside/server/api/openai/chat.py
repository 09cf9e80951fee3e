"""/v1/chat/completions."""

import secrets
from collections import defaultdict
from collections.abc import Sequence

from fireside.engine_api.messages import TokenLogprobs
from fireside.server.api.errors import ApiError
from fireside.server.api.openai import answers
from fireside.server.api.openai.answers import (
    AssistantMessage,
    Call,
    CallDelta,
    CalledFunction,
    ChatChoice,
    ChatLogprobs,
    ChunkChoice,
    FunctionDelta,
    TokenLogprob,
    TopLogprob,
)
from fireside.server.api.openai.chat_turn import ChatTurn
from fireside.server.api.openai.choices import LEAST_LOGPROB, ChoicesAdapter, finish_reason, token_name
from fireside.server.api.openai.requests import ChatRequest
from fireside.text.output_parser import Delta, ReasoningDelta, ToolCallDelta
from fireside.text.pipeline import Output


class ChatAdapter(ChoicesAdapter):
    id_prefix = "chatcmpl-"
    chunk_kind = "chat.completion.chunk"
    whole_kind = "chat.completion"

    def __init__(self, request: ChatRequest, turn: ChatTurn) -> None:
        if request.top_logprobs and not request.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
        super().__init__(request, turn.model)
        self.prompts, self.sampling, self._turn = [turn.prompt], turn.sampling, turn
        self._call_ids = defaultdict[tuple[int, int], str](lambda: f"call_{secrets.token_hex(12)}")

    def begin(self) -> bytes:
        return b"".join(self._chunk(ChunkChoice(choice, answers.Delta("assistant", ""))) for choice in range(self.n))

    def add(self, delta: Delta, output: Output) -> bytes:
        if isinstance(delta, ToolCallDelta):
            shown = answers.Delta(tool_calls=self._call_deltas(delta))
        elif isinstance(delta, ReasoningDelta):
            shown = answers.Delta(reasoning_content=delta.text or None)
        else:
            shown = answers.Delta(content=self._turn.more_answer(delta, output) or None)
        if not delta.logprobs and shown == answers.Delta():
            return b""
        return self._chunk(ChunkChoice(delta.choice, shown, self._logprobs(delta.logprobs) if delta.logprobs else None))

    def finish(self, choice: int, output: Output) -> bytes:
        self._turn.remember(output)
        return self._chunk(ChunkChoice(choice, answers.Delta(), finish_reason=finish_reason(output)))

    def _whole_choice(self, choice: int, output: Output) -> ChatChoice:
        calls = [
            Call(self._call_ids[choice, index], CalledFunction(call.name, call.arguments))
            for index, call in enumerate(output.calls)
        ]
        content = self._turn.answer(output) or (None if calls else "")
        logprobs = None if self.sampling.logprobs is None else self._logprobs(output.logprobs)
        message = AssistantMessage(content, None, output.reasoning or None, calls)
        return ChatChoice(choice, message, logprobs, finish_reason(output))

    def _call_deltas(self, delta: ToolCallDelta) -> list[CallDelta]:
        """One for each call, since clients look them up by their index."""
        calls: dict[int, CallDelta] = {}
        for index, name, arguments in delta.fragments:
            if name:
                calls[index] = CallDelta(
                    index, FunctionDelta("", name), self._call_ids[delta.choice, index], "function"
                )
            calls.setdefault(index, CallDelta(index, FunctionDelta(""))).function.arguments += arguments
        return list(calls.values())

    def _logprobs(self, tokens: Sequence[TokenLogprobs]) -> ChatLogprobs:
        def fields(id: int, logprob: float) -> tuple[str, float, list[int]]:
            return token_name(self._tokenizer, id), max(logprob, LEAST_LOGPROB), [*self._tokenizer.token_bytes(id)]

        return ChatLogprobs(
            [
                TokenLogprob(
                    *fields(each.token_id, each.logprob), [TopLogprob(*fields(*top)) for top in each.alternatives]
                )
                for each in tokens
            ]
        )
