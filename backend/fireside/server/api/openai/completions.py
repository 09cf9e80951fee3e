"""/v1/completions: raw prompts, as text or as ids."""

from collections.abc import Sequence

from msgspec.structs import replace

from fireside.engine.messages import TokenLogprobs
from fireside.engine.settings import Sampling
from fireside.server.api.openai.errors import ApiError, too_long
from fireside.server.api.openai.requests import MAX_CHOICES, CompletionRequest, answer_rule
from fireside.server.api.openai.responder import LEAST_LOGPROB, Adapter, finish_reason, stops, token_name
from fireside.server.api.openai.responses import TextChoice, TextLogprobs
from fireside.text.output_parser import Delta
from fireside.text.pipeline import Output
from fireside.text.prompt import RenderedPrompt
from fireside.worker.remote import RemoteModel


class CompletionAdapter(Adapter):
    id_prefix = "cmpl-"
    chunk_kind = whole_kind = "text_completion"

    def __init__(self, request: CompletionRequest, sampling: Sampling, model: RemoteModel) -> None:
        if request.best_of not in (None, 1, request.n):
            raise ApiError("best_of is not supported. Ask for n choices with logprobs.", "best_of", code="unsupported")
        if request.echo and request.logprobs is not None:
            message = "A prompt's own logprobs are not supported. Drop echo or logprobs."
            raise ApiError(message, "echo", code="unsupported")
        given, rule = prompts_of(request), answer_rule(request.response_format)
        self.prompts = [RenderedPrompt(_ids(prompt, model), grammar=rule and f"start: {rule}") for prompt in given]
        self.sampling = replace(
            sampling, max_tokens=request.max_tokens, stop=stops(request.stop), logprobs=request.logprobs
        )
        self._tokenizer, self._echo = model.tokenizer, request.echo
        texts = [prompt if isinstance(prompt, str) else model.tokenizer.decode(prompt) for prompt in given]
        self._texts = [text for text in texts for _ in range(request.n)]  # each choice's prompt
        self._offsets = list(map(len, self._texts))  # of each choice's next token

    def first_chunk(self, choice: int) -> TextChoice | None:
        return TextChoice(choice, self._texts[choice]) if self._echo and self._texts[choice] else None

    def chunk(self, delta: Delta, output: Output) -> TextChoice | None:
        logprobs, self._offsets[delta.choice] = self._logprobs(delta.logprobs, self._offsets[delta.choice])
        return TextChoice(delta.choice, delta.text, logprobs) if delta.text or delta.logprobs else None

    def last_chunk(self, choice: int, output: Output) -> TextChoice:
        return TextChoice(choice, "", finish_reason=finish_reason(output))

    def whole(self, choice: int, output: Output) -> TextChoice:
        logprobs, _ = self._logprobs(output.logprobs, len(self._texts[choice]))
        return TextChoice(choice, self._texts[choice] * self._echo + output.text, logprobs, finish_reason(output))

    def _logprobs(self, tokens: Sequence[TokenLogprobs], offset: int) -> tuple[TextLogprobs | None, int]:
        """Also gives the offset after them."""
        table = TextLogprobs([], [], [], [])
        for token in tokens:
            ranked = [*token.alternatives, (token.token_id, token.logprob)]
            table.tokens.append(token_name(self._tokenizer, token.token_id))
            table.token_logprobs.append(max(token.logprob, LEAST_LOGPROB))
            table.top_logprobs.append({token_name(self._tokenizer, id): max(p, LEAST_LOGPROB) for id, p in ranked})
            table.text_offset.append(offset)
            # Characters, counted by their first bytes.
            offset += sum(byte & 0xC0 != 0x80 for byte in self._tokenizer.token_bytes(token.token_id))
        return None if self.sampling.logprobs is None else table, offset


def prompts_of(request: CompletionRequest) -> list[str | list[int]]:
    if isinstance(request.prompt, str):
        return [request.prompt]
    ids = [item for item in request.prompt if isinstance(item, int)]
    prompts = [item for item in request.prompt if not isinstance(item, int)]
    if ids and prompts:
        raise ApiError("The prompt mixes token ids with whole prompts. Send one or the other.", "prompt")
    if len(prompts) * request.n > MAX_CHOICES:
        raise ApiError(f"A request may ask for {MAX_CHOICES} choices over all its prompts. Split it.", "prompt")
    return prompts or [ids]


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
