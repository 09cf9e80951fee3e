"""/v1/completions: raw prompts, as text or as ids."""

from msgspec.structs import replace

from fireside.engine.settings import Sampling
from fireside.server.api.openai.errors import ApiError, too_long
from fireside.server.api.openai.exchange import LEAST_LOGPROB, Order, Writer, stops, token_name
from fireside.server.api.openai.grammars import json_rule, reply_grammar
from fireside.server.api.openai.requests import MAX_CHOICES, CompletionRequest
from fireside.server.api.openai.responses import Reason, TextChoice, TextLogprobs
from fireside.text.pipeline import TextDelta
from fireside.text.tokenizer import Tokenizer
from fireside.worker.remote import RemoteModel


class TextWriter(Writer):
    id_prefix = "cmpl-"
    chunk_kind = whole_kind = "text_completion"

    def __init__(
        self, index: int, prompt: list[int], prompt_text: str, tokenizer: Tokenizer, asked: CompletionRequest
    ) -> None:
        super().__init__(index, prompt)
        self._tokenizer = tokenizer
        self._offset = len(prompt_text)
        self._logprobs = None if asked.logprobs is None else TextLogprobs([], [], [], [])
        self._whole = TextChoice(index, prompt_text if asked.echo else "", self._logprobs)

    def begin(self) -> list[TextChoice]:
        return [TextChoice(self.index, self._whole.text)] if self._whole.text else []

    def push(self, piece: TextDelta) -> list[TextChoice]:
        self._whole.text += piece.text
        return [TextChoice(self.index, piece.text, self._record(piece))] if piece.text or piece.logprobs else []

    def finish(self, reason: Reason) -> list[TextChoice]:
        self._whole.finish_reason = reason
        return [TextChoice(self.index, "", finish_reason=reason)]

    def whole(self) -> TextChoice:
        return self._whole

    def _record(self, piece: TextDelta) -> TextLogprobs | None:
        """Adds the piece's log-probabilities to those of the whole, and returns them alone."""
        if not self._logprobs:
            return None
        new = TextLogprobs([], [], [], [])
        for token in piece.logprobs:
            ranked = [*token.alternatives, (token.token_id, token.logprob)]
            for table in (new, self._logprobs):
                table.tokens.append(token_name(self._tokenizer, token.token_id))
                table.token_logprobs.append(max(token.logprob, LEAST_LOGPROB))
                table.top_logprobs.append({token_name(self._tokenizer, id): max(p, LEAST_LOGPROB) for id, p in ranked})
                table.text_offset.append(self._offset)
            # Characters, counted by their first bytes.
            self._offset += sum(byte & 0xC0 != 0x80 for byte in self._tokenizer.token_bytes(token.token_id))
        return new


def prompts_of(asked: CompletionRequest) -> list[str | list[int]]:
    if isinstance(asked.prompt, str):
        return [asked.prompt]
    ids = [item for item in asked.prompt if isinstance(item, int)]
    prompts = [item for item in asked.prompt if not isinstance(item, int)]
    if ids and prompts:
        raise ApiError("The prompt mixes token ids with whole prompts. Send one or the other.", "prompt")
    if len(prompts) * asked.n > MAX_CHOICES:
        raise ApiError(f"A request may ask for {MAX_CHOICES} choices over all its prompts. Split it.", "prompt")
    return prompts or [ids]


def completion_order(asked: CompletionRequest, sampling: Sampling, model: RemoteModel) -> Order:
    if asked.best_of not in (None, 1, asked.n):
        raise ApiError("best_of is not supported. Ask for n choices with logprobs.", "best_of", code="unsupported")
    if asked.echo and asked.logprobs is not None:
        raise ApiError("A prompt's own logprobs are not supported. Drop echo or logprobs.", "echo", code="unsupported")
    writers: list[Writer] = []
    for prompt in prompts_of(asked):
        ids = _ids(prompt, model)
        text = prompt if isinstance(prompt, str) else model.tokenizer.decode(prompt)
        writers += [TextWriter(len(writers) + choice, ids, text, model.tokenizer, asked) for choice in range(asked.n)]
    sampling = replace(sampling, max_tokens=asked.max_tokens, stop=stops(asked.stop), logprobs=asked.logprobs)
    grammar = reply_grammar(json_rule(asked.response_format), None, "no", model.tokenizer)
    return Order(writers, asked.n, sampling, grammar)


def _ids(prompt: str | list[int], model: RemoteModel) -> list[int]:
    tokenizer, info = model.tokenizer, model.info
    # Counted as plain text, a control token's spelling takes many tokens.
    if isinstance(prompt, str) and tokenizer.count(prompt, 16 * info.context) > 16 * info.context:
        raise too_long("prompt", info.context)
    ids = tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
    if len(ids) >= info.context:
        raise too_long("prompt", info.context, len(ids))
    if max(ids, default=0) >= info.vocabulary:
        raise ApiError(f"There is no token {max(ids)}: this model's ids end at {info.vocabulary - 1}.", "prompt")
    return ids or [min(tokenizer.end_ids, default=0)]  # what comes between documents in training
