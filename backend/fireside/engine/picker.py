"""One reply's settings and random state, ready to apply to logits."""

import secrets
from collections.abc import Sequence

import numpy as np

from fireside.engine.grammar import Constraint
from fireside.engine.messages import TokenLogprobs
from fireside.engine.sampling import Floats, Ids, choose, coin, log_softmax, penalize, temper, truncate
from fireside.engine.settings import Sampling
from fireside.engine.story_samplers import Mirostat, exclude_top_choices, penalize_repeats
from fireside.errors import ModelError, OptionError
from fireside.kernels.interface import MAX_DEVICE_BIASES, DeviceSampling
from fireside.text.tokenizer import Tokenizer


class Picker:
    """A pick depends only on its arguments and on earlier picks of the same history, so guesses leave no trace."""

    def __init__(
        self,
        settings: Sampling,
        prompt_tokens: int,
        tokenizer: Tokenizer,
        vocabulary: int,
        constraint: Constraint | None,
    ) -> None:
        biases = settings.logit_bias | dict.fromkeys(settings.banned_tokens, -np.inf)
        if (largest := max(biases, default=0)) >= vocabulary:
            raise OptionError(f"Token {largest} cannot be biased or banned: this model's ids end at {vocabulary - 1}.")
        if settings.ignore_eos:
            biases |= {token: -np.inf for token in tokenizer.end_ids if token < vocabulary}
        if sum(bias == -np.inf for bias in biases.values()) == vocabulary:
            raise OptionError("Every token is banned. Leave at least one out of banned_tokens.")

        self._settings = settings
        self._prompt_tokens = prompt_tokens
        self._tokenizer = tokenizer
        self._constraint = constraint
        self._seed = secrets.randbits(32) if settings.seed is None else (settings.seed ^ settings.seed >> 32) % 2**32
        self._biased = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float32)
        self._breakers = [breaker.encode(errors="ignore") for breaker in settings.dry_breakers]
        self._mirostat = Mirostat(settings.mirostat_tau, settings.mirostat_eta) if settings.mirostat_tau else None
        self.device_sampling = self._for_device(biases)

    def pick(self, logits: Floats, history: list[int], only: Sequence[int] = (), never: Sequence[int] = ()) -> int:
        """The token after `history`: one of `only` if any of those can be had, and none of `never`."""
        if not np.isfinite(logits.max()):
            raise ModelError(
                "The model gave logits that are not numbers. Its weights may be damaged: fetch them again."
            )
        scores = logits.copy()
        scores[self._biased] += self._biases
        scores[list(never)] = -np.inf
        if self._constraint:
            scores = _restricted(scores, self._constraint.allowed(history[self._prompt_tokens :]))
        elif only and scores[list(only)].max() > -np.inf:
            scores = _restricted(scores, np.array(only))
        penalize(scores, history, self._prompt_tokens, self._settings)
        if self._settings.dry_multiplier:
            penalize_repeats(scores, history, self._settings, self._breaks_repeat)
        best = int(scores.argmax())
        if scores[best] == -np.inf:
            raise OptionError("No token can come next: all that fit are banned. Ban fewer tokens or phrases.")
        return self._draw(scores, len(history) - 1) if self._settings.temperature else best

    def is_complete(self, history: list[int]) -> bool:
        """Whether the grammar, if there is one, allows nothing more."""
        return self._constraint is not None and self._constraint.is_complete(history[self._prompt_tokens :])

    def _draw(self, scores: Floats, position: int) -> int:
        settings = self._settings
        tokens, tempered = temper(scores, settings.temperature)
        kept = self._mirostat.keep(tempered, position) if self._mirostat else truncate(tempered, settings)
        tokens, tempered = tokens[kept], tempered[kept]
        if settings.xtc_probability and coin(self._seed, position) < settings.xtc_probability:
            kept = exclude_top_choices(tokens, tempered, settings.xtc_threshold, self._ends_line)
            tokens, tempered = tokens[kept], tempered[kept]
        chosen = choose(tokens, tempered, self._seed, position)
        if self._mirostat:
            self._mirostat.observe(tempered, chosen, position)
        return int(tokens[chosen])

    def _breaks_repeat(self, token: int) -> bool:
        """Control tokens do too, since a template repeats them in every turn."""
        text = self._tokenizer.token_bytes(token)
        return not text or any(breaker in text for breaker in self._breakers)

    def _ends_line(self, token: int) -> bool:
        return token in self._tokenizer.end_ids or b"\n" in self._tokenizer.token_bytes(token)

    def _for_device(self, biases: dict[int, float]) -> DeviceSampling | None:
        settings = self._settings
        host_samplers = (
            settings.dry_multiplier or settings.xtc_probability or self._mirostat or 0 < settings.typical < 1
        )
        sees_logits = settings.logprobs is not None or settings.banned_phrases or self._constraint
        if host_samplers or sees_logits or len(biases) > MAX_DEVICE_BIASES:
            return None
        return DeviceSampling(
            seed=self._seed,
            prompt_tokens=self._prompt_tokens,
            temperature=settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p,
            min_p=settings.min_p,
            repetition_penalty=settings.repetition_penalty,
            repetition_range=settings.repetition_range,
            repetition_decay=settings.repetition_decay,
            presence_penalty=settings.presence_penalty,
            frequency_penalty=settings.frequency_penalty,
            biases=biases,
        )


def logprobs_of(logits: Floats, token: int, alternatives: int) -> TokenLogprobs:
    logprobs = log_softmax(logits)
    count = min(alternatives, len(logits))
    likeliest = np.argpartition(-logprobs, count - 1)[:count] if count else np.array([], np.intp)
    ranked = sorted(likeliest.tolist(), key=lambda other: (-logprobs[other], other))
    return TokenLogprobs(token, float(logprobs[token]), [(other, float(logprobs[other])) for other in ranked])


def _restricted(scores: Floats, tokens: Ids) -> Floats:
    restricted = np.full_like(scores, -np.inf)
    restricted[tokens] = scores[tokens]
    return restricted
