"""One reply's settings and random state, ready to apply to logits."""

import secrets
from collections.abc import Sequence

import numpy as np

from fireside.engine.messages import TokenLogprobs
from fireside.engine.sampling import Floats, draw, penalize
from fireside.engine.settings import Sampling
from fireside.errors import ModelError, OptionError
from fireside.kernels.interface import MAX_DEVICE_BIASES, DeviceSampling


class Picker:
    def __init__(self, settings: Sampling, prompt_tokens: int, end_ids: frozenset[int], vocabulary: int) -> None:
        biases = settings.logit_bias | dict.fromkeys(settings.banned_tokens, -np.inf)
        if (largest := max(biases, default=0)) >= vocabulary:
            raise OptionError(f"Token {largest} cannot be biased or banned: this model's ids end at {vocabulary - 1}.")
        if settings.ignore_eos:
            biases |= {token: -np.inf for token in end_ids if token < vocabulary}
        if sum(bias == -np.inf for bias in biases.values()) == vocabulary:
            raise OptionError("Every token is banned. Leave at least one out of banned_tokens.")

        self._settings = settings
        self._prompt_tokens = prompt_tokens
        self._seed = secrets.randbits(32) if settings.seed is None else (settings.seed ^ settings.seed >> 32) % 2**32
        self._biased = np.array(list(biases), np.intp)
        self._biases = np.array(list(biases.values()), np.float32)
        self.device_sampling = self._for_device(biases)

    def pick(self, logits: Floats, history: Sequence[int], allowed: Sequence[int] = ()) -> int:
        """The token after `history`, from among `allowed` if any of those can be had."""
        if not np.isfinite(logits.max()):
            raise ModelError(
                "The model gave logits that are not numbers. Its weights may be damaged: fetch them again."
            )
        scores = logits.copy()
        scores[self._biased] += self._biases
        if allowed and (kept := scores[list(allowed)]).max() > -np.inf:
            scores[:] = -np.inf
            scores[list(allowed)] = kept
        penalize(scores, history, self._prompt_tokens, self._settings)
        return draw(scores, self._settings, self._seed, len(history) - 1)

    def _for_device(self, biases: dict[int, float]) -> DeviceSampling | None:
        settings = self._settings
        if 0 < settings.typical < 1 or settings.logprobs is not None or len(biases) > MAX_DEVICE_BIASES:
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
    shifted = logits - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    count = min(alternatives, len(logits))
    likeliest = np.argpartition(-logprobs, count - 1)[:count] if count else np.array([], np.intp)
    ranked = sorted(likeliest.tolist(), key=lambda other: (-logprobs[other], other))
    return TokenLogprobs(token, float(logprobs[token]), [(other, float(logprobs[other])) for other in ranked])
