"""One request's generator state: its random draws, its text so far and its events."""

import secrets
import time
from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from fireside.engine.job import Job, Outputs
from fireside.engine.limits import check_tokens
from fireside.engine.picture_runs import hashed_prefix, picture_runs
from fireside.engine.sampling.grammar import Grammars
from fireside.engine.sampling.noise import Floats
from fireside.engine.sampling.phrases import BannedPhrases
from fireside.engine.sampling.reasoning import ReasoningTracker
from fireside.engine.sampling.sampler import NOT_NUMBERS, Sampler, logprobs_of
from fireside.engine.scheduler import Work
from fireside.engine_api.messages import (
    Event,
    Failed,
    Fault,
    Finished,
    FinishReason,
    GenerationRequest,
    PrefillProgress,
    Priority,
    TokenDelta,
    TokenLogprobs,
    Usage,
    Waiting,
)
from fireside.errors import ModelError, OptionError
from fireside.kernels.sampling import Draw, Sample
from fireside.loader.info import ModelInfo
from fireside.text.stream import TextStream
from fireside.text.tokenizer import Tokenizer


class Generation(Job):
    def __init__(
        self,
        request: GenerationRequest,
        emit: Callable[[Event], None],
        tokenizer: Tokenizer,
        info: ModelInfo,
        grammars: Grammars,
    ) -> None:
        check_tokens(request.prompt, info.context - 1, info)
        if request.reasoning:
            check_tokens([*request.reasoning.start, *request.reasoning.end], info.context, info)
        settings, prompt = request.sampling, list(request.prompt)
        heals = settings.token_healing and request.grammar is None and not request.prompt_logprobs
        self._healing = _completions(prompt, tokenizer, info.vocabulary) if heals else []
        healed = tokenizer.token_bytes(prompt.pop()) if self._healing else b""
        only_prefills = request.prefill_only or request.priority == Priority.PREFETCH
        wanted_tokens = 0 if only_prefills else settings.max_tokens or info.context
        salt = secrets.token_hex() if request.prompt_logprobs else request.cache_salt  # cached rows give no logits
        adapter = info.adapter_index(settings.adapter)
        runs = picture_runs(request.pictures, info.vision)
        super().__init__(
            tokens=prompt,
            hashed_prefix=hashed_prefix(prompt, runs),
            picture_runs=runs,
            limit=min(len(prompt) + wanted_tokens, info.context),
            priority=request.priority,
            from_api=request.from_api,
            user=request.user,
            cache_salt=f"{adapter} {salt}" if info.adapters else salt,
            adapter=adapter,
            is_seeded=settings.seed is not None,
            owner=request.owner,
            cache_ttl=request.cache_ttl,
            restore_points=request.restore_points,
            keeps_pages=request.priority != Priority.BACKGROUND and not request.prompt_logprobs,
            wants_all_logits=request.prompt_logprobs,
        )
        self.request = request
        self.end_ids = tokenizer.end_ids
        constraint = None if request.grammar is None else grammars.compile(request.grammar)
        self._reasoning = ReasoningTracker(request.reasoning, len(prompt))
        self.sampler = Sampler(settings, len(prompt), tokenizer, info.vocabulary, constraint, self._reasoning)
        self.device_sampling = self.sampler.device_sampling
        self.verdicts: list[bool] = []  # for the tokens of its latest draft, up to the first that was rejected
        self._emit, self._tokenizer, self._healed_bytes = emit, tokenizer, len(healed)
        self._text = TextStream(tokenizer, prompt, (), len(healed))  # until the answer begins
        self._phrases = (
            BannedPhrases(settings.banned_phrases, tokenizer.token_bytes) if settings.banned_phrases else None
        )
        self._logprobs: dict[int, TokenLogprobs] = {}  # by position in `tokens`, until they are sent
        self._sent = len(prompt)  # the tokens from here on may yet be taken back
        self._is_answering = False  # whether the text has reached the answer
        self._submitted = self._first_token = self._last_token = time.perf_counter()

    @property
    def reply_tokens(self) -> int:
        """An end token included."""
        return len(self.tokens) - self.prompt_tokens

    def device_draws(self, work: Work[Job], row: int) -> list[Draw]:
        """The reply is taken through its draft and back, as far as that can be accepted."""
        draws, length, answer_start = list[Draw](), len(self.tokens), self._reasoning.answer_start
        try:
            for drafted in (*work.draft, None):
                draw = self.sampler.device_draw(row + len(draws), self.slot, self.tokens, *self._restrictions())
                if draw is None:
                    return []
                draws.append(draw)
                if drafted is None or (draw.mask is not None and not draw.mask[drafted]):
                    break
                self._append(drafted)
                if self._is_over():
                    break
        except OptionError:  # the host's sampler raises it again
            return []
        finally:
            del self.tokens[length:]
            self._reasoning.answer_start = answer_start
        return draws

    def note_position(self, position: int) -> None:
        super().note_position(position)
        self._emit(Waiting(self.request.id, position))

    def update(self, work: Work[Job], outputs: Outputs) -> None:
        if self.wants_all_logits:
            outputs = self._score_prompt(work.start, outputs)
        if len(outputs):
            self._extend(work.draft, outputs)
        elif work.start + work.rows == self.limit:
            self.finish("length" if self.request.prefill_only else "stop")
        elif not (self.reply_tokens or self.wants_all_logits):
            self._emit(PrefillProgress(self.request.id, work.start + work.rows, self.prompt_tokens))

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        self._send(len(self.tokens) - self._has_ended())
        if held := self._text.flush():
            self._emit(TokenDelta(self.request.id, held, []))
        writing_seconds = self._last_token - self._first_token
        usage = Usage(
            prompt_tokens=len(self.request.prompt),
            cached_tokens=self.cached_tokens or 0,
            reply_tokens=self._sent - self.prompt_tokens,
            first_token_seconds=self._first_token - self._submitted,
            tokens_per_second=max(self.reply_tokens - 1, 0) / writing_seconds if writing_seconds else 0.0,
        )
        reason = "stop" if self._text.stopped else reason
        end = self._logprobs.get(len(self.tokens) - 1) if self._has_ended() and not self._text.stopped else None
        self._emit(Finished(self.request.id, reason, usage, self._text.stop_string, end))

    def fail(self, message: str, fault: Fault = "request") -> None:
        self.done = True
        self._emit(Failed(self.request.id, message, fault))

    def _score_prompt(self, start: int, outputs: Outputs) -> Outputs:
        """Send the log-probabilities of the prompt's tokens. Returns the outputs that begin the reply, if any."""
        assert not isinstance(outputs, list)
        if not np.isfinite(outputs.max()):
            raise ModelError(NOT_NUMBERS)
        following, alternatives = self.tokens[start + 1 : start + 1 + len(outputs)], self.request.sampling.logprobs or 0
        logprobs = [logprobs_of(row, token, alternatives) for row, token in zip(outputs, following, strict=False)]
        self._emit(PrefillProgress(self.request.id, start + len(logprobs), self.prompt_tokens, logprobs))
        if len(following) == len(outputs) or self.limit == self.prompt_tokens:
            return []
        self.wants_all_logits = False
        self.pending_tokens += 1  # as the scheduler counts for any other sequence
        return outputs[len(following) :]

    def _extend(self, draft: tuple[int, ...], outputs: Outputs) -> None:
        """Take one token, and one more for each draft token that turns out to be the one sampled."""
        self.pending_tokens, length = self.pending_tokens - 1, len(self.tokens)
        self._last_token = time.perf_counter()
        if self._first_token == self._submitted:
            self._first_token = self._last_token
        for output, drafted in zip_longest(outputs, draft):
            token = self._take(output) if isinstance(output, Sample) else self._sample(output)
            self._append(token)
            if self._phrases and (position := self._phrases.find(self.tokens, self._first_revocable())) is not None:
                del self.tokens[position:]
                self.rewound = True
            if self.rewound or token != drafted or self._is_over():
                break
        if draft:
            self.verdicts = [ours == theirs for ours, theirs in zip(draft, self.tokens[length:], strict=False)]
        if draft or self.rewound:
            self.computed = len(self.tokens) - 1

        if self._is_over():
            self.finish("stop")
        elif len(self.tokens) >= self.limit:
            self.finish("length" if self.reply_tokens == self.request.sampling.max_tokens else "context")
        else:
            phrases = self._phrases
            self._send(phrases.safe_until(self.tokens, self._first_revocable()) if phrases else len(self.tokens))
            if self._text.stopped:
                self.finish("stop")

    def _append(self, token: int) -> None:
        self.tokens.append(token)
        if self._reasoning.answer_start is None:
            self._reasoning.follow(self.tokens)

    def _restrictions(self) -> tuple[Sequence[int], Sequence[int]]:
        """The next token should be one of the first, and must be none of the second."""
        only = self._healing if self._healing and not self.reply_tokens else ()
        return only, self._phrases.banned_at(len(self.tokens)) if self._phrases else ()

    def _take(self, sample: Sample) -> int:
        if sample.token < 0:
            raise ModelError(NOT_NUMBERS)
        self.sampler.note_surprise(sample.surprise, len(self.tokens) - 1)
        if self.request.sampling.logprobs is not None:
            self._logprobs[len(self.tokens)] = TokenLogprobs(sample.token, sample.logprob, list(sample.alternatives))
        return sample.token

    def _sample(self, logits: Floats) -> int:
        token = self.sampler.sample(logits, self.tokens, *self._restrictions())
        if (alternatives := self.request.sampling.logprobs) is not None:
            self._logprobs[len(self.tokens)] = logprobs_of(logits, token, alternatives)
        return token

    def _send(self, end: int) -> None:
        """Give out the tokens up to `end`, or up to a stop string."""
        start, text = self._sent, ""
        while self._sent < end and not self._text.stopped:
            if not self._is_answering:
                text += self._begin_answer_if_due()
            text += self._text.push(self.tokens[self._sent])
            self._sent += 1
        if self._sent > start:
            logprobs = [self._logprobs.pop(each) for each in range(start, self._sent)] if self._logprobs else []
            self._emit(TokenDelta(self.request.id, text, self.tokens[start : self._sent], logprobs))

    def _begin_answer_if_due(self) -> str:
        """Stop strings apply from there on. Returns what the reasoning's text still held."""
        if (start := self._reasoning.answer_start) is None or self._sent < start:
            return ""
        held, skipped = self._text.flush(), self._healed_bytes if self._sent == self.prompt_tokens else 0
        before = self.tokens[self._sent - 1 : self._sent]
        self._text, self._is_answering = TextStream(self._tokenizer, before, self.request.stop, skipped), True
        return held

    def _first_revocable(self) -> int:
        """Banned phrases apply to the answer alone."""
        start = self._reasoning.answer_start
        return len(self.tokens) if start is None else max(start, self._sent)

    def _has_ended(self) -> bool:
        return self.tokens[-1] in self.end_ids and self.reply_tokens > 0

    def _is_over(self) -> bool:
        return self._has_ended() or self.sampler.is_complete(self.tokens)


def _completions(prompt: list[int], tokenizer: Tokenizer, vocabulary: int) -> list[int]:
    """The tokens that could stand in for the prompt's last, or none if there is nothing to heal."""
    completions = [token for token in tokenizer.completions(prompt[-1]) if token < vocabulary]
    return completions if len(prompt) > 1 and len(completions) > 1 else []
