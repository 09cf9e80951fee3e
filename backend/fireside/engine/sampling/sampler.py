"""One reply's settings and random state, ready to apply to logits. A device sampler must give the same tokens."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import structs

from fireside.engine.sampling.grammar import Constraint
from fireside.engine.sampling.noise import REACH, Floats, gumbel_noise
from fireside.engine.sampling.processors import log_softmax, processor_classes
from fireside.engine.sampling.processors.dry import breakers_of
from fireside.engine.sampling.processors.mirostat import Mirostat
from fireside.engine.sampling.reasoning import ReasoningTracker
from fireside.engine_api.messages import TokenLogprobs
from fireside.engine_api.settings import Sampling
from fireside.errors import ModelError, OptionError
from fireside.kernels.sampling import DeviceSampling, Draw, Mask
from fireside.randomness import random_bits
from fireside.text.tokenizer import Tokenizer

NOT_NUMBERS = "The model gave logits that are not numbers. Its weights may be damaged: fetch them again."


class Sampler:
    def __init__(
        self,
        settings: Sampling,
        prompt_tokens: int,
        tokenizer: Tokenizer,
        vocabulary: int,
        constraint: Constraint | None = None,
        reasoning: ReasoningTracker | None = None,
    ) -> None:
        biases = settings.logit_bias | dict.fromkeys(settings.banned_tokens, -np.inf)
        if (largest := max(biases, default=0)) >= vocabulary:
            raise OptionError(f"Token {largest} cannot be biased or banned: this model's ids end at {vocabulary - 1}.")
        if settings.ignore_eos:
            biases |= {token: -np.inf for token in tokenizer.end_ids if token < vocabulary}
        if sum(bias == -np.inf for bias in biases.values()) == vocabulary:
            raise OptionError("Every token is banned. Leave at least one out of banned_tokens.")

        self._temperature, self._prompt_tokens, self._constraint = settings.temperature, prompt_tokens, constraint
        self._reasoning = reasoning or ReasoningTracker(None, prompt_tokens)
        self._seed = random_bits(32) if settings.seed is None else (settings.seed ^ settings.seed >> 32) % 2**32
        self._biased = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float32)
        processors = (each(settings, tokenizer, prompt_tokens, self._seed) for each in processor_classes())
        self._processors = [processor for processor in processors if processor.is_on()]
        self._mirostat = next((each for each in self._processors if isinstance(each, Mirostat)), None)
        self._vocabulary = vocabulary
        on_device = all(processor.runs_on_device for processor in self._processors)
        self.device_sampling = device_sampling(settings, self._seed, prompt_tokens, biases) if on_device else None

    @cached_property
    def _unbanned(self) -> Mask:
        """Made late, since NumPy would let the engine's thread start on a batch that is half submitted."""
        mask = np.ones(self._vocabulary, bool)
        mask[self._biased] = self._biases > -np.inf
        return mask

    def sample(self, logits: Floats, history: list[int], only: Sequence[int] = (), never: Sequence[int] = ()) -> int:
        """The token after `history`: one of `only` if any of those can be had, and none of `never`."""
        if not np.isfinite(logits.max()):
            raise ModelError(NOT_NUMBERS)
        scores = logits.copy()
        if not self._reasoning.is_over_budget(len(history)):
            scores[self._biased] += self._biases
        if (mask := self._mask(history, only, never)) is not None:
            scores[~mask] = -np.inf
        if (token := self._choose(scores, history)) is None:
            raise OptionError("No token can come next: all that fit are banned. Ban fewer tokens or phrases.")
        return token

    def draft(self, logits: Floats, history: list[int]) -> int:
        """A guess at `sample`, from a drafter's logits for the first so many tokens. Any history will do."""
        scores = np.full(len(self._unbanned), -np.inf, np.float32)
        scores[: len(logits)] = logits
        scores[self._biased] += self._biases
        return self._choose(scores, history) or 0

    def device_draw(
        self, row: int, slot: int, history: list[int], only: Sequence[int] = (), never: Sequence[int] = ()
    ) -> Draw | None:
        """What makes a device give the token that `sample` would. None if its bans would leave it no token."""
        mask, position = self._mask(history, only, never), len(history) - 1
        if mask is not None:
            mask &= self._unbanned
            if not mask.any():
                return None
        return Draw(row, slot, position, mask, self.surprise_limit(position))

    def surprise_limit(self, position: int) -> float:
        return self._mirostat.limit(position) if self._mirostat else 0.0

    def note_surprise(self, bits: float, position: int) -> None:
        """Of a token that a device sampled."""
        if self._mirostat:
            self._mirostat.note_surprise(bits, position)

    def is_complete(self, history: list[int]) -> bool:
        """Whether the grammar, if there is one, allows nothing more."""
        start = self._reasoning.answer_start
        return self._constraint is not None and start is not None and self._constraint.is_complete(history[start:])

    def _mask(self, history: list[int], only: Sequence[int], never: Sequence[int]) -> Mask | None:
        if self._reasoning.is_over_budget(len(history)):
            return self._mask_of([self._reasoning.closing_token(history)])
        mask = self._allowed_by_grammar(history)
        if mask is None and only and any(self._unbanned[token] and token not in never for token in only):
            mask = self._mask_of(only)
        if never:
            mask = self._unbanned.copy() if mask is None else mask
            mask[list(never)] = False
        return mask

    def _mask_of(self, tokens: Sequence[int]) -> Mask:
        mask = np.zeros_like(self._unbanned)
        mask[list(tokens)] = True
        return mask

    def _allowed_by_grammar(self, history: list[int]) -> Mask | None:
        """The grammar is the answer's, so a reply may also begin by opening its reasoning. Both may begin alike."""
        if (constraint := self._constraint) is None:
            return None
        if (start := self._reasoning.answer_start) is not None:
            return constraint.allowed(history[start:])
        if (opening := self._reasoning.opening_token(history)) is None:
            return None
        reply, mask = history[self._prompt_tokens :], self._mask_of([opening])
        may_be_answer = all(constraint.allowed(reply[:place])[token] for place, token in enumerate(reply))
        return mask | constraint.allowed(reply) if may_be_answer else mask

    def _choose(self, scores: Floats, history: list[int]) -> int | None:
        for processor in self._processors:
            processor.adjust(scores, history)
        best = int(scores.argmax())
        if not np.isfinite(scores[best]):
            return None
        return self._draw(scores, scores[best], len(history) - 1) if self._temperature else best

    def _draw(self, scores: Floats, best: np.float32, position: int) -> int:
        tokens = np.flatnonzero(scores >= best - REACH * self._temperature)
        scores = (scores[tokens] - best) / np.float32(max(self._temperature, 1e-30))
        for processor in self._processors:
            kept = processor.keep(tokens, scores, position)
            tokens, scores = tokens[kept], scores[kept]
        chosen = int((scores + gumbel_noise(self._seed, position, tokens)).argmax())
        for processor in self._processors:
            processor.accept(scores, chosen, position)
        return int(tokens[chosen])


def logprobs_of(logits: Floats, token: int, alternatives: int) -> TokenLogprobs:
    logprobs = log_softmax(logits)
    count = min(alternatives, len(logits))
    likeliest = np.argpartition(-logprobs, count - 1)[:count] if count else np.array([], np.intp)
    ranked = sorted(likeliest.tolist(), key=lambda other: (-logprobs[other], other))
    return TokenLogprobs(token, float(logprobs[token]), [(other, float(logprobs[other])) for other in ranked])


def device_sampling(settings: Sampling, seed: int, prompt_tokens: int, biases: dict[int, float]) -> DeviceSampling:
    breakers = breakers_of(settings) if settings.dry_multiplier else []
    own = {"seed": seed, "prompt_tokens": prompt_tokens, "biases": biases, "breakers": breakers}
    values: dict[str, Any] = structs.asdict(settings) | own
    return DeviceSampling(**{field.name: values[field.name] for field in fields(DeviceSampling)})
