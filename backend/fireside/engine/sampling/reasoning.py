"""Finds where a reply's reasoning ends and its answer begins, and ends reasoning that has used up its budget."""

from fireside.engine_api.messages import Reasoning


class ReasoningTracker:
    def __init__(self, reasoning: Reasoning | None, prompt_tokens: int) -> None:
        self.answer_start = None if reasoning else prompt_tokens  # an index into the tokens, once it is known
        self._marks, self._prompt_tokens = reasoning or Reasoning(end=()), prompt_tokens

    def follow(self, tokens: list[int]) -> None:
        """Call after each token, until `answer_start` is known."""
        start, end, written = self._marks.start, self._marks.end, len(tokens) - self._prompt_tokens
        if written <= len(start):
            if tokens[-1] != start[written - 1]:
                self.answer_start = self._prompt_tokens
        elif written >= len(start) + len(end) and tuple(tokens[-len(end) :]) == end:
            self.answer_start = len(tokens)

    def opening_token(self, history: list[int]) -> int | None:
        """The token that would go on opening the reasoning, while the reply may yet turn out to have none."""
        start, written = self._marks.start, len(history) - self._prompt_tokens
        return start[written] if self.answer_start is None and written < len(start) else None

    def is_over_budget(self, position: int) -> bool:
        """Whether the token at `position` may have to be one that closes the reasoning."""
        if self.answer_start is not None or self._marks.budget is None:
            return False
        return position - self._prompt_tokens >= max(self._marks.budget, len(self._marks.start))

    def closing_token(self, history: list[int]) -> int:
        """The next of the end's tokens, some of which may be written already."""
        end = self._marks.before_end + self._marks.end
        reasoning = history[self._prompt_tokens + len(self._marks.start) :]
        return end[max(n for n in range(len(end)) if not n or tuple(reasoning[-n:]) == end[:n])]
