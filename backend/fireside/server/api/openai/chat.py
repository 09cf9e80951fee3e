"""/v1/chat/completions."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from fireside.engine.messages import TokenLogprobs
from fireside.engine.settings import Sampling
from fireside.server.api.openai import responses
from fireside.server.api.openai.chat_prompt import chat_prompt
from fireside.server.api.openai.errors import ApiError
from fireside.server.api.openai.generated_ids import GeneratedIds
from fireside.server.api.openai.requests import ChatRequest
from fireside.server.api.openai.responder import LEAST_LOGPROB, Adapter, finish_reason, stops, token_name
from fireside.server.api.openai.responses import (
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
from fireside.text.output_parser import Delta, ReasoningDelta, ToolCallDelta
from fireside.text.pipeline import Output
from fireside.worker.remote import RemoteModel


class ChatAdapter(Adapter):
    id_prefix = "chatcmpl-"
    chunk_kind = "chat.completion.chunk"
    whole_kind = "chat.completion"

    def __init__(
        self, request: ChatRequest, sampling: Sampling, model: RemoteModel, person: str, known: GeneratedIds
    ) -> None:
        if request.top_logprobs and not request.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true.", "top_logprobs")
        prompt = chat_prompt(
            request, model.chat_format(None), model.info.context, partial(known.get, person, model.info.path)
        )
        self.prompts = [prompt]
        self.sampling = replace(
            sampling,
            max_tokens=request.max_completion_tokens or sampling.max_tokens,
            stop=stops(request.stop),
            logprobs=request.top_logprobs if request.logprobs else None,
        )
        self._tokenizer, self._remember = model.tokenizer, partial(known.remember, person, model.info.path)
        self._call_ids = defaultdict[tuple[int, int], str](lambda: f"call_{secrets.token_hex(12)}")
        # After a label such as "ASSISTANT:", the first space belongs to the label.
        follows_label = model.tokenizer.token_bytes(prompt.token_ids[-1])[-1:].strip()
        self._lead = " " if follows_label and not request.continue_final_message else ""

    def first_chunk(self, choice: int) -> ChunkChoice:
        return ChunkChoice(choice, responses.Delta("assistant", ""))

    def chunk(self, delta: Delta, output: Output) -> ChunkChoice | None:
        if isinstance(delta, ToolCallDelta):
            shown = responses.Delta(tool_calls=self._call_deltas(delta))
        elif isinstance(delta, ReasoningDelta):
            shown = responses.Delta(reasoning_content=delta.text or None)
        else:
            is_first = len(delta.text) == len(output.text)
            shown = responses.Delta(content=delta.text.removeprefix(self._lead * is_first) or None)
        if not delta.logprobs and shown == responses.Delta():
            return None
        return ChunkChoice(delta.choice, shown, self._logprobs(delta.logprobs) if delta.logprobs else None)

    def last_chunk(self, choice: int, output: Output) -> ChunkChoice:
        self._remember(output.text, output.answer_ids)
        return ChunkChoice(choice, responses.Delta(), finish_reason=finish_reason(output))

    def whole(self, choice: int, output: Output) -> ChatChoice:
        calls = [
            Call(self._call_ids[choice, index], CalledFunction(call.name, call.arguments))
            for index, call in enumerate(output.calls)
        ]
        content = output.text.removeprefix(self._lead) or (None if calls else "")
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
