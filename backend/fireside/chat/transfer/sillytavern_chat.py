"""What a SillyTavern chat says of a scene and its speakers, and the texts as SillyTavern would have stored them."""

import re
from urllib.parse import quote

from msgspec.structs import replace

from fireside.chat.records import NARRATOR, as_witness
from fireside.chat.roleplay import scripting
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.roleplay.fields import Document
from fireside.chat.roleplay.variables import GLOBAL
from fireside.chat.store import conversations
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.archive import Archived

_NOT_IN_A_FILE_NAME = re.compile(r'[/?<>\\:*|"]')


def metadata(db: Transaction, conversation: Archived) -> Document:
    """A chat there has one world, by its name."""
    found: Document = {"system_prompt": conversation.settings.system_prompt}
    if scene := conversation.scene:
        worlds = (stored.name for id in scene.lorebooks if (stored := rows.find(db, id)))
        variables = scene.variables | {
            name: value for each in conversation.path() for name, value in each.variables.items()
        }
        found |= {"scenario": scene.scenario, "world_info": next(worlds, None)}
        found["variables"] = {name: value for name, value in variables.items() if value and not name.startswith(GLOBAL)}
    found = {name: value for name, value in found.items() if value}
    if scene and (note := scene.note).text:
        role = ("system", "user", "assistant").index(note.role)
        found |= {
            "note_prompt": note.text,
            "note_interval": 1,
            "note_position": 1,
            "note_depth": note.depth,
            "note_role": role,
        }
    return found


def avatars(db: Transaction, conversation: Archived) -> dict[str | None, Document]:
    """What each speaker's messages need to show a picture. A card's file is named for it when it is imported there.

    A group finds whom to swipe by name, unless it is told the file, so only one with a nickname depends on that.
    """
    found: dict[str | None, Document] = {NARRATOR: {"force_avatar": "img/five.png"}}
    cast = LoadedScene.load(db, conversations.state(db, conversation.id)).cast
    for char in cast if len(cast) > 1 else ():
        file = _NOT_IN_A_FILE_NAME.sub("", char.card.name) + ".png"
        found[char.id] = {"force_avatar": f"/thumbnail?type=avatar&file={quote(file)}"}
        if char.name != char.card.name:
            found[char.id]["original_avatar"] = file
    return found


def as_stored_there(db: Transaction, person: str, conversation: Archived) -> Archived:
    """SillyTavern runs some scripts only as a message arrives, so they must have acted already."""
    if not conversation.scene:
        return conversation
    state = conversations.state(db, conversation.id)
    scene = LoadedScene.load(db, state, (as_witness(person),))
    scripts = [script for script in scripting.in_force(db, state, scene) if script.target == "text"]
    spoken = [each for each in conversation.messages if each.role in scripting.SOURCES]
    shown = [
        scripting.ShownText(each.content, scripting.SOURCES[each.role], each.id, each.speaker, 0, each.created)
        for each in spoken
    ]
    texts = dict(zip((each.id for each in spoken), scripting.for_display(scripts, scene, shown).texts, strict=True))
    return replace(
        conversation,
        messages=tuple(replace(each, content=texts.get(each.id, each.content)) for each in conversation.messages),
    )
