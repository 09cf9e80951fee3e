"""One reply's settings and random state, ready to apply to logits. A device sampler must give the same tokens."""

import secrets
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from msgspec import structs

from fireside.engine.messages import TokenLogprobs
from fireside.engine.sampling.grammar import Constraint
from fireside.engine.sampling.noise import REACH, Floats, Ids, gumbel_noise
from fireside.engine.sampling.processors import log_softmax, processor_classes
from fireside.engine.sampling.reasoning import ReasoningTracker
from fireside.engine.settings import Sampling
from fireside.errors import ModelError, OptionError
from fireside.kernels.interface import MAX_DEVICE_BIASES, DeviceSampling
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
        self._seed = secrets.randbits(32) if settings.seed is None else (settings.seed ^ settings.seed >> 32) % 2**32
        self._biased = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float32)
        processors = (each(settings, tokenizer, prompt_tokens, self._seed) for each in processor_classes())
        self._processors = [processor for processor in processors if processor.is_on()]

        needs_host = settings.logprobs is not None or settings.banned_phrases or len(biases) > MAX_DEVICE_BIASES
        on_device = not (needs_host or constraint) and all(processor.runs_on_device for processor in self._processors)
        self.device_sampling = device_sampling(settings, self._seed, prompt_tokens, biases) if on_device else None

    def sample(self, logits: Floats, history: list[int], only: Sequence[int] = (), never: Sequence[int] = ()) -> int:
        """The token after `history`: one of `only` if any of those can be had, and none of `never`."""
        if not np.isfinite(logits.max()):
            raise ModelError(NOT_NUMBERS)
        scores = logits.copy()
        scores[self._biased] += self._biases
        scores[list(never)] = -np.inf
        if self._reasoning.is_over_budget(len(history)):
            scores = _restricted(logits, np.array([self._reasoning.closing_token(history)]))
        elif (allowed := self._allowed_by_grammar(history)) is not None:
            scores = _restricted(scores, allowed)
        elif only and scores[list(only)].max() > -np.inf:
            scores = _restricted(scores, np.array(only))
        for processor in self._processors:
            processor.adjust(scores, history)
        best = int(scores.argmax())
        if scores[best] == -np.inf:
            raise OptionError("No token can come next: all that fit are banned. Ban fewer tokens or phrases.")
        return self._draw(scores, scores[best], len(history) - 1) if self._temperature else best

    def is_complete(self, history: list[int]) -> bool:
        """Whether the grammar, if there is one, allows nothing more."""
        start = self._reasoning.answer_start
        return self._constraint is not None and start is not None and self._constraint.is_complete(history[start:])

    def _allowed_by_grammar(self, history: list[int]) -> Ids | None:
        """The grammar is the answer's, so a reply may also begin by opening its reasoning."""
        if self._constraint is None:
            return None
        if (start := self._reasoning.answer_start) is not None:
            return self._constraint.allowed(history[start:])
        if (opening := self._reasoning.opening_token(history)) is None:
            return None
        is_first = len(history) == self._prompt_tokens
        return np.append(self._constraint.allowed([]), opening) if is_first else np.array([opening])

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
    values: dict[str, Any] = structs.asdict(settings) | {"seed": seed, "prompt_tokens": prompt_tokens, "biases": biases}
    return DeviceSampling(**{field.name: values[field.name] for field in fields(DeviceSampling)})


def _restricted(scores: Floats, tokens: Ids) -> Floats:
    restricted = np.full_like(scores, -np.inf)
    restricted[tokens] = scores[tokens]
    return restricted
