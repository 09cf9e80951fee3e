"""Chooses which messages of a long conversation the model sees.

Dropping a message changes every position after it, so all that remains must be read again. The window therefore
keeps its start for as long as it can, and then takes one large step. Where it will step to depends only on the
messages that the step drops: it is the first user turn that lies half a window past the start. That is known half a
window before it is needed and does not change as the conversation goes on, so the next window can be read ahead.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from fireside.errors import ContextLengthError
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message

MAX_CHARACTERS_PER_TOKEN = 8  # on average, generously


class Window(NamedTuple):
    prompt: list[int]
    start: int  # the first message kept after any pinned ones, or 0 if none is dropped; give it back on the next turn
    next_start: int | None  # where the next step will land, while the context and `reply_tokens` stay the same


def fit(
    chat_format: ChatFormat,
    messages: Sequence[Message],
    *,
    context: int,
    reply_tokens: int,
    start: int = 0,
    pin_system: bool = True,
    continue_last: bool = False,
) -> Window:
    """The prompt for the next reply, leaving `reply_tokens` free, or half the context if that is less.

    The last turn is kept even if it leaves less room, and ContextLengthError is raised if it leaves none. Any `start`
    is safe. Only the messages near the window are looked at, however many there are.
    """
    history = _History(chat_format, messages, context, min(reply_tokens, context // 2), pin_system, continue_last)
    for candidate in history.candidate_starts(start):
        prompt = history.prompt(candidate)
        if prompt is not None and len(prompt) <= context - history.room:
            return history.window(prompt, candidate)
    return history.last_resort()


def read_ahead(
    chat_format: ChatFormat, messages: Sequence[Message], next_start: int, *, pin_system: bool = True
) -> list[int]:
    """A prompt that begins as the one after the next step will. Have it read while nothing else runs."""
    pinned = _count_pinned(messages) if pin_system else 0
    return chat_format.encode([*messages[:pinned], *messages[max(next_start, pinned) :], Message("user", "")])


def _count_pinned(messages: Sequence[Message]) -> int:
    return next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))


class _History:
    """Sizes here are estimates, which are enough to choose a start. Whether it fits is decided by the real prompt."""

    def __init__(
        self,
        chat_format: ChatFormat,
        messages: Sequence[Message],
        context: int,
        room: int,
        pin_system: bool,
        continue_last: bool,
    ) -> None:
        self.format, self.messages, self.context, self.continue_last = chat_format, messages, context, continue_last
        self.room = max(room, 1)
        self.last = max(len(messages) - 1, 0)
        self.first = min(_count_pinned(messages), self.last) if pin_system else 0  # the first that may be dropped
        self.size = cache(lambda index: chat_format.count(messages[index], 2 * context, last=index == self.last))
        self.pinned_size = sum(map(self.size, range(self.first)))
        self.budget = context - self.room - self.pinned_size

    def candidate_starts(self, start: int) -> list[int]:
        """The starts to try, the earliest first."""
        # All of it may fit again, as after an edit or in a larger context.
        earliest = [self.first] if self.reach(self.budget) == self.first else []
        # A step leaves more than this much unless the turn before is too large, so a smaller window is a stale one.
        too_late = start > self.turn_from(self.reach(self.budget * 2 // 5))
        if too_late or max(start, self.first) < self.reach(2 * self.context):
            start = self.turn_from(self.reach(self.budget // 2))
        starts = [max(start, self.first)]
        while (following := self.step(starts[-1])) is not None:
            starts.append(following)
        return sorted({*earliest, *starts, max(starts[-1], self.last_turn())})

    def reach(self, tokens: int) -> int:
        """The earliest start from which the messages take at most `tokens`, or else the last message."""
        index = len(self.messages)
        while index > self.first and (tokens := tokens - self.size(index - 1)) >= 0:
            index -= 1
        return min(index, self.last)

    def turn_from(self, index: int) -> int:
        """The first user turn from `index` on, or else the last turn."""
        if index == self.first:
            return index
        turns = (later for later in range(index, self.last + 1) if self.messages[later].role == "user")
        return next(turns, min(index, self.last_turn()))

    def last_turn(self) -> int:
        """The last user message if it is near the end, which in a scene among characters it need not be."""
        near = range(self.last, max(min(self.reach(self.budget // 2), self.last - 1), self.first) - 1, -1)
        return next((index for index in near if self.messages and self.messages[index].role == "user"), self.last)

    def step(self, start: int) -> int | None:
        """Where a window that starts at `start` steps to, or None while the conversation has not got that far."""
        dropped = 0
        for index in range(start + 1, self.last + 1):
            dropped += self.size(index - 1)
            if self.messages[index].role == "user":
                if dropped >= self.budget // 2:
                    return index
            elif dropped >= self.budget * 3 // 4 and self.messages[index - 1].role != "user":
                return index
        return None

    def prompt(self, start: int) -> list[int] | None:
        """None, without the cost of encoding, if it is surely too long."""
        kept = range(start, len(self.messages))
        if self.pinned_size + sum(map(self.size, kept)) > 2 * self.context:
            return None
        return self.encode([self.messages[index] for index in kept])

    def encode(self, kept: Sequence[Message]) -> list[int]:
        return self.format.encode([*self.messages[: self.first], *kept], continue_last=self.continue_last)

    def window(self, prompt: list[int], start: int) -> Window:
        return Window(prompt, 0 if start == self.first else start, self.step(start))

    def last_resort(self) -> Window:
        """Not even the last turn leaves the reply its room."""
        resuming = self.continue_last and bool(self.messages) and bool(self.messages[-1].content.strip())
        least_room = max(min(self.room, self.context // 16), 1) if resuming else 1
        start = self.last_turn()
        prompt = self.prompt(start)
        if prompt is not None and len(prompt) <= self.context - least_room:
            return self.window(prompt, start)
        if self.messages and self.messages[-1].role == "assistant" and (resuming or not self.continue_last):
            window = self.reply_tail(start) if resuming else self.window_after_reply()
            if window is not None:
                return window
        raise self.too_long()

    def reply_tail(self, turn: int) -> Window | None:
        """A reply that has outgrown the context goes on from its end, after its question if that is short."""
        reply = self.messages[-1]
        limit = self.context - self.room
        for start in (turn, self.last):
            if sum(map(self.size, range(start, self.last))) + self.pinned_size > self.context:
                continue
            head = self.encode([*self.messages[start : self.last], replace(reply, content="", token_ids=())])
            if len(head) < (limit // 2 if start < self.last else limit - 1):
                ending = replace(reply, content=reply.content[-self.context * MAX_CHARACTERS_PER_TOKEN :])
                whole = self.format.encode([ending], continue_last=True)
                opening = self.format.encode([replace(reply, content="", token_ids=())], continue_last=True)
                tail = whole[max(len(opening), len(whole) - (limit - len(head) + 1) // 2) :]
                return self.window(head + tail, start)
        return None

    def window_after_reply(self) -> Window | None:
        """Another reply is to follow one that, with its question, is too long."""
        prompt = self.prompt(self.last)
        return self.window(prompt, self.last) if prompt is not None and len(prompt) < self.context else None

    def too_long(self) -> ContextLengthError:
        largest = max(map(self.size, range(self.last_turn(), len(self.messages))), default=0)
        subject, tokens = ("system prompt", self.pinned_size) if self.pinned_size > largest else ("message", largest)
        amount = f"more than {2 * self.context:,}" if tokens > 2 * self.context else f"about {tokens:,}"
        return ContextLengthError(
            f"The {subject} takes {amount} tokens, which leaves no room for a reply in the model's context of "
            f"{self.context:,}. Shorten it, or load the model with a larger context."
        )
