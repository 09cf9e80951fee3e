"""The opening message of a scene, whose swipes are every greeting of the cast."""

import time

from msgspec.structs import replace

from fireside.chat.ids import new_id
from fireside.chat.records import Message
from fireside.chat.roleplay.cast import CastCharacter, LoadedScene
from fireside.chat.roleplay.message_macros import expand_message
from fireside.chat.store import conversations, messages, tree
from fireside.chat.store.transaction import Transaction

MAX_GREETINGS = 100


def scene_at_start(db: Transaction, conversation: str) -> LoadedScene:
    """Before any message has set a variable."""
    return LoadedScene.load(db, replace(conversations.state(db, conversation), leaf=None))


def add(db: Transaction, conversation: str, scene: LoadedScene) -> None:
    first = None
    for char, text in _texts(scene):
        blank = Message(id=new_id(), role="assistant", content=text, created=time.time())
        greeting = expand_message(scene, replace(blank, name=char.name, speaker=char.id), scene.host)
        first = first or greeting
        tree.add(db, conversation, greeting, beside=None if first is greeting else first)
    if first:
        tree.select(db, conversation, first.id)


def readdress(db: Transaction, conversation: str, before: LoadedScene, after: LoadedScene) -> None:
    """Writes the greetings again for another persona. One that has been edited stays as it is."""
    texts = _texts(before)
    for stored in messages.first_messages(db, conversation):
        for source in (
            replace(stored, content=text, variables={}) for char, text in texts if char.id == stored.speaker
        ):
            if expand_message(before, source, before.host).content == stored.content:
                messages.save_reply(db, conversation, expand_message(after, source, after.host), announce=True)
                texts = [(char, text) for char, text in texts if (char.id, text) != (source.speaker, source.content)]
                break


def _texts(scene: LoadedScene) -> list[tuple[CastCharacter, str]]:
    """Those written for groups come first."""
    for_groups = [(char, text) for char in scene.cast for text in char.card.group_only_greetings]
    usual = [(char, text) for char in scene.cast for text in (char.card.first_mes, *char.card.alternate_greetings)]
    return [(char, text) for char, text in for_groups * (len(scene.cast) > 1) + usual if text.strip()][:MAX_GREETINGS]
