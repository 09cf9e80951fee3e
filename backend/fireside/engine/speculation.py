"""Decides how many guessed tokens each reply's next step should check.

A guess is kept only if it equals the token that the reply picks anyway, so speculation changes the
speed and nothing else.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from fireside.engine.draft_model import DraftModel
from fireside.engine.lookup import Lookup
from fireside.engine.reply import Reply
from fireside.engine.stepper import Stepper
from fireside.loader.info import ModelInfo

MOST_GUESSES = 7  # with the reply's own token, the eight rows that the kernels take at once

# Costs are fractions of a step with one row.
ROW_COST = {"cuda": 0.03, "cpu": 0.15}
STALL_COST = {"cuda": 0.12, "cpu": 0.0}  # a GPU cannot run ahead of a step with guesses
DRAFT_OVERHEAD = {"cuda": 0.3, "cpu": 0.03}  # of the draft model's step, beyond reading its weights

DRAFT_PRIOR_CHANCE = 0.6
DRAFT_PRIOR_WEIGHT = 5  # in guesses
DRAFT_MEMORY = 20  # in guesses
DRAFT_RECOVERY_RATE = 0.001  # while the draft model is rested, its record fades back to the prior


@dataclass
class _Guesser:
    lookup: Lookup
    draft_chance: float = DRAFT_PRIOR_CHANCE
    draft_evidence: int = DRAFT_PRIOR_WEIGHT
    drafted: dict[int, int] = field(default_factory=dict)  # the draft model's latest guesses, by position

    def follow(self, tokens: list[int]) -> None:
        self.lookup.follow(tokens)
        for position, guess in self.drafted.items():
            if position >= len(tokens):
                break
            self.draft_evidence = min(self.draft_evidence + 1, DRAFT_MEMORY)
            self.draft_chance += ((tokens[position] == guess) - self.draft_chance) / self.draft_evidence
        self.drafted = {}


class Speculator:
    def __init__(self, info: ModelInfo, device_type: str, draft_model: DraftModel | None) -> None:
        self._row_cost = ROW_COST[device_type]
        self._stall_cost = STALL_COST[device_type]
        self._draft_model = draft_model
        if draft_model:
            self._draft_cost = draft_model.info.weight_bytes / info.weight_bytes + DRAFT_OVERHEAD[device_type]
        self._guessers = WeakKeyDictionary[Reply, _Guesser]()

    def propose(self, stepper: Stepper) -> None:
        """Set the `draft` of each reply for which guessing is likely to pay."""
        counts = self._choose(stepper)
        if stepper.running_ahead and any(any(pair) for pair in counts.values()):
            stepper.settle()  # guesses must follow the very latest token
            counts = self._choose(stepper)
        for reply, (looked_up, _) in counts.items():
            reply.draft = self._guessers[reply].lookup.guess(looked_up)
        if self._draft_model and (wanted := {reply: drafted for reply, (_, drafted) in counts.items() if drafted}):
            for reply, guesses in self._draft_model.guess(wanted).items():
                reply.draft = guesses
                self._guessers[reply].drafted = dict(enumerate(guesses, len(reply.tokens)))

    def _choose(self, stepper: Stepper) -> dict[Reply, tuple[int, int]]:
        """For each reply, how many tokens to look up or else how many to draft."""
        replies = [job for job in stepper.scheduler.decoding() if isinstance(job, Reply) and job.reply_tokens]
        counts = {}
        for reply in replies:
            if reply not in self._guessers:
                self._guessers[reply] = _Guesser(Lookup(reply.tokens))
            guesser = self._guessers[reply]
            guesser.follow(reply.tokens)
            lookup_speed, looked_up = self._best(guesser.lookup.chances(MOST_GUESSES), self._row_cost, len(replies))
            counts[reply] = looked_up, 0
            if self._draft_model:
                chances, cost = [guesser.draft_chance] * MOST_GUESSES, self._row_cost + self._draft_cost
                draft_speed, drafted = self._best(chances, cost, len(replies))
                if draft_speed > lookup_speed:
                    counts[reply] = 0, drafted
                elif not looked_up:
                    guesser.draft_chance += DRAFT_RECOVERY_RATE * (DRAFT_PRIOR_CHANCE - guesser.draft_chance)
        return counts

    def _best(self, chances: Sequence[float], guess_cost: float, replies: int) -> tuple[float, int]:
        """The most tokens to be expected for a step's cost, and the number of guesses that gives it."""
        tokens, cost = float(replies), 1 + self._row_cost * (replies - 1)
        best = tokens / cost, 0
        cost += self._stall_cost
        all_right = 1.0
        for count, chance in enumerate(chances, 1):
            all_right *= chance
            tokens += all_right
            cost += guess_cost
            best = max(best, (tokens / cost, count))
        return best
