"""What a reply would now be given, or what a past one was, and why each piece of lore is or is not in it."""

import dataclasses

import msgspec
from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.generation import audiences
from fireside.chat.generation.context import ChatContext, Round
from fireside.chat.memory.quoting import Quote, quotes, with_recalled
from fireside.chat.memory.recall import Recaller
from fireside.chat.prompt.builder import History, Prompt
from fireside.chat.prompt.direction import with_direction, with_room_for
from fireside.chat.prompt.sources import with_sources
from fireside.chat.records import NARRATOR, PLAYER, Audience, Message, PromptDigest, View, as_witness
from fireside.chat.roleplay import turn_order
from fireside.chat.roleplay.prompt import SceneHistory
from fireside.chat.store import conversations, messages, witnesses
from fireside.chat.store.conversations import WindowState
from fireside.chat.store.transaction import Transaction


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
    problems: list[str] = []  # of regex scripts
    recalled: list[Quote] = []
    changed: bool = False  # a past reply was given something else, or it is not known what
    missed: int = 0  # messages that its speaker did not witness
    withheld: int = 0  # messages that its speaker witnessed, left out here since the person who looks did not


def view_for(db: Transaction, person: str, conversation: str, speaker: str | None, reply: str | None) -> View:
    """The speaker's, narrowed to what the person who looks has witnessed too."""
    state, own = conversations.state(db, conversation), as_witness(person)
    view: View
    if reply:
        witnesses.require(db, person, conversation, reply)
        view = audiences.view_of(messages.get(db, conversation, reply), person)
    else:
        cast = state.scene.characters if state.scene else []
        likely = [*(each for each in cast if each not in state.away), *cast, NARRATOR]
        view = (own if speaker == PLAYER else speaker or likely[0],)
    return (
        (*view, own) if own not in view and conversations.first_missed(db, conversation, (own,)) is not None else view
    )


def with_omissions(db: Transaction, shown: ExactPrompt, history: History, until: str | None) -> ExactPrompt:
    missed, in_all = (
        witnesses.count_missed(db, history.state.id, until, view) for view in (history.view[:1], history.view)
    )
    is_whole = in_all == missed  # or it cannot have come out the same
    return replace(shown, missed=missed, withheld=in_all - missed, changed=shown.changed and is_whole)


def next_prompt(history: History, speaker: str | None, recaller: Recaller) -> ExactPrompt:
    """In a group it is one character's, since each has its own post-history instructions."""
    if isinstance(history, SceneHistory) and (speaker or len(history.scene.cast) > 1):
        scene = history.scene
        likely = [
            *turn_order.candidates(scene.before(Audience(absent=history.state.away)), history.chat, Round()),
            *scene.cast,
        ]
        history = history.begin_reply(scene.speaker(history.person, speaker) if speaker else likely[0])
        prompt = history.prompt(continue_last=True)
    else:
        prompt = history.prompt()
    return _shown(history, with_recalled(history, prompt, recaller.find(history, prompt.start)))


def past_prompt(context: ChatContext, history: History, person: str, reply: Message) -> ExactPrompt:
    """Built again from the `history` above the reply. Keeping every prompt would keep what has been deleted."""
    if not (reply.role == "assistant" or reply.model):
        raise ConflictError("Only the model's own messages have a prompt.")
    digest = reply.prompt or PromptDigest()
    state = replace(history.state, leaf=reply.id, window_state=WindowState(start=digest.start, edition=digest.edition))
    history = context.prompt_builder(context.database, dataclasses.replace(history, state=state), person)
    history = with_room_for(history, reply.direction)
    reply = replace(
        reply, content=reply.content[: digest.prefix_length], reasoning=reply.reasoning * bool(digest.prefix_length)
    )
    if isinstance(history, SceneHistory):
        history = history.begin_stored_reply(reply, ())
        prompt = history.prompt(continue_last=True)
    else:
        prompt = history.reply_prompt(reply, ())
    prompt = with_recalled(history, prompt, digest.recalled)
    prompt = with_direction(history, with_sources(context.database, history, prompt, reply.sources), reply.direction)
    return replace(_shown(history, prompt), changed=history.digest(prompt, reply.content) != digest)


def _shown(history: History, prompt: Prompt) -> ExactPrompt:
    shown = ExactPrompt(history.format.render(prompt.messages, continue_last=prompt.is_begun), len(prompt.tokens))
    shown = replace(shown, recalled=quotes(history, prompt.recalled))
    if not isinstance(history, SceneHistory):
        return shown
    lore = []
    for fired in history.activations:
        if fired.used and not any(fired.text in message.content for message in prompt.messages):
            fired.suppress("the context has no room for it")
        book, placed = fired.source.book.name, history.lore.place_of(fired.source.rule)
        lore.append(LoreActivation(book, fired.source.title, fired.why, fired.tokens, fired.used, placed))
    return replace(shown, lore=lore, problems=history.problems, speaker=history.speaker.id if history.speaker else None)
