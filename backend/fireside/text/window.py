"""Chooses which messages of a long conversation the model sees.

Dropping a message changes every position after it, so all that remains must be prefilled again. So the window
keeps its start for as long as it can, and then takes one large step. Where it will step to depends only on the
messages that the step drops: it is the first user turn that lies half a window past the start. That is known half a
window before it is needed and does not change as the conversation goes on, so the next window can be prefetched.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from fireside.errors import ContextLengthError
from fireside.text.chat_format import ChatFormat
from fireside.text.messages import Message

MAX_CHARACTERS_PER_TOKEN = 8  # on average, generously
TURN = 2  # messages: a question and its reply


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
    if continue_last and messages:
        messages = [*messages[:-1], _with_reasoning_cut(chat_format, messages[-1], context // 2)]
    history = _History(chat_format, messages, context, min(reply_tokens, context // 2), pin_system, continue_last)
    for candidate in history.candidate_starts(start):
        prompt = history.prompt(candidate)
        if prompt is not None and len(prompt) <= context - history.room:
            return history.window(prompt, candidate)
    return history.last_resort()


def prefetch_prompt(chat_format: ChatFormat, kept: Sequence[Message]) -> list[int]:
    """A prompt that begins as the next will, once only those messages are left. Prefetch it while nothing else runs."""
    return chat_format.encode([*kept, Message("user", "")])


def _with_reasoning_cut(chat_format: ChatFormat, reply: Message, most: int) -> Message:
    """Reasoning that has outgrown the context goes on from its end."""
    while chat_format.tokenizer.count(reply.reasoning, most) > most:
        reply = replace(reply, reasoning=reply.reasoning[(len(reply.reasoning) + 1) // 2 :])
    return reply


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
        self.pinned_size = chat_format.fixed_tokens + sum(map(self.size, range(self.first)))
        self.budget = context - self.room - self.pinned_size

    def candidate_starts(self, start: int) -> list[int]:
        """The starts to try, the earliest first."""
        starts = [self.turn_near(self.reach(self.budget // 2)) if self.is_stale(start) else max(start, self.first)]
        while (following := self.step(starts[-1])) is not None:
            starts.append(following)
        starts.append(max(starts[-1], self.last_turn()))
        if self.reach(self.budget) == self.first:
            starts.append(self.first)  # all of it may fit again, as after an edit or in a larger context
        return sorted(set(starts))

    def is_stale(self, start: int) -> bool:
        """Whether no step can have led to `start`: it is far too early, far too late or in the middle of a turn."""
        start = max(start, self.first)
        if not self.reach(2 * self.context) <= start <= min(self.reach(self.budget // 3) + TURN, self.last):
            return True
        return start > self.first and not self.opens_turn(start)

    def opens_turn(self, index: int) -> bool:
        """A user's message does, and so does any reply but the first in a scene where characters go on talking."""
        role, before = self.messages[index].role, self.messages[index - 1].role
        return role == "user" or (before != "user" and "tool" not in (role, before))

    def opening(self, index: int) -> int:
        """The start of the turn that holds a message. Calls, their results and the answer are their question's."""
        return next((each for each in range(index, self.first, -1) if self.opens_turn(each)), self.first)

    def reach(self, tokens: int) -> int:
        """The earliest start from which the messages take at most `tokens`, or else the last message."""
        index = len(self.messages)
        while index > self.first and (tokens := tokens - self.size(index - 1)) >= 0:
            index -= 1
        return min(index, self.last)

    def turn_near(self, index: int) -> int:
        """A start at `index` or just after it, on a user turn if there is one."""
        if index == self.first:
            return index
        for later in range(index, min(index + TURN, self.last) + 1):
            if self.messages[later].role == "user":
                return later
        return self.opening(index)

    def last_turn(self) -> int:
        """The last user message if it is near the end, which in a scene among characters it need not be."""
        if any(message.role == "tool" for message in self.messages[-TURN:]):
            return self.opening(self.last)
        near = range(self.last, max(min(self.reach(self.budget // 2), self.last - 1), self.first) - 1, -1)
        return next((index for index in near if self.messages and self.messages[index].role == "user"), self.last)

    def step(self, start: int) -> int | None:
        """Where a window that starts at `start` steps to, or None while the conversation has not got that far."""
        dropped = 0
        for index in range(start + 1, self.last + 1):
            dropped += self.size(index - 1)
            needed = self.budget // 2 if self.messages[index].role == "user" else self.budget * 3 // 5
            if dropped >= needed and self.opens_turn(index):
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
        after_reply = bool(self.messages) and self.messages[-1].role == "assistant"
        resuming = after_reply and self.continue_last and bool(self.messages[-1].content.strip())
        least_room = max(min(self.room, self.context // 16), 1) if resuming else 1
        turn = self.last_turn()
        for start in (turn, self.last) if after_reply and not self.continue_last else (turn,):
            prompt = self.prompt(start)
            if prompt is not None and len(prompt) <= self.context - least_room:
                return self.window(prompt, start)
        if resuming and self.pinned_size + sum(map(self.size, range(turn, self.last))) < self.context:
            return self.reply_tail(turn)
        raise self.too_long()

    def reply_tail(self, turn: int) -> Window:
        """A reply that has outgrown the context goes on from its end, after its question if that is short."""
        reply, limit = replace(self.messages[-1], reasoning=""), self.context - self.room
        self.format = self.format.with_reasoning("none")  # so that even an empty reply begins with its answer
        blank = replace(reply, content="", token_ids=())
        start, head = turn, self.encode([*self.messages[turn : self.last], blank])
        if len(head) > limit // 2:
            start, head = self.last, self.encode([blank])
        if len(head) >= self.context - 1:
            raise self.too_long()
        keep = max((limit - len(head)) // 2, (self.context - len(head)) // 4, 1)
        text = reply.content[-keep * MAX_CHARACTERS_PER_TOKEN :]
        ending = self.format.encode(
            [replace(reply, content=text, token_ids=reply.token_ids[-keep:])], continue_last=True
        )
        opening = self.format.encode([blank], continue_last=True)
        return self.window(head + ending[len(opening) :][-keep:], start)

    def too_long(self) -> ContextLengthError:
        largest = max(map(self.size, range(self.last_turn(), len(self.messages))), default=0)
        subject, tokens = ("system prompt", self.pinned_size) if self.pinned_size > largest else ("message", largest)
        mend = "Shorten it"
        if subject == "system prompt" and 2 * self.format.fixed_tokens > tokens:
            subject, mend = "list of tools", "Offer fewer"
        amount = f"more than {2 * self.context:,}" if tokens > 2 * self.context else f"about {tokens:,}"
        return ContextLengthError(
            f"The {subject} takes {amount} tokens, which leaves no room for a reply in the model's context of "
            f"{self.context:,}. {mend}, or load the model with a larger context."
        )
