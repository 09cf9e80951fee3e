"""A scene's regex scripts at work: on its messages as the model reads them, and as the page shows them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
from msgspec import Meta

from fireside.chat.prompt.branch import Witnessed
from fireside.chat.prompt.builder import Turn
from fireside.chat.records import Count, MessageRole, Name, Script, ScriptSource
from fireside.chat.roleplay.cast import LoadedScene
from fireside.chat.roleplay.macros import Macros
from fireside.chat.roleplay.patterns import PROBLEMS
from fireside.chat.roleplay.regex_worker import INVALID
from fireside.chat.roleplay.rewriting import Subject, acting_on, depth_limits, rewrite
from fireside.chat.roleplay.variables import Variables
from fireside.chat.store import scripts as rows
from fireside.chat.store.conversations import State
from fireside.chat.store.transaction import Transaction

EXACT_DEPTH = 4  # a limit up to this is kept to the message, since the model then reads little again

SOURCES: dict[MessageRole, ScriptSource] = {"user": "player", "assistant": "character", "system": "narrator"}


class ShownText(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A message's content or reasoning."""

    text: str
    source: ScriptSource
    message: Name = ""
    speaker: Name | None = None
    depth: Count = 0  # how many messages follow it
    created: Annotated[float, Meta(ge=0, le=2**35)] | None = None


class Display(msgspec.Struct, frozen=True):
    texts: list[str]
    depths: list[int] | None  # at which a text must be asked for again. None if no script acts on the display
    problems: list[str]


def in_force(db: Transaction, state: State, scene: LoadedScene) -> list[Script]:
    """The owner's, the preset's and the cards', in that order."""
    layout, cards = state.settings.layout, (script for char in scene.cast for script in char.card.scripts)
    owners = [] if state.is_supervised else rows.of_person(db, state.owner)
    listed = [*owners, *(layout.scripts if layout else ()), *cards]
    return list({rows.identity(script): script for script in listed if script.enabled}.values())


def for_display(scripts: Sequence[Script], scene: LoadedScene, shown: Sequence[ShownText]) -> Display:
    acting = acting_on(scripts, "display")
    subjects = [_subject(scene, each) for each in shown]
    texts, problems = rewrite(acting, subjects)
    news = [each for each in problems if PROBLEMS[INVALID] not in each]  # the editor says that, as it is being typed
    return Display(texts, depth_limits(acting) if acting else None, news)


def for_prompt(scripts: Sequence[Script], scene: LoadedScene, chat: Sequence[Turn]) -> tuple[list[Turn], list[str]]:
    """Without the turns that scripts leave empty. Also what went wrong."""
    if not (acting := acting_on(scripts, "prompt")):
        return list(chat), []
    limits, subjects = depth_limits(acting), []
    for later, turn in zip(reversed(range(len(chat))), chat, strict=True):
        text = turn.message.content if turn.message.role in SOURCES else ""
        depth = _stepped(later, chat[-1].depth, limits)
        source = SOURCES.get(turn.message.role, "narrator")
        subjects.append(
            _subject(scene, ShownText(text, source, turn.id or "", turn.speaker, depth, turn.created or None))
        )
    texts, problems = rewrite(acting, subjects)
    rewritten = [
        turn if text == subject.text else turn._replace(message=msgspec.structs.replace(turn.message, content=text))
        for turn, subject, text in zip(chat, subjects, texts, strict=True)
        if text.strip() or text == subject.text or turn.message.pictures
    ]
    return rewritten, problems


def for_recall(scripts: Sequence[Script], scene: LoadedScene, old: Sequence[Witnessed], texts: list[str]) -> list[str]:
    """The `texts` of messages that have left the window, and so lie past every limit of depth."""
    if not (acting := acting_on(scripts, "prompt")):
        return texts
    depth = max(depth_limits(acting), default=0)
    shown = (
        ShownText(text, SOURCES.get(each.role, "narrator"), each.id, each.speaker, depth, each.created)
        for each, text in zip(old, texts, strict=True)
    )
    return rewrite(acting, [_subject(scene, each) for each in shown]).texts


def for_lore(scripts: Sequence[Script], scene: LoadedScene, texts: Sequence[str]) -> list[str]:
    acting = [script for script in acting_on(scripts, "prompt") if script.target != "text"]
    return rewrite(acting, [_subject(scene, ShownText(text, "lore"))._replace(depth=None) for text in texts]).texts


def _stepped(depth: int, last: int, limits: Sequence[int]) -> int:
    """The depth that scripts are told. `last` is the latest message's place in the story.

    A message that passes a limit changes, and the model must read all after it again. So messages pass a deep limit
    half of it at a time.
    """
    passed = (limit for limit in limits if depth >= limit + (last % (limit // 2) if limit > EXACT_DEPTH else 0))
    return max(passed, default=0)


def _subject(scene: LoadedScene, shown: ShownText) -> Subject:
    def macros() -> Macros:
        """The same for a message on every turn. They give no card's text, since a guest reads the display."""
        char = next((char for char in scene.cast if char.id == shown.speaker), None)
        made = scene.macros(char, Variables(scene.settings.variables))
        return replace(made, texts={}, moment=shown.message, time=shown.created or made.time)

    is_rewritten = shown.created is not None and shown.created <= scene.settings.imported_until
    return Subject(shown.text, shown.source, macros, shown.depth, is_rewritten)
