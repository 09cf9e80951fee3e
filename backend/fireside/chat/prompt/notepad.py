"""What the model is given of a notepad."""

import math
from typing import TypeVar

from fireside.chat.prompt.builder import reply_room
from fireside.chat.records import Settings
from fireside.text.window import MAX_CHARACTERS_PER_TOKEN
from fireside.worker.remote import RemoteModel

Sliceable = TypeVar("Sliceable", str, list[int])


def notepad_prompt(model: RemoteModel, settings: Settings, text: str) -> list[int]:
    """The end of `text`. Its start moves in large steps, so that most continuations find it cached."""
    tokenizer, context = model.tokenizer, model.info.context
    tokens = tokenizer.encode(_tail(text, context * MAX_CHARACTERS_PER_TOKEN))
    opening = tokens[:1] if tokenizer.wants_bos else []
    tokens = opening + _tail(tokens[len(opening) :], max(context - reply_room(model, settings) - 1, 1))
    return tokens or [min(tokenizer.end_ids, default=0)]  # what comes between documents in training


def _tail(items: Sliceable, most: int) -> Sliceable:
    step = max(most // 2, 1)
    return items[math.ceil(max(len(items) - most, 0) / step) * step :]
