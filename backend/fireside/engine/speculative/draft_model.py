"""Draft tokens from a small model, which runs on a scheduler and a cache of its own."""

from pathlib import Path

from fireside.engine.core import EngineCore
from fireside.engine.generation import Generation
from fireside.engine.job import Job, Outputs
from fireside.engine.kv_cache.tiers import Budgets, Tiers
from fireside.engine.scheduler import Work
from fireside.errors import ModelError
from fireside.loader.info import ModelInfo
from fireside.loader.loading import load_model
from fireside.options import ModelOptions
from fireside.placement.estimate import DRAFT_CACHE_TOKENS, DRAFT_CONTEXT
from fireside.progress import OnProgress
from fireside.text.tokenizer import Tokenizer, load_tokenizer


class DraftModel:
    def __init__(
        self, model: str, options: ModelOptions, target: ModelInfo, tokenizer: Tokenizer, on_progress: OnProgress
    ) -> None:
        own = ModelOptions(
            vision=False,
            device=target.devices[0],  # where the plan has left room for it
            threads=options.threads,
            kernels=options.kernels,
            context=DRAFT_CONTEXT,
            speculate=False,
            cache_tokens=DRAFT_CACHE_TOKENS,
            prefill_chunk=target.plan.prefill_chunk,
        )
        decoder, self.info = load_model(model, own, on_progress)
        theirs = load_tokenizer(Path(self.info.path))
        shared = range(min(tokenizer.size, theirs.size, target.vocabulary, self.info.vocabulary))
        are_alike = all(tokenizer.token_bytes(token) == theirs.token_bytes(token) for token in shared)
        if len(shared) < 0.99 * tokenizer.size or not are_alike:
            raise ModelError(
                f"{self.info.name} cannot draft for {target.name}, because their tokens differ. "
                "Choose a smaller model of the same family."
            )
        self._shared_tokens = len(shared)
        self._core = EngineCore(decoder, self.info.plan, Tiers(Budgets()), theirs)

    def propose(self, wanted: dict[Generation, int]) -> dict[Generation, tuple[int, ...]]:
        """That many tokens for each reply, all in one batch."""
        jobs = {reply: _Drafting(reply, count, self._shared_tokens) for reply, count in wanted.items()}
        for job in jobs.values():
            self._core.scheduler.add(job)
        while self._core.busy:
            self._core.advance()
        return {reply: tuple(job.history[len(reply.tokens) :]) for reply, job in jobs.items()}


class _Drafting(Job):
    """Draws with the reply's own noise, so that where the two models agree, so do their tokens."""

    def __init__(self, reply: Generation, count: int, shared_tokens: int) -> None:
        half = DRAFT_CONTEXT // 2
        start = max((len(reply.tokens) + count - 1) // half - 1, 0) * half
        window = [min(token, shared_tokens - 1) for token in reply.tokens[start:]]
        super().__init__(tokens=window, limit=len(window) + count, cache_salt=reply.cache_salt)
        self.history = reply.tokens.copy()
        self._sampler = reply.sampler
        self._end_ids = reply.end_ids
        self._shared_tokens = shared_tokens  # models of one family pad their vocabularies unalike

    def update(self, work: Work[Job], outputs: Outputs) -> None:
        if work.outputs:
            assert not isinstance(outputs, list)
            token = self._sampler.draft(outputs[0, : self._shared_tokens], self.history)
            self.pending_tokens -= 1
            self.tokens.append(token)
            self.history.append(token)
            self.done = len(self.tokens) == self.limit or token in self._end_ids

    def fail(self, message: str) -> None:
        self.done = True
