"""What a reply would now be given, and why each piece of lore is or is not in it."""

import msgspec

from fireside.chat.prompt.builder import History
from fireside.chat.roleplay.prompt import SceneHistory


class LoreActivation(msgspec.Struct, frozen=True):
    book: str
    title: str
    why: str
    tokens: int
    used: bool
    placed: str


class ExactPrompt(msgspec.Struct, frozen=True):
    text: str
    tokens: int
    lore: list[LoreActivation] = []


def exact_prompt(history: History, speaker: str | None) -> ExactPrompt:
    if isinstance(history, SceneHistory) and speaker:
        history = history.begin_reply(history.scene.speaker(history.person, speaker))
    is_begun = isinstance(history, SceneHistory) and history.speaker is not None
    prompt = history.prompt(continue_last=is_begun)
    shown = []
    if isinstance(history, SceneHistory):
        for fired in history.activations:
            if fired.used and not any(fired.text in message.content for message in prompt.messages):
                fired.suppress("the context has no room for it")
            book, placed = fired.source.book.name, history.place_of(fired)
            shown.append(LoreActivation(book, fired.source.title, fired.why, fired.tokens, fired.used, placed))
    return ExactPrompt(history.format.render(prompt.messages, continue_last=is_begun), len(prompt.tokens), shown)
