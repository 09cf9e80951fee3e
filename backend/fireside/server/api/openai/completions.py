"""/v1/completions."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from fireside.engine_api.messages import TokenLogprobs
from fireside.engine_api.settings import Sampling
from fireside.server.api.constraints import answer_rule
from fireside.server.api.errors import ApiError
from fireside.server.api.fields import stops
from fireside.server.api.openai.answers import TextChoice, TextLogprobs
from fireside.server.api.openai.choices import LEAST_LOGPROB, ChoicesAdapter, finish_reason, token_name
from fireside.server.api.openai.requests import CompletionRequest, format_rule
from fireside.server.api.raw_prompts import listed, render_raw
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Output
from fireside.worker.remote import RemoteModel


class CompletionAdapter(ChoicesAdapter):
    id_prefix = "cmpl-"
    chunk_kind = whole_kind = "text_completion"

    def __init__(self, request: CompletionRequest, sampling: Sampling, model: RemoteModel) -> None:
        if request.best_of not in (None, 1, request.n):
            raise ApiError("best_of is not supported. Ask for n choices with logprobs.", "best_of", code="unsupported")
        if request.echo and request.suffix:
            raise ApiError("A prompt with a suffix cannot be echoed. Drop one of them.", "echo", code="unsupported")
        super().__init__(request, model)
        given, rule = listed(request.prompt, request.n), answer_rule(request, format_rule(request.response_format))
        self.prompts = [render_raw(prompt, model, rule, request.suffix) for prompt in given]
        self.sampling = replace(
            sampling, max_tokens=request.max_tokens or None, stop=stops(request.stop), logprobs=request.logprobs
        )
        self.prefill_only = request.max_tokens == 0
        self.prompt_logprobs = request.echo and request.logprobs is not None
        texts = [prompt if isinstance(prompt, str) else model.tokenizer.decode(prompt) for prompt in given]
        self._texts = [text for text in texts for _ in range(request.n)]  # each choice's prompt
        self._offsets = list(map(len, self._texts))  # of each choice's next token
        self._echoes = request.echo
        self._unechoed = set(range(len(self._texts)) if request.echo and request.stream else ())

    def add(self, delta: Delta, output: Output) -> bytes:
        table = self._new_table()
        self._offsets[delta.choice] = self._extend(table, delta.logprobs, self._offsets[delta.choice])
        chunk = self._chunk(TextChoice(delta.choice, delta.text, table)) if delta.text or delta.logprobs else b""
        return self._echo_chunk(delta.choice, output) + chunk

    def finish(self, choice: int, output: Output) -> bytes:
        table = self._new_table() if (end := self._end(output)) else None
        self._extend(table, end, self._offsets[choice])
        last = TextChoice(choice, "", table, finish_reason(output))
        return self._echo_chunk(choice, output) + self._chunk(last)

    def _whole_choice(self, choice: int, output: Output) -> TextChoice:
        start = self._echo(choice, output) if self._echoes else TextChoice(choice, "", self._new_table())
        self._extend(start.logprobs, [*output.logprobs, *self._end(output)], len(self._texts[choice]))
        return TextChoice(choice, start.text + output.text, start.logprobs, finish_reason(output))

    def _end(self, output: Output) -> list[TokenLogprobs]:
        """A client that scores a prompt asks for one token and drops the last entry, so that token must be listed."""
        return [output.end_logprobs] if self.prompt_logprobs and output.end_logprobs else []

    def _echo_chunk(self, choice: int, output: Output) -> bytes:
        """It waits for the prefill, which gives its log-probabilities."""
        if choice not in self._unechoed:
            return b""
        self._unechoed.remove(choice)
        return self._chunk(self._echo(choice, output))

    def _echo(self, choice: int, output: Output) -> TextChoice:
        if not self.prompt_logprobs:
            return TextChoice(choice, self._texts[choice])
        ids, text = self.prompts[choice // self.n].token_ids, self._texts[choice]
        table = TextLogprobs([token_name(self._tokenizer, ids[0])], [None], [None], [])
        self._extend(table, output.prompt_logprobs, 0)
        table.text_offset[:] = self._places(ids, text)
        return TextChoice(choice, text, table)

    def _places(self, ids: Sequence[int], text: str) -> Iterator[int]:
        """The text may spell a control token or not, and may lack the space that SentencePiece puts before a word."""
        offset = 0
        for token in ids:
            yield offset
            if (spelling := self._tokenizer.spelling(token)) and text.startswith(spelling, offset):
                offset += len(spelling)
            else:
                is_added = self._tokenizer.token_bytes(token).startswith(b" ") and not text.startswith(" ", offset)
                offset += self._characters(token) - is_added

    def _new_table(self) -> TextLogprobs | None:
        return None if self.sampling.logprobs is None else TextLogprobs([], [], [], [])

    def _extend(self, table: TextLogprobs | None, tokens: Sequence[TokenLogprobs], offset: int) -> int:
        """Returns the offset after the tokens."""
        if table is None:
            return offset
        for token in tokens:
            ranked = [*token.alternatives, (token.token_id, token.logprob)]
            table.tokens.append(token_name(self._tokenizer, token.token_id))
            table.token_logprobs.append(max(token.logprob, LEAST_LOGPROB))
            table.top_logprobs.append({token_name(self._tokenizer, id): max(p, LEAST_LOGPROB) for id, p in ranked})
            table.text_offset.append(offset)
            offset += self._characters(token.token_id)
        return offset

    def _characters(self, token: int) -> int:
        """Counted by their first bytes."""
        return sum(byte & 0xC0 != 0x80 for byte in self._tokenizer.token_bytes(token))
