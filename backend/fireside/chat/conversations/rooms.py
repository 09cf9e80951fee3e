"""A conversation that several people share: who is in it, and when the model answers them."""

from msgspec.structs import replace

from fireside.chat.errors import ConflictError
from fireside.chat.records import Access, Message
from fireside.chat.store import conversations, messages, people
from fireside.chat.store.transaction import Transaction


def set_access(db: Transaction, conversation: str, person: str, access: Access | None) -> None:
    """Let a person read or play, or with None remove them."""
    people.get(db, person)
    if conversations.state(db, conversation).kind != "chat":
        raise ConflictError("A notepad cannot be shared. Export it instead.")
    if person == conversations.owner_of(db, conversation):
        raise ConflictError("A conversation's owner stays in it. Move it to the trash instead.")
    conversations.set_access(db, conversation, person, access)


def attributed(db: Transaction, conversation: str, person: str, message: Message, replaced: Message | None) -> Message:
    """A person's message, named once the model has several to tell apart. A corrected one stays whose it was."""
    if replaced:
        return replace(message, author=replaced.author)
    players = _players(db, conversation)
    is_named = message.role == "user" and len(players) > 1
    return replace(message, author=person, name=message.name or (players.get(person) if is_named else None))


def is_answered(db: Transaction, conversation: str) -> bool:
    """Whether the message that was just added gets the reply that it asks for."""
    state = conversations.state(db, conversation)
    if state.answers != "round":
        return state.answers == "always"
    awaited, id = set(_players(db, conversation)), state.leaf
    while id and awaited:
        message = messages.get(db, conversation, id)
        if not message.deleted:
            if message.role == "assistant" and not message.author:
                break
            awaited.discard(message.author or "")
        id = message.parent
    return not awaited


def _players(db: Transaction, conversation: str) -> dict[str, str]:
    return {each.id: each.name for each in conversations.members(db, conversation) if each.access != "read"}
