"""Proposes that a sequence will go on as it did the last time that its latest tokens came up."""

from bisect import bisect_right
from collections.abc import Sequence

# How often a draft token is accepted after a match of each length, until the sequence has shown its own rates.
PRIOR_CHANCES = {2: 0.15, 3: 0.25, 4: 0.4, 6: 0.55, 10: 0.7, 16: 0.85}
MATCH_LENGTHS = tuple(PRIOR_CHANCES)
LEARNING_RATE = 0.12


class NgramProposer:
    """Every proposal is scored against what really follows, whether or not a step verified it. That costs no rows."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._text = "".join(map(chr, prompt))  # a character for each token, for the speed of str.rfind
        self._chances = list(PRIOR_CHANCES.values())
        self._source = 0  # where the draft starts
        self._matched = 0  # how many tokens before that equal the latest ones
        self._search()

    def follow(self, tokens: Sequence[int]) -> None:
        """Catch up with `tokens`. If some were taken back, drafts may be poor for a while, but no worse."""
        if len(tokens) < len(self._text):
            self._text = self._text[: len(tokens)]
            self._search()
        for token in map(chr, tokens[len(self._text) :]):
            hit = self._matched > 0 and self._text[self._source] == token
            if self._matched:
                kind = _kind(self._matched)
                self._chances[kind] += LEARNING_RATE * (hit - self._chances[kind])
            self._text += token
            if hit:
                self._source += 1
                self._matched += 1
            else:
                self._search()

    def chances(self, most: int) -> list[float]:
        """For each of the next draft tokens, how likely it is to be accepted if those before it are."""
        return [self._chances[_kind(self._matched + ahead)] for ahead in range(most)] if self._matched else []

    def propose(self, count: int) -> tuple[int, ...]:
        """A match that overlaps the end repeats, as the text itself would."""
        known = self._text[self._source : self._source + count]
        return tuple(ord(known[ahead % len(known)]) for ahead in range(count))

    def _search(self) -> None:
        """Find the longest earlier match, and of those the latest."""
        self._matched, end = 0, len(self._text) - 1
        for length in MATCH_LENGTHS:
            start = self._text.rfind(self._text[-length:], 0, end)
            if start < 0:
                break
            self._matched, self._source = length, start + length
            end = self._source


def _kind(matched: int) -> int:
    return bisect_right(MATCH_LENGTHS, matched) - 1
