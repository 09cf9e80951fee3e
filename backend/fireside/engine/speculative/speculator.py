"""Decides how many draft tokens each reply's next step should verify.

One is accepted only if it equals the token that is sampled there anyway, so speculation changes only the speed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from weakref import WeakKeyDictionary

from fireside.engine.core import EngineCore
from fireside.engine.generation import Generation
from fireside.engine.mtp import UNDRAFTED
from fireside.engine.speculative.costs import STALL_GROWTH, Costs
from fireside.engine.speculative.draft_model import DraftModel
from fireside.engine.speculative.ngram import NgramProposer
from fireside.kernels.paging import SLOTS
from fireside.loader.info import ModelInfo
from fireside.model.config import MTP_TOKENS
from fireside.model.decoder import Decoder

MAX_DRAFT_TOKENS = 7  # with the reply's own token, the eight rows that the kernels take at once
DRAFT_OVERHEAD = {"cuda": 0.3, "cpu": 0.03}  # of the draft model's step, beyond reading its weights

# The drafter is the draft model, or else the multi-token prediction layers.
DRAFT_PRIOR_CHANCE = 0.6
DRAFT_PRIOR_WEIGHT = 5  # in draft tokens
DRAFT_MEMORY = 20  # in draft tokens
DRAFT_RECOVERY_RATE = 0.001  # while the drafter is rested, its record fades back to the prior


@dataclass
class _Proposals:
    ngram: NgramProposer
    draft_chance: float = DRAFT_PRIOR_CHANCE
    draft_evidence: int = DRAFT_PRIOR_WEIGHT
    is_drafters: bool = False  # whether the latest draft was

    def follow(self, reply: Generation) -> None:
        self.ngram.follow(reply.tokens)
        for is_accepted in reply.verdicts if self.is_drafters else ():
            self.draft_evidence = min(self.draft_evidence + 1, DRAFT_MEMORY)
            self.draft_chance += (is_accepted - self.draft_chance) / self.draft_evidence
        self.is_drafters = False


class Speculator:
    def __init__(self, decoder: Decoder, info: ModelInfo, draft_model: DraftModel | None) -> None:
        self._costs, self._draft_model = Costs.of(decoder, info.plan.slowest_device), draft_model
        if draft_model:
            self._draft_cost = (
                draft_model.info.weight_bytes / info.weight_bytes + DRAFT_OVERHEAD[info.plan.slowest_device]
            )
        self._proposals = WeakKeyDictionary[Generation, _Proposals]()

    def propose(self, core: EngineCore) -> None:
        """Set the `draft` of each reply for which speculation is likely to pay."""
        matched, drafted = self._choose(core)
        if core.running_ahead and (drafted or any(matched.values())):
            core.settle()  # a draft must follow the very latest token
            matched, drafted = self._choose(core)
        for reply, count in matched.items():
            reply.draft = self._proposals[reply].ngram.propose(count) if count else ()
        drafts = {reply: (UNDRAFTED,) * count for reply, count in drafted.items()}
        if self._draft_model and drafted:
            drafts = self._draft_model.propose(drafted)
        for reply, draft in drafts.items():
            reply.draft, reply.verdicts, self._proposals[reply].is_drafters = draft, [], True

    def _choose(self, core: EngineCore) -> tuple[dict[Generation, int], dict[Generation, int]]:
        """How many tokens each reply would take from its n-grams, and for some, from the drafter instead."""
        replies = [job for job in core.scheduler.decoding() if isinstance(job, Generation) and job.reply_tokens]
        matched, drafted, row_cost = {}, {}, self._costs.row
        for reply in replies:
            if not (proposals := self._proposals.get(reply)):
                proposals = self._proposals[reply] = _Proposals(NgramProposer(reply.tokens))
            proposals.follow(reply)
            chances = proposals.ngram.chances(MAX_DRAFT_TOKENS)
            matched[reply] = self._best(_reached(chances), row_cost, len(replies))[1] if chances else 0

        served, most, draft_cost = self._drafter(core, replies)
        if not served:
            return matched, {}
        # The drafter takes a whole batch at the cost of one reply, so they decide together.
        reached = [_reached([self._proposals[reply].draft_chance] * most) for reply in served]
        gains = [sum(each) for each in zip(*reached, strict=True)]
        overlap = 0 if self._draft_model else draft_cost
        speed, count = self._best(gains, len(served) * row_cost + draft_cost, len(replies), overlap)
        for reply, own in zip(served, reached, strict=True):
            proposals = self._proposals[reply]
            from_ngrams = sum(_reached(proposals.ngram.chances(matched[reply]))) - speed * matched[reply] * row_cost
            if count and sum(own[:count]) - speed * count * (row_cost + draft_cost / len(served)) > from_ngrams:
                drafted[reply] = count
            elif not matched[reply]:
                proposals.draft_chance += DRAFT_RECOVERY_RATE * (DRAFT_PRIOR_CHANCE - proposals.draft_chance)
        return matched, drafted

    def _drafter(self, core: EngineCore, replies: list[Generation]) -> tuple[list[Generation], int, float]:
        """The replies that it can serve, the most tokens for each, and the cost of a token for them all."""
        room = SLOTS // max(len(replies), 1) - 1
        if self._draft_model and room:
            return replies, min(room, MAX_DRAFT_TOKENS), self._draft_cost
        if core.mtp and room and (served := list(filter(core.mtp.can_draft, replies))):
            return served, min(room, MTP_TOKENS), self._costs.mtp_token[core.mtp.head_for(served)]
        return [], 0, 0

    def _best(self, gains: Sequence[float], token_cost: float, replies: int, overlap: float = 0) -> tuple[float, int]:
        """The most tokens to be expected for a step's cost, and the length of draft that gives it.

        `overlap` is the part of a token's cost in which the host can do its own work.
        """
        tokens, cost = float(replies), 1 + self._costs.row * (replies - 1)
        best, stall = (tokens / cost, 0), self._costs.stall * (1 + STALL_GROWTH * (replies - 1))
        for count, gain in enumerate(gains, 1):
            tokens += gain
            cost += token_cost
            best = max(best, (tokens / (cost + max(stall - count * overlap, 0)), count))
        return best


def _reached(chances: Iterable[float]) -> list[float]:
    """How likely each draft token is to be accepted, given its chance if those before it are."""
    return list(accumulate(chances, mul))
