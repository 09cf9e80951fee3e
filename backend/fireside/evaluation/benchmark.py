"""Times the path that a user gets: the library, the scheduler, real sampling and detokenising."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from fireside.checkpoints.source import Synthetic
from fireside.engine.engine import Engine, LoadedModel
from fireside.kernels.paging import PAGE_TOKENS
from fireside.llm.local import LocalTransport
from fireside.llm.model import LLM
from fireside.loader.info import ModelInfo
from fireside.loader.loading import load_model
from fireside.model.cache_spec import pages_to_run
from fireside.model.families.base import Family
from fireside.options import ModelOptions
from fireside.progress import OnProgress
from fireside.text.tokenizer import Tokenizer
from fireside.text.vocabulary import Vocabulary

SAMPLING: dict[str, Any] = {
    "temperature": 0.8,
    "top_k": 0,
    "top_p": 0.95,
    "repetition_penalty": 1.15,
    "ignore_eos": True,
}
SHORT_PROMPT_TOKENS = 8
SWEEP_STEP = 128
BATCH_WARM_UPS = 3  # on a GPU, a batch meets new sizes of step in its first runs, with kernels to compile


class Speed(msgspec.Struct, frozen=True):
    tokens: int  # in the prompt
    tokens_per_second: float
    conversations: int = 1


class Report(msgspec.Struct, frozen=True, kw_only=True):
    model: ModelInfo
    load_seconds: float
    peak_bytes: int  # allocated on GPUs, and resident for layers on a CPU
    prompt: Speed
    generate_short: Speed
    generate_full: Speed
    together: list[Speed]
    prompt_sweep: list[Speed]
    generate_sweep: list[Speed]


@dataclass
class Stopwatch:
    """Each figure is the median of `repeats` runs, after one that is not counted."""

    engine: Engine
    reply_tokens: int
    repeats: int

    def __post_init__(self) -> None:
        self._llm = LLM(LocalTransport(self.engine))

    def prompt(self, tokens: int) -> Speed:
        """From cold to the first token."""
        prompts = self._prompts(tokens, 1)
        seconds = self._median(lambda: self._generate(prompts, 1), before=self._empty_cache)
        return Speed(tokens, tokens / seconds)

    def generate(self, tokens: int, conversations: int = 1) -> Speed:
        """After prompts that are cached, in total over the conversations."""
        prompts = self._prompts(tokens, conversations)
        for _ in range(BATCH_WARM_UPS if conversations > 1 and self.engine.info.kernels == "cuda" else 0):
            self._generate(prompts, self.reply_tokens)
        seconds = self._median(lambda: self._generate(prompts, self.reply_tokens))
        self._empty_cache()
        return Speed(tokens, conversations * self.reply_tokens / seconds, conversations)

    def _median(self, run: Callable[[], None], before: Callable[[], None] = lambda: None) -> float:
        times = []
        for _ in range(1 + self.repeats):
            before()
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])

    def _generate(self, prompts: list[list[int]], max_tokens: int) -> None:
        results = self._llm.generate(prompts, max_tokens=max_tokens, **SAMPLING)
        assert all(len(result.token_ids) == max_tokens for result in results)

    def _prompts(self, tokens: int, count: int) -> list[list[int]]:
        draw = random.Random(tokens)
        return [draw.choices(range(self.engine.info.vocabulary), k=tokens) for _ in range(count)]

    def _empty_cache(self) -> None:
        self.engine.forget("")


def benchmark_options(options: ModelOptions, family: Family, context: int, tokens: int, together: int) -> ModelOptions:
    """No more cache than the runs need, and nothing that makes a speed depend on the text."""
    pages = pages_to_run(family.config().cache_specs, context, together, SHORT_PROMPT_TOKENS + tokens)
    cache_tokens = options.cache_tokens or (pages * PAGE_TOKENS if together > 1 else context)
    return replace(options, context=context, cache_tokens=cache_tokens, host_cache_gb=0, speculate=False, vision=False)


def synthetic_model(
    shape: str, options: ModelOptions, group_size: int, act_order: bool, on_progress: OnProgress
) -> LoadedModel:
    decoder, info = load_model(Synthetic(shape, group_size, act_order), options, on_progress)
    words = [f" w{token}".encode() for token in range(info.vocabulary)]
    vocabulary = Vocabulary(words, lambda text: [int(word[1:]) for word in text.split()], {}, eos_id=2)
    return LoadedModel(decoder, info, Tokenizer(vocabulary))
