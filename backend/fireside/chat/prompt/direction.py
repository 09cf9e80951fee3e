"""Puts a one-off direction at the end of a reply's prompt, so that all before it stays cached."""

from dataclasses import replace

from fireside.chat.prompt.builder import History, Prompt, reply_room
from fireside.text.messages import Message


def with_room_for(history: History, direction: str) -> History:
    """A short one borrows from the reply's room, so that it does not move the window."""
    if not direction:
        return history
    size = history.format.count(_note(direction), history.model.info.context)
    excess = max(size - reply_room(history.model, history.state.settings) // 2, 0)
    return replace(history, reserved=history.reserved + excess)


def with_direction(history: History, prompt: Prompt, direction: str) -> Prompt:
    if not direction:
        return prompt
    end = len(prompt.messages) - prompt.is_begun
    messages = [*prompt.messages[:end], _note(direction), *prompt.messages[end:]]
    tokens = history.format.encode(messages, continue_last=prompt.is_begun)
    # Only a last turn that fills the context by itself leaves it no room.
    return prompt._replace(tokens=tokens, messages=messages) if len(tokens) < history.model.info.context else prompt


def _note(direction: str) -> Message:
    """As the user's, since every template takes that role there, and small models heed it most."""
    return Message("user", f"[Direction for the next reply, to follow without mentioning it: {direction}]")
