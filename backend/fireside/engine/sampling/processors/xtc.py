"""XTC: now and then, of the tokens above a threshold only the least likely stays."""

import numpy as np

from fireside.engine.sampling.noise import Floats, Ids, coin
from fireside.engine.sampling.processors import LogitsProcessor, log_softmax


class Xtc(LogitsProcessor):
    setting = "xtc_probability"
    runs_on_device = True

    def keep(self, tokens: Ids, scores: Floats, position: int) -> Ids | slice:
        if coin(self.seed, position) >= self.settings.xtc_probability:
            return slice(None)
        likely = np.flatnonzero(np.exp(log_softmax(scores)) >= self.settings.xtc_threshold)
        excluded = likely[np.argsort(scores[likely], kind="stable")[1:]]
        if any(map(self._ends_line, tokens[excluded].tolist())):  # or the model would run on without a break
            return slice(None)
        return np.delete(np.arange(len(tokens)), excluded)

    def _ends_line(self, token: int) -> bool:
        return token in self.tokenizer.end_ids or b"\n" in self.tokenizer.token_bytes(token)
