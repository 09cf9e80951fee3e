"""The macros of a typed message or a greeting, which are expanded once, as it is stored."""

import dataclasses

from msgspec.structs import replace

from fireside.chat.records import Message
from fireside.chat.roleplay import prompt_text
from fireside.chat.roleplay.cast import LoadedScene, Player
from fireside.chat.roleplay.variables import Variables


def expand_message(scene: LoadedScene, message: Message, user: Player, last_message: str = "") -> Message:
    """The variables that it sets are kept with it, so that they hold on its branch alone."""
    from_cards = scene.card_variables()
    prompt_text.definitions(scene, lambda each: scene.macros(each, from_cards))
    before = from_cards.changed | scene.settings.variables
    char = next((char for char in scene.cast if char.id == message.speaker), None)
    macros = scene.macros(char, Variables(before), user=user.name, lastmessage=last_message)
    texts = macros.texts if user is scene.host else {"persona": user.description}  # a guest may not read the cards
    macros = dataclasses.replace(macros, texts=texts, moment=message.id, time=message.created)
    text = macros.expand(message.content, keep="comment")
    changed = {name: value for name, value in macros.variables.changed.items() if before.get(name) != value}
    return replace(message, content=text, variables=message.variables | changed)
