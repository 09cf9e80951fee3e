"""Decides how many draft tokens each reply's next step should verify.

One is accepted only if it equals the token that is sampled there anyway, so speculation changes only the speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from fireside.engine.core import EngineCore
from fireside.engine.generation import Generation
from fireside.engine.speculative.draft_model import DraftModel
from fireside.engine.speculative.ngram import NgramProposer
from fireside.loader.info import ModelInfo

MAX_DRAFT_TOKENS = 7  # with the reply's own token, the eight rows that the kernels take at once

# Costs are fractions of a step with one row.
ROW_COST = {"cuda": 0.03, "cpu": 0.15}
STALL_COST = {"cuda": 0.12, "cpu": 0.0}  # a GPU cannot run ahead of a step with draft tokens
DRAFT_OVERHEAD = {"cuda": 0.3, "cpu": 0.03}  # of the draft model's step, beyond reading its weights

DRAFT_PRIOR_CHANCE = 0.6
DRAFT_PRIOR_WEIGHT = 5  # in draft tokens
DRAFT_MEMORY = 20  # in draft tokens
DRAFT_RECOVERY_RATE = 0.001  # while the draft model is rested, its record fades back to the prior


@dataclass
class _Proposals:
    ngram: NgramProposer
    draft_chance: float = DRAFT_PRIOR_CHANCE
    draft_evidence: int = DRAFT_PRIOR_WEIGHT
    drafted: dict[int, int] = field(default_factory=dict)  # the draft model's latest tokens, by position

    def follow(self, tokens: list[int]) -> None:
        self.ngram.follow(tokens)
        for position, token in self.drafted.items():
            if position >= len(tokens):
                break
            self.draft_evidence = min(self.draft_evidence + 1, DRAFT_MEMORY)
            self.draft_chance += ((tokens[position] == token) - self.draft_chance) / self.draft_evidence
        self.drafted = {}


class Speculator:
    def __init__(self, info: ModelInfo, device_type: str, draft_model: DraftModel | None) -> None:
        self._row_cost = ROW_COST[device_type]
        self._stall_cost = STALL_COST[device_type]
        self._draft_model = draft_model
        if draft_model:
            self._draft_cost = draft_model.info.weight_bytes / info.weight_bytes + DRAFT_OVERHEAD[device_type]
        self._proposals = WeakKeyDictionary[Generation, _Proposals]()

    def propose(self, core: EngineCore) -> None:
        """Set the `draft` of each reply for which speculation is likely to pay."""
        counts = self._choose(core)
        if core.running_ahead and any(any(pair) for pair in counts.values()):
            core.settle()  # a draft must follow the very latest token
            counts = self._choose(core)
        for reply, (matched, _) in counts.items():
            reply.draft = self._proposals[reply].ngram.propose(matched)
        if self._draft_model and (wanted := {reply: drafted for reply, (_, drafted) in counts.items() if drafted}):
            for reply, draft in self._draft_model.propose(wanted).items():
                reply.draft = draft
                self._proposals[reply].drafted = dict(enumerate(draft, len(reply.tokens)))

    def _choose(self, core: EngineCore) -> dict[Generation, tuple[int, int]]:
        """For each reply, how many tokens to take from its n-grams, or else from the draft model."""
        replies = [job for job in core.scheduler.decoding() if isinstance(job, Generation) and job.reply_tokens]
        counts = {}
        for reply in replies:
            if reply not in self._proposals:
                self._proposals[reply] = _Proposals(NgramProposer(reply.tokens))
            proposals = self._proposals[reply]
            proposals.follow(reply.tokens)
            ngram_speed, matched = self._best(proposals.ngram.chances(MAX_DRAFT_TOKENS), self._row_cost, len(replies))
            counts[reply] = matched, 0
            if self._draft_model:
                chances, cost = [proposals.draft_chance] * MAX_DRAFT_TOKENS, self._row_cost + self._draft_cost
                draft_speed, drafted = self._best(chances, cost, len(replies))
                if draft_speed > ngram_speed:
                    counts[reply] = 0, drafted
                elif not matched:
                    proposals.draft_chance += DRAFT_RECOVERY_RATE * (DRAFT_PRIOR_CHANCE - proposals.draft_chance)
        return counts

    def _best(self, chances: Sequence[float], token_cost: float, replies: int) -> tuple[float, int]:
        """The most tokens to be expected for a step's cost, and the number of draft tokens that gives it."""
        tokens, cost = float(replies), 1 + self._row_cost * (replies - 1)
        best = tokens / cost, 0
        cost += self._stall_cost
        all_right = 1.0
        for count, chance in enumerate(chances, 1):
            all_right *= chance
            tokens += all_right
            cost += token_cost
            best = max(best, (tokens / cost, count))
        return best
