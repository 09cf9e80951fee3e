"""What chat completions and completions share: an answer that is a list of choices."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec import Struct

from fireside.server.api.openai.answers import Answer, CompletionDetails, PromptDetails, Reason, Usage
from fireside.server.api.openai.requests import CommonRequest
from fireside.server.api.responder import Adapter, server_event
from fireside.text.pipeline import Output
from fireside.text.tokenizer import Tokenizer
from fireside.worker.remote import RemoteModel

LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for what JSON cannot write


class ChoicesAdapter(Adapter):
    id_prefix: ClassVar[str]
    chunk_kind: ClassVar[Literal["chat.completion.chunk", "text_completion"]]
    whole_kind: ClassVar[Literal["chat.completion", "text_completion"]]

    def __init__(self, request: CommonRequest, model: RemoteModel) -> None:
        self.n, self._includes_usage = request.n, request.stream_options.include_usage
        self._model, self._tokenizer = model.info.name, model.tokenizer
        self._id, self._created = self.id_prefix + secrets.token_hex(12), int(time.time())

    def end(self, outputs: Sequence[Output]) -> bytes:
        return (self._chunk(None, self._usage(outputs)) if self._includes_usage else b"") + b"data: [DONE]\n\n"

    def whole(self, outputs: Sequence[Output]) -> Answer[Struct]:
        choices = [self._whole_choice(choice, output) for choice, output in enumerate(outputs)]
        return Answer(self._id, self.whole_kind, self._created, self._model, choices, self._usage(outputs))

    @abstractmethod
    def _whole_choice(self, choice: int, output: Output) -> Struct: ...

    def _chunk(self, choice: Struct | None, usage: Usage | None = None) -> bytes:
        """Many clients read only the first choice of a chunk, so each has one."""
        choices = [choice] if choice else []
        return server_event(Answer(self._id, self.chunk_kind, self._created, self._model, choices, usage))

    def _usage(self, outputs: Sequence[Output]) -> Usage:
        """A prompt counts once, however many choices share it."""
        starts = range(0, len(outputs), self.n)
        by_prompt = [[output.usage for output in outputs[start : start + self.n]] for start in starts]
        read = sum(choices[0].prompt_tokens for choices in by_prompt)
        cached = sum(min(usage.cached_tokens for usage in choices) for choices in by_prompt)
        written = sum(output.usage.reply_tokens for output in outputs)
        reasoning = sum(output.reasoning_tokens for output in outputs)
        return Usage(read, written, read + written, PromptDetails(cached), CompletionDetails(reasoning))


def finish_reason(output: Output) -> Reason:
    return output.finish_reason if output.finish_reason in ("stop", "tool_calls") else "length"


def token_name(tokenizer: Tokenizer, token: int) -> str:
    """As OpenAI writes a token, which may be part of a character."""
    data = tokenizer.spelled([token])
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
