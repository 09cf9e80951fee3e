"""Who witnesses a new message, and whose view a reply is written from."""

from fireside.chat.errors import ConflictError, NotFoundError
from fireside.chat.records import NARRATOR, Audience, Message, View, as_witness
from fireside.chat.store import conversations, messages
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction


def of_message(db: Transaction, person: str, state: State, whisper: tuple[str, ...]) -> Audience:
    """For one that a person has written."""
    if not whisper and as_witness(person) in state.away:
        raise ConflictError("You are away, so nobody would hear that. Whisper it, or have the owner bring you back.")
    return _chosen(db, person, state, whisper)


def of_reply(
    db: Transaction, person: str, state: State, whisper: tuple[str, ...] | None, speaker: str | None
) -> Audience:
    """Unless the request says, a whisper is answered in a whisper by those who heard it."""
    if whisper is None and state.leaf:
        last = messages.get(db, state.id, state.leaf)
        heard = last.audience.includes(as_witness(person), *filter(None, [speaker]))
        if last.author and heard and not set(last.audience.whisper).isdisjoint(_parts(state)):
            return last.audience
    return _chosen(db, person, state, whisper or ())


def changed(db: Transaction, person: str, conversation: str, id: str, wanted: Audience) -> Audience:
    """Nobody shuts themselves out, and only its author can take a message away from the conversation's owner."""
    message, owner = messages.get(db, conversation, id), as_witness(conversations.state(db, conversation).owner)
    keeps_owner = message.author != person and message.audience.includes(owner)
    return wanted.including(as_witness(person), *[owner] * keeps_owner)


def following(state: State, message: Message) -> Audience:
    """For the turn that comes unasked after `message`."""
    return message.audience if message.audience.whisper else Audience(absent=state.away)


def view_of(reply: Message, person: str) -> View:
    """Words for a player are written from what they know, as far as the `person` who asks knows it too."""
    if reply.role == "user":
        return tuple(map(as_witness, sorted({reply.author or person, person})))
    return (reply.speaker or NARRATOR,)


def _chosen(db: Transaction, person: str, state: State, whisper: tuple[str, ...]) -> Audience:
    if not whisper:
        return Audience(absent=state.away)
    if unknown := set(whisper) - {*_parts(state), *map(as_witness, conversations.member_ids(db, state.id))}:
        raise NotFoundError(f"{min(unknown)} is not in this conversation. Whisper to its cast or its members.")
    return Audience(whisper).including(as_witness(person))


def _parts(state: State) -> list[str]:
    """Those that the model plays. With no cast it plays none, and so keeps no secrets."""
    return [*state.scene.characters, NARRATOR] if state.scene and state.scene.cast else []
