"""Refuses the parts of a request with which a managed account would instruct the model, or speak for it.

Whole routes are refused by their declarations. `chat/supervision.py` covers what is stored already.
"""

from collections.abc import Iterator

import msgspec

from fireside.chat.commands import ConversationChange, NewConversation, NewMessage, NewReply
from fireside.chat.library_items import Persona
from fireside.chat.records import PLAYER, Scene, Settings
from fireside.chat.store import conversations, messages
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction
from fireside.chat.supervision import OPEN_SETTINGS, open_scene
from fireside.server.errors import ForbiddenError


def check_body(db: Transaction, body: object, conversation: str | None) -> None:
    state = conversations.state(db, conversation) if conversation else None
    for part in _parts(body):
        if what := _forbidden(db, part, state):
            raise ForbiddenError(f"A managed account cannot {what}. Ask an administrator.")


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, msgspec.Struct):
        yield value
        for field in msgspec.structs.astuple(value):
            yield from _parts(field)


def _forbidden(db: Transaction, part: object, state: State | None) -> str | None:
    """Settings and scenes are sent whole, so what they hold already may come back unchanged."""
    match part:
        case Settings():
            allowed = Settings(), state.settings if state else Settings()
            for name, value in msgspec.structs.asdict(part).items():
                if name not in OPEN_SETTINGS and all(value != getattr(each, name) for each in allowed):
                    return f"set `{name}`"
        case Scene() if part != open_scene(part):
            if not (state and state.scene and (part.scenario, part.note) == (state.scene.scenario, state.scene.note)):
                return "write a scenario or an author's note"
        case Persona() if part.description:
            return "describe a persona"
        case NewConversation(kind="notepad") | NewReply(before=str()):
            return "use a notepad"
        case ConversationChange(summary=str()):
            return "write the model's memory"
        case NewReply() if part.prefix or part.token or part.direction:
            return "begin or direct the model's reply"
        case NewMessage() if state:
            replaced = messages.get(db, state.id, part.replaces).role if part.replaces else "user"
            if {part.role or "user", replaced} != {"user"} or part.speaker not in (None, PLAYER):
                return "write for anyone else"
    return None
