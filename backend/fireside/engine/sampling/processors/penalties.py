"""The repetition penalty, and the presence and frequency penalties of the OpenAI API."""

import numpy as np

from fireside.engine.sampling.noise import Floats
from fireside.engine.sampling.processors import LogitsProcessor


class Penalties(LogitsProcessor):
    setting = "repetition_penalty"
    runs_on_device = True

    def is_on(self) -> bool:
        return True

    def adjust(self, scores: Floats, history: list[int]) -> None:
        settings = self.settings
        reach = settings.repetition_range + settings.repetition_decay
        if settings.repetition_penalty != 1 and reach:
            recent = np.array(history[-reach:], np.intp)
            age = np.arange(len(recent), dtype=np.float32)[::-1]
            strength = np.minimum((reach - age) / (settings.repetition_decay + 1), 1)
            penalty = 1 + (settings.repetition_penalty - 1) * strength
            seen = scores[recent]
            # Of a repeated index the last assignment stands, so a token pays once, for its latest use.
            scores[recent] = np.where(seen > 0, seen / penalty, seen * penalty)
        if settings.presence_penalty or settings.frequency_penalty:
            tokens, counts = np.unique(np.array(history[self.prompt_tokens :], np.intp), return_counts=True)
            scores[tokens] -= settings.presence_penalty + settings.frequency_penalty * counts
