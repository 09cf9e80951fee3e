"""Each module here holds one sampler. It is found by its file, and runs in the order of its setting in `Sampling`."""

import importlib
import pkgutil
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from fireside.engine.sampling.noise import Floats, Ids
from fireside.engine_api.settings import Sampling
from fireside.text.tokenizer import Tokenizer


@dataclass
class LogitsProcessor:
    """One reply's. A result may depend only on the history and `noise.coin`, or draft tokens would leave a trace."""

    setting: ClassVar[str]
    runs_on_device: ClassVar[bool] = False  # the device sampler's kernels do the same

    settings: Sampling
    tokenizer: Tokenizer
    prompt_tokens: int
    seed: int

    def is_on(self) -> bool:
        return bool(getattr(self.settings, self.setting))

    def adjust(self, scores: Floats, history: list[int]) -> None:
        """Before the temperature: change the whole vocabulary's scores in place."""

    def keep(self, tokens: Ids, scores: Floats, position: int) -> Ids | slice:
        """After the temperature, which leaves the best score at 0: which of the remaining tokens stay."""
        return slice(None)

    def accept(self, scores: Floats, chosen: int, position: int) -> None:
        """Hear which of the tokens that stayed was drawn."""


@cache
def processor_classes() -> list[type[LogitsProcessor]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return sorted(LogitsProcessor.__subclasses__(), key=lambda each: Sampling.__struct_fields__.index(each.setting))


def log_softmax(scores: Floats) -> Floats:
    shifted: Floats = scores - scores.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
