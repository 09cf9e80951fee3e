"""One request's generator state: its random draws, its text so far and its events."""

import time
from collections.abc import Callable
from itertools import zip_longest

from fireside.engine.job import Job, Outputs
from fireside.engine.messages import Event, Failed, Finished, FinishReason, Piece, Reading, Request, Usage
from fireside.engine.picker import Picker, logprobs_of
from fireside.engine.scheduler import Rank, Work
from fireside.errors import ContextLengthError, OptionError
from fireside.kernels.interface import DeviceSampling
from fireside.model.info import ModelInfo
from fireside.text.stream import TextStream
from fireside.text.tokenizer import Tokenizer

RANKS = {"reply": Rank.REPLY, "side": Rank.SIDE, "warm": Rank.IDLE}


def check_tokens(tokens: list[int], most: int, info: ModelInfo) -> None:
    """Refuse what the kernels must never see."""
    if not tokens:
        raise OptionError("The prompt is empty, and this model has no start token. Give it some text.")
    if len(tokens) > most:
        raise ContextLengthError(
            f"The prompt has {len(tokens):,} tokens, but at most {most:,} fit in a context of {info.context:,}. "
            "Shorten it, or raise --context."
        )
    if min(tokens) < 0 or max(tokens) >= info.vocabulary:
        stray = min(tokens) if min(tokens) < 0 else max(tokens)
        raise OptionError(f"There is no token {stray}: this model's ids run from 0 to {info.vocabulary - 1}.")


class Reply(Job):
    def __init__(self, request: Request, emit: Callable[[Event], None], tokenizer: Tokenizer, info: ModelInfo) -> None:
        check_tokens(request.prompt, info.context - 1, info)
        settings, prompt = request.sampling, list(request.prompt)
        self._healing = _completions(prompt, tokenizer, info.vocabulary) if settings.token_healing else []
        healed = tokenizer.token_bytes(prompt.pop()) if self._healing else b""
        wanted_tokens = 0 if request.kind == "warm" else settings.max_tokens or info.context
        super().__init__(
            tokens=prompt,
            limit=min(len(prompt) + wanted_tokens, info.context),
            rank=RANKS[request.kind],
            scope=request.scope,
            conversation=request.conversation,
            keeps_pages=request.kind != "side",
        )
        self.request = request
        self.prompt_tokens = len(prompt)
        self.picker = Picker(settings, len(prompt), tokenizer.end_ids, info.vocabulary)
        self._emit = emit
        self._end_ids = tokenizer.end_ids
        self._text = TextStream(tokenizer, prompt, settings.stop, len(healed))
        self._submitted = self._first_token = self._last_token = time.perf_counter()

    @property
    def reply_tokens(self) -> int:
        """An end token included."""
        return len(self.tokens) - self.prompt_tokens

    def device_sampling(self) -> DeviceSampling | None:
        return None if self._healing else self.picker.device_sampling

    def absorb(self, work: Work[Job], outputs: Outputs) -> None:
        if work.outputs:
            self._extend(work.draft, outputs)
        elif work.start + work.rows == self.limit:
            self.finish("stop")
        elif not self.reply_tokens:
            self._emit(Reading(self.request.id, work.start + work.rows, self.prompt_tokens))

    def finish(self, reason: FinishReason) -> None:
        self.done = True
        if held := self._text.flush():
            self._emit(Piece(self.request.id, held, []))
        writing_seconds = self._last_token - self._first_token
        usage = Usage(
            prompt_tokens=len(self.request.prompt),
            cached_tokens=self.cached_tokens or 0,
            reply_tokens=self.reply_tokens - self._has_ended(),
            first_token_seconds=self._first_token - self._submitted,
            tokens_per_second=(self.reply_tokens - 1) / writing_seconds if writing_seconds else 0.0,
        )
        self._emit(Finished(self.request.id, reason, usage))

    def fail(self, message: str) -> None:
        self.done = True
        self._emit(Failed(self.request.id, message))

    def _extend(self, draft: tuple[int, ...], outputs: Outputs) -> None:
        """Take one pick, and one more for each guess in `draft` that the picks bear out."""
        self.unseen -= 1
        self._last_token = time.perf_counter()
        if not self.reply_tokens:
            self._first_token = self._last_token
        alternatives = self.request.sampling.logprobs
        text, token_ids, logprobs = "", [], []
        for output, guess in zip_longest(outputs, draft):
            token = output if isinstance(output, int) else self.picker.pick(output, self.tokens, self._healing)
            self._healing = []
            self.tokens.append(token)
            if token in self._end_ids:
                break
            text += self._text.push(token)
            token_ids.append(token)
            if alternatives is not None and not isinstance(output, int):
                logprobs.append(logprobs_of(output, token, alternatives))
            if token != guess or self._text.stopped:
                break
        if draft:
            self.read = len(self.tokens) - 1

        if token_ids:
            self._emit(Piece(self.request.id, text, token_ids, logprobs))
        if self._has_ended() or self._text.stopped:
            self.finish("stop")
        elif len(self.tokens) >= self.limit:
            self.finish("length" if self.reply_tokens == self.request.sampling.max_tokens else "context")

    def _has_ended(self) -> bool:
        return self.reply_tokens > 0 and self.tokens[-1] in self._end_ids


def _completions(prompt: list[int], tokenizer: Tokenizer, vocabulary: int) -> list[int]:
    """The tokens that could stand in for the prompt's last, or none if there is nothing to heal."""
    completions = [token for token in tokenizer.completions(prompt[-1]) if token < vocabulary]
    return completions if len(prompt) > 1 and len(completions) > 1 else []
