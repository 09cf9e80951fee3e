"""What a reply would now be given, or what a past one was, and why each piece of lore is or is not in it."""

import dataclasses

import msgspec
from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.generation.context import Round
from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.prompt.sources import with_sources
from fireside.chat.records import Message, PromptDigest
from fireside.chat.roleplay import turn_order
from fireside.chat.roleplay.prompt import SceneHistory, with_scene
from fireside.chat.store.conversations import WindowState
from fireside.chat.store.database import Database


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
    speaker: str | None = None
    changed: bool = False  # a past reply was given something else, or it is not known what


def next_prompt(history: History, speaker: str | None) -> ExactPrompt:
    """In a group it is one character's, since each has its own post-history instructions."""
    if isinstance(history, SceneHistory) and (speaker or len(history.scene.cast) > 1):
        scene = history.scene
        likely = [*turn_order.candidates(scene, history.chat, Round()), *scene.cast]
        history = history.begin_reply(scene.speaker(history.person, speaker) if speaker else likely[0])
        return _shown(history, history.prompt(continue_last=True))
    return _shown(history, history.prompt())


def past_prompt(database: Database, history: History, person: str, reply: Message) -> ExactPrompt:
    """Built again from the `history` above the reply. Keeping every prompt would keep what has been deleted."""
    if not (reply.role == "assistant" or reply.model):
        raise ConflictError("Only the model's own messages have a prompt.")
    digest = reply.prompt or PromptDigest()
    state = replace(history.state, leaf=reply.id, window_state=WindowState(start=digest.start))
    history = with_scene(database, dataclasses.replace(history, state=state), person)
    reply = replace(
        reply, content=reply.content[: digest.prefix_length], reasoning=reply.reasoning * bool(digest.prefix_length)
    )
    if isinstance(history, SceneHistory):
        history = history.begin_stored_reply(reply, ())
        prompt = history.prompt(continue_last=True)
    else:
        prompt = history.reply_prompt(reply, ())
    prompt = with_sources(database, history, prompt, reply.sources)
    return replace(_shown(history, prompt), changed=history.digest(prompt, reply.content) != digest)


def _shown(history: History, prompt: Prompt) -> ExactPrompt:
    shown = ExactPrompt(history.format.render(prompt.messages, continue_last=prompt.is_begun), len(prompt.tokens))
    if not isinstance(history, SceneHistory):
        return shown
    lore = []
    for fired in history.activations:
        if fired.used and not any(fired.text in message.content for message in prompt.messages):
            fired.suppress("the context has no room for it")
        book, placed = fired.source.book.name, history.place_of(fired)
        lore.append(LoreActivation(book, fired.source.title, fired.why, fired.tokens, fired.used, placed))
    return replace(shown, lore=lore, speaker=history.speaker.id if history.speaker else None)
