"""A scene as something to read: what one person witnessed of its shown branch, in chapters."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from markdownify import markdownify

from fireside.chat.records import NARRATOR, SCENE_BREAK, as_witness
from fireside.chat.roleplay import scripting
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.roleplay.scripting import SOURCES, ShownText
from fireside.chat.store import conversations
from fireside.chat.store import library as rows
from fireside.chat.store.transaction import Transaction
from fireside.chat.transfer.archive import Archived, ArchivedMessage
from fireside.chat.transfer.story_html import as_xhtml, escaped

CHAPTER_CHARACTERS = 20_000  # a quarter of an hour's reading
TEXTS_PER_BATCH = 200  # regex scripts have a time limit for each batch

_REASONING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)  # as in format 1 and in some imported chats


class Part(NamedTuple):
    speaker: str  # empty for the narrator
    aside: str  # whom it was whispered to
    html: str
    pictures: list[bytes]


class Role(NamedTuple):
    name: str
    portrait: bytes


class Story(NamedTuple):
    id: str
    title: str
    updated: float
    cast: list[Role]
    chapters: list[list[Part]]


def load(db: Transaction, person: str, archived: Archived) -> Story:
    """`archived` is as that person may see it. It holds nothing of the cards but their names and portraits."""
    state = conversations.state(db, archived.id)
    scene = LoadedScene.load(db, state, (as_witness(person),))
    names = {NARRATOR: "the narrator"} | {char.id: char.name for char in scene.cast if char.id}
    names |= {as_witness(each): player.name for each, player in scene.players.items()}
    path = [message for message in archived.path() if message.role in SOURCES]
    chapters: list[list[Part]] = [[]]
    length = 0
    for message, text in zip(path, _as_shown(db, archived.id, scene, path), strict=True):
        if message.speaker == SCENE_BREAK or length > CHAPTER_CHARACTERS:
            chapters.append([])
            length = 0
        html = "" if message.speaker == SCENE_BREAK else as_xhtml(_REASONING.sub("", text))
        attached = (archived.pictures.get(each.picture.id) for each in message.attachments if each.picture)
        if (pictures := list(filter(None, attached))) or html:
            chapters[-1].append(Part(_speaker(message), _whispered_to(message, names), html, pictures))
            length += len(html)
    cast = [Role(char.name, rows.picture(db, char.id)) for char in scene.cast if char.id]
    title = " ".join(archived.title.split()) or "Untitled"
    return Story(archived.id, title, archived.updated, cast, list(filter(None, chapters)) or [[]])


def as_markdown(story: Story) -> bytes:
    blocks = [f"<h1>{escaped(story.title)}</h1>"]
    if story.cast:
        blocks.append(f"<p><em>With {escaped(', '.join(role.name for role in story.cast))}</em></p>")
    for number, chapter in enumerate(story.chapters, start=1):
        blocks += [f"<h2>Chapter {number}</h2>"] * (len(story.chapters) > 1)
        for part in chapter:
            blocks += [heading(part) or "<hr/>", "<p>[Picture]</p>" * len(part.pictures), part.html]
    written = (markdownify(block, heading_style="atx", bullets="-", escape_misc=True).strip() for block in blocks)
    return ("\n\n".join(filter(None, written)) + "\n").encode()


def heading(part: Part) -> str:
    name = part.speaker and f"<strong>{escaped(part.speaker)}</strong>"
    aside = part.aside and f"<em>(whispering to {escaped(part.aside)})</em>"
    return f'<p class="speaker">{f"{name} {aside}".strip()}</p>' if name or aside else ""


def _as_shown(db: Transaction, conversation: str, scene: LoadedScene, path: list[ArchivedMessage]) -> Iterator[str]:
    state = conversations.state(db, conversation)
    scripts = scripting.in_force(db, state, scene) if state.scene else []
    texts = [
        ShownText(each.content, SOURCES[each.role], each.id, each.speaker, len(path) - number, each.created)
        for number, each in enumerate(path, start=1)
    ]
    for start in range(0, len(texts), TEXTS_PER_BATCH):
        yield from scripting.for_display(scripts, scene, texts[start : start + TEXTS_PER_BATCH]).texts


def _speaker(message: ArchivedMessage) -> str:
    if message.role == "system":
        return ""
    if message.role == "user" and message.name in (None, "User"):  # who has no persona
        return "You"
    return message.name or "Assistant"


def _whispered_to(message: ArchivedMessage, names: dict[str, str]) -> str:
    others = (names.get(each, "someone") for each in message.audience.whisper if each != message.speaker)
    return ", ".join(dict.fromkeys(name for name in others if name != (message.name or "User")))
