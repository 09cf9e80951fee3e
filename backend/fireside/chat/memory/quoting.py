"""Puts recalled sentences in a prompt.

They stand just before the message that called them up, for one turn only, so all before that stays cached. A reply
stores where they are and not their text, which is read back from its own view of the branch.
"""

from collections.abc import Sequence

import msgspec

from fireside.chat.memory.index import sentences_of
from fireside.chat.prompt.branch import Branch
from fireside.chat.prompt.builder import History, Prompt, longest_prompt
from fireside.chat.records import Recalled
from fireside.text.messages import PICTURE_PLACE, Message

HEADING = "Recalled from earlier in the conversation:"
QUOTE_OVERHEAD = 4  # tokens of a name and a line's end, about
LONGEST_ROUND = 6  # replies to one message that share what it recalls, and so its cached pages


class Quote(msgspec.Struct, frozen=True):
    message: str
    name: str
    text: str


def cue_position(branch: Branch) -> int:
    """Of the last thing that a person said, or where characters have long gone on talking, of the last message."""
    recent = range(len(branch.messages))[: -LONGEST_ROUND - 1 : -1]
    return next((each for each in recent if branch.messages[each].role == "user"), len(branch.messages) - 1)


def quotes(history: History, recalled: Sequence[Recalled]) -> list[Quote]:
    """In the order said."""
    found = []
    if history.memory:
        branch = history.memory.branch
        for each in sorted(recalled, key=msgspec.structs.astuple):
            for message in branch.messages[branch.position(each.depth) : branch.position(each.depth + 1)]:
                text = " ".join(sentences_of(history.as_given([message])[0])[each.start : each.end])
                name = (message.name or message.role.title()) + ", in a whisper" * message.is_whisper
                found.append(Quote(message.id, name, text.replace(PICTURE_PLACE, "")))
    return found


def with_recalled(history: History, prompt: Prompt, recalled: Sequence[Recalled], is_draft: bool = False) -> Prompt:
    """As many as fit. With `is_draft`, the last message of `history` has not been sent."""
    if not (recalled and history.memory):
        return prompt
    place = _place(history, prompt, None if is_draft else _cue_id(history.memory.branch))
    for count in range(len(recalled), 0, -1):
        lines = [f"{each.name}: {each.text}" for each in quotes(history, recalled[:count])]
        messages = [*prompt.messages[:place], Message("system", "\n".join([HEADING, *lines])), *prompt.messages[place:]]
        tokens = history.format.encode(messages, continue_last=prompt.is_begun)
        if len(tokens) <= longest_prompt(history):
            return prompt._replace(tokens=tokens, messages=messages, recalled=tuple(recalled[:count]))
    return prompt


def _cue_id(branch: Branch) -> str | None:
    return branch.messages[cue_position(branch)].id if branch.messages else None


def _place(history: History, prompt: Prompt, cue: str | None) -> int:
    """A long message comes first, since it was prefilled while it was typed and would have to be read again."""
    last = len(prompt.messages) - prompt.is_begun
    message = next((turn.message for turn in reversed(history.turns) if turn.id == cue), None)
    place = next((each for each in reversed(range(last)) if prompt.messages[each] == message), None)
    if not message or place is None:
        return last
    return place + (bool(message.pictures) or history.count(message.content) > history.recall_room)
