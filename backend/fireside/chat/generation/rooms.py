"""A conversation that several people share: who is in it, and when the model answers them."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from fireside.chat import supervision
from fireside.chat.commands import NewMessage
from fireside.chat.errors import ConflictError
from fireside.chat.records import Access, Message, as_witness
from fireside.chat.store import conversations, memory, messages, people, tree, witnesses
from fireside.chat.store.transaction import Transaction


class Later(NamedTuple):
    """What follows an edited message onto its new branch."""

    round: Sequence[Message] = ()  # up to the model's answer
    answer: Sequence[Message] = ()  # unless a new one replaces it
    rest: Sequence[Message] = ()


def set_access(db: Transaction, conversation: str, person: str, access: Access | None, *, late: bool = False) -> bool:
    """Let a person read or play, or with None remove them. True if the room has lost a player."""
    people.get(db, person)
    state = conversations.state(db, conversation)
    if state.kind != "chat":
        raise ConflictError("A notepad cannot be shared. Export it instead.")
    if person == state.owner:
        raise ConflictError("A conversation's owner stays in it. Move it to the trash instead.")
    was_player = person in _players(db, conversation)
    if late and person not in conversations.member_ids(db, conversation):
        witnesses.join_late(db, conversation, as_witness(person))
    if access and conversations.member_ids(db, conversation) == [state.owner]:
        memory.discard_written(db, conversation)  # from a system message that held what only its owner may read
    conversations.set_access(db, conversation, person, access)
    witnesses.set_away(db, conversation, state.away)
    if access and people.is_managed(db, person):
        supervision.require_chosen(db, state)
    if access == "play":
        messages.name_authors(db, conversation, state.owner)
    return was_player and access != "play"


def later_messages(db: Transaction, person: str, conversation: str, edited: Message, new: NewMessage) -> Later:
    """Asking again drops what followed, but in a room it must not take the others' turns with it."""
    leaf = tree.leaf_through(db, conversation, edited.id) if new.keep_later or new.reply else None
    later = messages.path(db, conversation, leaf, start=edited.depth + 1)
    if new.keep_later:
        return Later(later)
    later = [each for each in later if not each.deleted]

    def has_others(run: Sequence[Message]) -> bool:
        return any(each.author not in (None, person) for each in run)

    if len(conversations.member_ids(db, conversation)) < 2 or not has_others(later):
        return Later()
    round = list(takewhile(lambda each: not _is_generated(each), later))
    answer = list(takewhile(_is_generated, later[len(round) :]))
    rest = later[len(round) + len(answer) :]
    return Later(round, answer, rest) if has_others(rest) else Later(round)


def attributed(db: Transaction, conversation: str, person: str, message: Message, replaced: Message | None) -> Message:
    """A person's message, named once the model has several to tell apart. A corrected one stays whose it was."""
    if replaced:
        return replace(message, author=replaced.author)
    players = _players(db, conversation)
    is_named = message.role == "user" and len(players) > 1
    return replace(message, author=person, name=message.name or (players.get(person) if is_named else None))


def is_answered(db: Transaction, conversation: str, *, is_whisper: bool) -> bool:
    """Whether the message that was just added gets the reply that it asks for. Whispers are outside any round."""
    state = conversations.state(db, conversation)
    if state.answers != "round" or is_whisper:
        return state.answers != "asked"
    present = {each for each in _players(db, conversation) if as_witness(each) not in state.away}
    awaited, id = set(present), state.leaf
    while id and awaited:
        message = messages.get(db, conversation, id)
        if not (message.deleted or message.audience.whisper):
            if message.role == "assistant" and not message.author:
                break
            awaited.discard(message.author or "")
        id = message.parent
    return bool(present) and not awaited


def _is_generated(message: Message) -> bool:
    return not message.author and (message.role in ("assistant", "tool") or bool(message.model))


def _players(db: Transaction, conversation: str) -> dict[str, str]:
    return {each.id: each.name for each in conversations.members(db, conversation) if each.access != "read"}
