"""DRY: a token that would lengthen a repeat loses multiplier * base ** (the repeat's length - allowed_length)."""

from functools import cached_property

import numpy as np

from fireside.engine.sampling.noise import Floats
from fireside.engine.sampling.processors import LogitsProcessor
from fireside.engine_api.settings import Sampling

LONGEST_REPEAT = 50  # the penalty is decisive long before this, and must stay finite


def breakers_of(settings: Sampling) -> list[bytes]:
    return [spelled for breaker in settings.dry_breakers if (spelled := breaker.encode(errors="ignore"))]


class Dry(LogitsProcessor):
    setting = "dry_multiplier"
    runs_on_device = True

    def adjust(self, scores: Floats, history: list[int]) -> None:
        settings = self.settings
        recent = history[max(len(history) - settings.dry_range, 0) :]
        ids = np.array(recent, np.intp)
        followers = np.arange(1, len(ids))  # indices whose predecessors match the end of the history so far
        repeats: dict[int, tuple[int, int]] = {}  # for each token, its longest repeat and where it followed that
        for length in range(1, min(LONGEST_REPEAT, len(ids) - 1) + 1):
            followers = followers[followers >= length]
            followers = followers[ids[followers - length] == ids[-length]]
            if not len(followers) or self._is_in_breaker(recent, len(ids) - length):
                break
            if length >= settings.dry_allowed_length:
                repeats |= {recent[index]: (length, index) for index in followers.tolist()}
        for token, (length, index) in repeats.items():
            if not self._is_in_breaker(recent, index):
                scores[token] -= settings.dry_multiplier * settings.dry_base ** (length - settings.dry_allowed_length)

    @cached_property
    def _breakers(self) -> list[bytes]:
        return breakers_of(self.settings)

    def _is_in_breaker(self, tokens: list[int], index: int) -> bool:
        """Whether that token spells any part of a breaker. A control token counts, since every turn repeats it."""
        spell, reach = self.tokenizer.token_bytes, max(map(len, self._breakers), default=1) - 1
        if not (own := spell(tokens[index])):
            return True
        before = b"".join(map(spell, tokens[max(index - reach, 0) : index]))
        text = before + own + b"".join(map(spell, tokens[index + 1 : index + 1 + reach]))
        start, end = len(before), len(before) + len(own)
        return any(each in text[max(start - len(each) + 1, 0) : end + len(each) - 1] for each in self._breakers)
